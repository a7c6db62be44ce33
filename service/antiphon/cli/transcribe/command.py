"""`antiphon transcribe`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import typer

from antiphon.cli.flags import service as flag
from antiphon.cli.flags.decoding import (
    DECODING_FLAGS,
    SUBTITLE_FLAGS,
    Keywords,
    KeywordsFile,
    Lm,
    SpeechModel,
)
from antiphon.cli.flags.groups import option, takes
from antiphon.errors import InvalidRequest
from antiphon_client import LiveOptions, TranscribeOptions
from antiphon_client.types.subtitles import SubtitleLayout
from antiphon_client.types.transcription import ResponseFormat, Task

_FORMAT_HELP = "text, json, verbose_json, srt or vtt. By default what --output ends in, or text."


@takes(DECODING_FLAGS, SUBTITLE_FLAGS)
def transcribe(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Audio or video files, and folders of them.")
    ] = None,
    mic: Annotated[bool, option("", "Caption the microphone instead.", "--mic")] = False,
    url: flag.Url = None,
    api_key: flag.ApiKey = None,
    model: SpeechModel = None,
    form: Annotated[ResponseFormat | None, option("FORMAT", _FORMAT_HELP, "--format", "-f")] = None,
    output: Annotated[
        Path | None, option("PATH", "A folder, or a file for one result.", "--output", "-o")
    ] = None,
    channels: Annotated[
        Literal["mix", "separate"], option(None, "separate: each side of a call on its own.")
    ] = "mix",
    audio_track: Annotated[
        int | None, option("N", "Of a file with several, from 0. By default by --language.", min=0)
    ] = None,
    keyword: Keywords = None,
    keywords_file: KeywordsFile = None,
    lm: Lm = None,
    n_best: Annotated[
        int, option("N", "How many alternative transcripts to give in JSON.", min=1)
    ] = 1,
    translate: Annotated[
        bool, option("", "Give English, whatever is spoken.", "--translate")
    ] = False,
    temperature: Annotated[
        float | None, option("X", "Above 0, Whisper samples its words.", min=0, max=1)
    ] = None,
    resume: Annotated[
        bool,
        option(
            "", "Skip files whose result is there, from the same audio and options.", "--resume"
        ),
    ] = False,
    **decoding: Any,
) -> None:
    """Transcribe files. A bad one is reported and passed over, and the exit status is then 1."""
    from antiphon.cli.private_service import connect_for_speech, most_keywords
    from antiphon.cli.transcribe.batch import Batch
    from antiphon.cli.transcribe.files import plan_outputs
    from antiphon.cli.transcribe.microphone import microphone, show_captions
    from antiphon.speech.keyword_file import read_keyword_file

    if mic == bool(files):
        raise InvalidRequest("give files to transcribe, or --mic")
    layout = {name: decoding.pop(name) for name in SubtitleLayout.model_fields}
    if mic and (output or form or n_best > 1 or channels != "mix" or audio_track is not None):
        raise InvalidRequest(
            "--output, --format, --n-best, --channels and --audio-track are for files, not --mic"
        )
    if mic and (translate or temperature is not None or any(layout.values())):
        raise InvalidRequest("--translate, --temperature and subtitles are for files, not --mic")
    if resume and not output:
        raise InvalidRequest("--resume needs the --output of the run that it takes up")
    task: Task = "translate" if translate else "transcribe"
    service, names = connect_for_speech(url, model, lm, decoding["language"], api_key, task)
    shared = {**names, **decoding, "keywords": keyword or []}
    if keywords_file:  # as weights, which travel as one field however many they are
        shared["keyword_weights"] = read_keyword_file(keywords_file, most_keywords(url))
    if not files:
        with microphone() as (audio, rate), service as client:
            show_captions(client, audio, cast(LiveOptions, shared | {"sample_rate": rate}))
        return
    chosen, tasks = plan_outputs(files, output, form, [keywords_file, lm])
    options = cast(TranscribeOptions, shared | layout) | TranscribeOptions(
        channels=channels,
        n_best=n_best,
        audio_track=audio_track,
        task=task,
        temperature=temperature,
    )
    with service as client:
        (batch := Batch(client, tasks, chosen, options, resume)).run()
    if batch.skipped:
        print(f"{batch.skipped} of {len(tasks)} files were done before", file=sys.stderr)
    if batch.failed:
        sys.exit(f"{batch.failed} of {len(tasks)} files failed" if len(tasks) > 1 else 1)
