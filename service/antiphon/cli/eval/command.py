"""The command, and the settings that it compares."""

import json
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TextIO, cast

import typer

from antiphon.cli.flags import service as flag
from antiphon.cli.flags.decoding import DECODING_FLAGS, AudioTrack, Keywords, Lm, SpeechModel
from antiphon.cli.flags.groups import option, takes
from antiphon.cli.outputs import is_standard_output, refuse_overwriting, result_stream
from antiphon_client import TranscribeOptions

if TYPE_CHECKING:
    from antiphon.evaluation.evaluate import EvaluationResult
    from antiphon.evaluation.manifest import ManifestClip, NamedTranscript

Manifest = Annotated[
    Path, typer.Argument(help="JSON Lines with audio_filepath, text and, if you like, keywords.")
]
KeywordsFile = Annotated[
    Path | None, option("FILE", "Keywords as lines, CSV or JSON; or JSON Lines of each clip's.")
]
KeywordWeight = Annotated[
    float,
    option("X", "How much to favour keywords; at 0 they are only counted.", min=-1000, max=1000),
]


@takes(DECODING_FLAGS)
def evaluate(
    manifest: Manifest,
    url: flag.Url = None,
    api_key: flag.ApiKey = None,
    model: SpeechModel = None,
    lm: Lm = None,
    keyword: Keywords = None,
    keywords_file: KeywordsFile = None,
    keyword_weight: KeywordWeight = 1.0,
    confusions: Annotated[
        int, option("N", "How many of the commonest mistakes to list.", min=0)
    ] = 10,
    output: Annotated[
        Path | None, option("PATH", "Write each transcript, as JSON Lines.", "--output", "-o")
    ] = None,
    channels: Annotated[
        Literal["mix", "separate"], option(None, "separate: each side of a call on its own.")
    ] = "mix",
    audio_track: AudioTrack = None,
    as_json: flag.AsJson = False,
    terms: Annotated[int, option("N", "How many keywords to list, with their clips.", min=0)] = 20,
    baseline: Annotated[
        list[str] | None,
        option(
            "FLAG=VALUE|FILE",
            "Compare with this flag changed (repeatable), or with an earlier --output.",
        ),
    ] = None,
    **decoding: Any,
) -> None:
    """Measure word errors, keyword recall and speed on clips whose words you know."""
    from antiphon.cli.eval.baseline import read_baseline, transcripts_by_clip
    from antiphon.cli.eval.report import comparison_of, figures_of, report
    from antiphon.cli.private_service import most_keywords
    from antiphon.evaluation.evaluate import compare
    from antiphon.evaluation.manifest import read_manifest

    clips = read_manifest(manifest, keyword or (), keywords_file, most_keywords(url))
    inputs = [manifest, keywords_file, lm, *(baseline or ()), *(clip.path for clip in clips)]
    refuse_overwriting([output], inputs)
    settings = decoding | {
        "model": model,
        "lm": lm,
        "keyword_weight": keyword_weight,
        "channels": channels,
        "audio_track": audio_track,
    }
    earlier, changes = read_baseline(baseline or [])
    with _opened(output) as file:
        if changes:
            earlier = _named(_evaluated(clips, url, api_key, settings | changes, "The baseline"))
        result = _evaluated(clips, url, api_key, settings, "Transcribing")
        if output and file:
            if output.is_file() and not is_standard_output(output):
                file.truncate(0)  # only now, so that a failed run leaves the last one's results
            for clip, text, errors in result.transcripts:
                row = {"audio_filepath": clip.name, "text": clip.text, "pred_text": text}
                print(json.dumps({**row, "errors": errors}, ensure_ascii=False), file=file)

    if result.transcripts:
        figures = figures_of(result, confusions)
        if earlier is not None:
            texts = (transcripts_by_clip(clips, each) for each in (earlier, _named(result)))
            figures["comparison"] = comparison_of(*compare(clips, *texts))
        shown = json.dumps(figures, ensure_ascii=False) if as_json else report(figures, terms)
        print(shown, file=result_stream())
    for failure in result.failures:
        print(f"error: {failure}", file=sys.stderr)
    if result.failures:
        sys.exit(f"{len(result.failures)} of {len(clips)} clips failed, and are not counted")


def _evaluated(
    clips: Sequence["ManifestClip"],
    url: str | None,
    api_key: str | None,
    settings: dict[str, Any],
    stage: str,
) -> "EvaluationResult":
    from antiphon.cli.private_service import connect_for_speech
    from antiphon.cli.progress import stages
    from antiphon.evaluation.evaluate import evaluate_clips

    fields = dict(settings)
    model, lm, keyword_weight = (fields.pop(name) for name in ("model", "lm", "keyword_weight"))
    service, options = connect_for_speech(url, model, lm, fields["language"], api_key)
    done = count(1)
    with service as client, stages() as progress:
        return evaluate_clips(
            client,
            clips,
            options | cast(TranscribeOptions, fields),
            keyword_weight=keyword_weight,
            on_clip=lambda: progress(stage, next(done) / len(clips)),
        )


def _named(result: "EvaluationResult") -> list["NamedTranscript"]:
    return [(clip.name, clip.text, text) for clip, text, _ in result.transcripts]


def _opened(output: Path | None) -> AbstractContextManager[TextIO | None]:
    if output is None:
        return nullcontext()
    if is_standard_output(output):  # opened anew, it would write over the report
        return nullcontext(result_stream())
    return output.open("a", encoding="utf-8")
