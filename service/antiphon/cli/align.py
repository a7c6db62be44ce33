"""`antiphon align`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from antiphon.cli.flags import service as flag
from antiphon.cli.flags.decoding import SUBTITLE_FLAGS, AudioTrack, SpeechModel
from antiphon.cli.flags.groups import option, takes
from antiphon.errors import InvalidRequest
from antiphon_client import AlignOptions
from antiphon_client.types.alignment import AlignmentFormat
from antiphon_client.types.subtitles import SubtitleLayout
from antiphon_client.types.transcription import TranscriptDone

_FORMAT_HELP = "json, srt or vtt. By default what --output ends in, or json."


@takes(SUBTITLE_FLAGS)
def align(
    file: Annotated[Path, typer.Argument(help="An audio or video file.")],
    text: Annotated[Path, typer.Argument(help="A file of what is said in it.")],
    url: flag.Url = None,
    api_key: flag.ApiKey = None,
    model: SpeechModel = None,
    language: Annotated[str | None, option("TEXT", "The spoken language, such as de.")] = None,
    form: Annotated[
        AlignmentFormat | None, option("FORMAT", _FORMAT_HELP, "--format", "-f")
    ] = None,
    output: Annotated[Path | None, option("PATH", "A file or a folder.", "--output", "-o")] = None,
    audio_track: AudioTrack = None,
    **layout: Any,
) -> None:
    """Time the words of a text by its recording, or make subtitles of them."""
    from antiphon.cli.private_service import connect_for_speech
    from antiphon.cli.progress import bars
    from antiphon.cli.transcribe.files import plan_outputs
    from antiphon.cli.transcribe.results import print_result, result_text, write_result
    from antiphon.transcripts import cautions
    from antiphon_kernels.files import read_text
    from antiphon_kernels.text.documents import plain_text

    written = read_text(text)
    if text.suffix.lower() in (".srt", ".vtt"):  # to be timed anew
        written = "".join(plain_text(iter([written])))
    if file.is_dir() or not file.exists():
        raise InvalidRequest(f"{file} is not a file")
    by_suffix = output and output.suffix.lower() in (".srt", ".vtt")
    asked = None if by_suffix and not form else form or "json"
    chosen, (task,) = plan_outputs([file], output, asked, [text])
    service, names = connect_for_speech(url, model, None, language, api_key)
    options = AlignOptions(
        model=names.get("model", "default"), language=language, audio_track=audio_track
    )
    with service as client, bars() as progress:
        bar = progress.add_task(file.name, total=None)
        for event in client.align_stream(file, written, **options):
            if isinstance(event, TranscriptDone):
                result = event.result
            else:
                progress.update(bar, completed=event.seconds_done, total=event.duration)
    for caution in cautions(result):
        print(f"{file}: warning: {caution}", file=sys.stderr)
    given = SubtitleLayout(**{name: value for name, value in layout.items() if value is not None})
    body = result_text(result, "verbose_json" if chosen == "json" else chosen, given, None)
    if task.target:
        write_result(task.target, body)
    else:
        print_result(body)
