"""`antiphon speak`."""

import sys
from pathlib import Path
from typing import Annotated, get_args

import typer

from antiphon.cli.flags import service as flag
from antiphon.cli.flags.groups import option
from antiphon.cli.outputs import is_standard_output, refuse_overwriting, write_output
from antiphon.errors import InvalidRequest
from antiphon_client.types.speech import SpeechFormat
from antiphon_kernels.files import decode_text, read_text

_BY_SUFFIX: dict[str, SpeechFormat] = {f".{name}": name for name in get_args(SpeechFormat)}
_BY_SUFFIX[".ogg"] = "opus"


def speak(
    text: Annotated[
        str | None, typer.Argument(help="What to say. By default, standard input.")
    ] = None,
    file: Annotated[
        Path | None, option("FILE", "Read out this text file instead.", "--file")
    ] = None,
    output: Annotated[
        Path | None,
        option("FILE", "Where the audio goes; speech.wav by default.", "--output", "-o"),
    ] = None,
    form: Annotated[
        SpeechFormat | None, option(None, "By default what --output ends in.", "--format", "-f")
    ] = None,
    voice: flag.Voice = None,
    speed: Annotated[float, option("X", "From 0.25 to 4.", min=0.25, max=4)] = 1,
    url: flag.Url = None,
    api_key: flag.ApiKey = None,
) -> None:
    """Turn text into an audio file."""
    from antiphon.cli.private_service import connect_for

    if text is not None and file:
        raise InvalidRequest("give a text or --file, not both")
    output = output or Path(f"speech.{form or 'wav'}")
    is_stream = is_standard_output(output)
    if not (form := form or _BY_SUFFIX.get(output.suffix.lower(), "wav" if is_stream else None)):
        raise InvalidRequest(f"--output should end in {', '.join(_BY_SUFFIX)}, or give --format")
    refuse_overwriting([output], [file])
    if text is None:
        text = read_text(file) if file else decode_text(sys.stdin.buffer.read(), "standard input")
    service, names = connect_for(url, api_key, voice=voice)
    with service as client:
        audio = client.speak(text, form, voice=names["voice"], speed=speed)
    if is_stream:
        sys.stdout.buffer.write(audio)
        return
    write_output(output, audio)
    print(f"Wrote {output}", file=sys.stderr)
