"""`antiphon transcribe`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import typer

from antiphon.cli.flags import service as flag
from antiphon.cli.flags.decoding import (
    DECODING_FLAGS,
    SUBTITLE_FLAGS,
    AudioTrack,
    Keywords,
    KeywordsFile,
    Lm,
    SpeechModel,
)
from antiphon.cli.flags.groups import option, takes
from antiphon.cli.flags.speakers import SPEAKER_FLAGS, speaker_options
from antiphon.errors import InvalidRequest
from antiphon_client import LiveOptions, TranscribeOptions
from antiphon_client.types.subtitles import SubtitleLayout
from antiphon_client.types.transcription import ResponseFormat, Task

_FORMAT_HELP = (
    "text, json, verbose_json, diarized_json, srt or vtt. By default by --output, or text."
)


@takes(DECODING_FLAGS, SPEAKER_FLAGS, SUBTITLE_FLAGS)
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
    audio_track: AudioTrack = None,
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
    speakers = decoding.pop("speakers") or ("auto" if form == "diarized_json" else None)
    who = speaker_options(speakers, decoding.pop("known_speaker"))
    speaker_model = decoding.pop("speaker_model")
    if mic and (output or form or n_best > 1 or channels != "mix" or audio_track is not None):
        raise InvalidRequest(
            "--output, --format, --n-best, --channels and --audio-track are for files, not --mic"
        )
    if mic and (translate or temperature is not None or any(layout.values())):
        raise InvalidRequest("--translate, --temperature and subtitles are for files, not --mic")
    if mic and who:
        raise InvalidRequest("speakers are told apart in files, not with --mic")
    if resume and not output:
        raise InvalidRequest("--resume needs the --output of the run that it takes up")
    task: Task = "translate" if translate else "transcribe"
    service, names = connect_for_speech(
        url, model, lm, decoding["language"], api_key, task, speaker_model
    )
    shared = {**names, **decoding, "keywords": keyword or []}
    if keywords_file:  # as weights, which travel as one field however many they are
        shared["keyword_weights"] = read_keyword_file(keywords_file, most_keywords(url))
    if not files:
        with microphone() as (audio, rate), service as client:
            show_captions(client, audio, cast(LiveOptions, shared | {"sample_rate": rate}))
        return
    chosen, tasks = plan_outputs(files, output, form, [keywords_file, lm])
    options = cast(TranscribeOptions, shared | layout | dict(who)) | TranscribeOptions(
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
