"""`antiphon transcribe`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import typer

from antiphon.cli.flags import service as flag
from antiphon.cli.flags.decoding import DECODING_FLAGS
from antiphon.cli.flags.groups import takes
from antiphon.errors import InvalidRequest

_PANEL = "Decoding"


@takes(DECODING_FLAGS)
def transcribe(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Audio or video files, and folders of them.")
    ] = None,
    mic: Annotated[
        bool, typer.Option("--mic", metavar="", help="Caption the microphone instead.")
    ] = False,
    url: flag.Url = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="A speech model's name or, without --url, its id or folder."
        ),
    ] = None,
    form: Annotated[
        Literal["text", "json", "verbose_json", "srt", "vtt"] | None,
        typer.Option(
            "--format",
            "-f",
            metavar="FORMAT",
            help="text, json, verbose_json, srt or vtt. By default what --output ends in, or text.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A folder to write into, or a file for one result.",
        ),
    ] = None,
    channels: Annotated[
        Literal["mix", "separate"], typer.Option(help="separate: each side of a call on its own.")
    ] = "mix",
    keyword: Annotated[
        list[str] | None,
        typer.Option(
            "--keyword",
            "-k",
            metavar="TERM",
            help="A name or term to expect. Repeatable.",
            rich_help_panel=_PANEL,
        ),
    ] = None,
    keywords_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="One keyword on each line.", rich_help_panel=_PANEL),
    ] = None,
    lm: Annotated[
        str | None,
        typer.Option(
            metavar="LM",
            help="An LM's name, none, or without --url a file.",
            rich_help_panel=_PANEL,
        ),
    ] = None,
    n_best: Annotated[
        int,
        typer.Option(metavar="N", min=1, help="Alternatives, in JSON.", rich_help_panel=_PANEL),
    ] = 1,
    **decoding: Any,
) -> None:
    """Transcribe files. A bad one is reported and passed over, and the exit status is then 1."""
    from antiphon.cli.private_service import connect_for_speech
    from antiphon.cli.transcribe.files import plan_outputs, read_keywords, transcribe_all
    from antiphon.cli.transcribe.microphone import microphone, show_captions
    from antiphon_client import LiveOptions, TranscribeOptions

    if mic == bool(files):
        raise InvalidRequest("give files to transcribe, or --mic")
    if mic and (output or form or n_best > 1 or channels != "mix"):
        raise InvalidRequest("--output, --format, --n-best and --channels are for files, not --mic")
    service, names = connect_for_speech(url, model, lm)
    keywords = [*(keyword or ()), *(read_keywords(keywords_file) if keywords_file else ())]
    shared = {**names, **decoding, "keywords": keywords}
    if not files:
        with microphone() as (audio, rate), service as client:
            show_captions(client, audio, cast(LiveOptions, shared | {"sample_rate": rate}))
        return
    chosen, tasks = plan_outputs(files, output, form)
    options = cast(TranscribeOptions, shared | {"channels": channels, "n_best": n_best})
    with service as client:
        failures = transcribe_all(client, tasks, chosen, options)
    if failures:
        sys.exit(f"{failures} of {len(tasks)} files failed" if len(tasks) > 1 else 1)
