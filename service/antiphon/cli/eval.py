"""`antiphon eval`."""

import json
import sys
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TextIO, cast

import typer

from antiphon.cli.flags import service as flag
from antiphon.cli.flags.decoding import DECODING_FLAGS, Keywords, Lm, SpeechModel
from antiphon.cli.flags.groups import option, takes
from antiphon.cli.outputs import is_standard_output, refuse_overwriting
from antiphon_client import TranscribeOptions

if TYPE_CHECKING:
    from antiphon.evaluation.evaluate import EvaluationResult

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
    as_json: flag.AsJson = False,
    **decoding: Any,
) -> None:
    """Measure word errors, keyword recall and speed on clips whose words you know."""
    from antiphon.cli.private_service import connect_for_speech, most_keywords
    from antiphon.cli.progress import stages
    from antiphon.evaluation.evaluate import evaluate_clips
    from antiphon.evaluation.manifest import read_manifest

    clips = read_manifest(manifest, keyword or (), keywords_file, most_keywords(url))
    refuse_overwriting([output], [manifest, keywords_file, lm, *(clip.path for clip in clips)])
    service, options = connect_for_speech(url, model, lm, decoding["language"], api_key)
    options |= cast(TranscribeOptions, decoding | {"channels": channels})
    done = count(1)
    with (
        _opened(output) as file,
        service as client,
        stages() as progress,
    ):
        result = evaluate_clips(
            client,
            clips,
            options,
            keyword_weight=keyword_weight,
            on_clip=lambda: progress("Transcribing", next(done) / len(clips)),
        )
        if output and file:
            if output.is_file() and not is_standard_output(output):
                file.truncate(0)  # only now, so that a failed run leaves the last one's results
            for clip, text, errors in result.transcripts:
                row = {"audio_filepath": clip.name, "text": clip.text, "pred_text": text}
                print(json.dumps({**row, "errors": errors}, ensure_ascii=False), file=file)

    if result.transcripts:
        figures = _figures(result, confusions)
        print(json.dumps(figures, ensure_ascii=False) if as_json else _report(figures))
    for failure in result.failures:
        print(f"error: {failure}", file=sys.stderr)
    if result.failures:
        sys.exit(f"{len(result.failures)} of {len(clips)} clips failed, and are not counted")


def _opened(output: Path | None) -> AbstractContextManager[TextIO | None]:
    if output is None:
        return nullcontext()
    if is_standard_output(output):  # opened anew, it would write over the report
        return nullcontext(sys.stdout)
    return output.open("a", encoding="utf-8")


def _figures(result: "EvaluationResult", confusions: int) -> dict[str, Any]:
    errors = result.errors
    return {
        "clips": len(result.transcripts),
        "failed_clips": len(result.failures),
        "words": errors.words,
        "wer": errors.wer,
        "substitutions": errors.substitutions,
        "insertions": errors.insertions,
        "deletions": errors.deletions,
        "keywords": errors.keywords,
        "keywords_found": errors.keywords_found,
        "false_keywords": errors.false_keywords,
        "other_errors": errors.other_errors,
        "unspellable_keywords": sorted(result.unspellable),
        "audio_seconds": result.audio_seconds,
        "seconds_taken": result.seconds_taken,
        "confusions": _commonest(errors.confusions, confusions),
        "keyword_confusions": _commonest(errors.keyword_confusions, confusions),
    }


def _commonest(confusions: Counter[tuple[str, str]], most: int) -> list[dict[str, Any]]:
    return [
        {"said": said, "written": written, "count": times}
        for (said, written), times in confusions.most_common(most)
    ]


def _report(figures: dict[str, Any]) -> str:
    lines = [
        "Clips     {clips:,}, with {words:,} words in {audio_seconds:,.0f} s".format(**figures),
        "WER       {wer:.2f}%: {substitutions:,} substitutions, {insertions:,} insertions, "
        "{deletions:,} deletions".format(**figures),
    ]
    if figures["keywords"] or figures["false_keywords"]:
        recall = figures["keywords_found"] / max(1, figures["keywords"])
        lines.append(
            "Keywords  {keywords_found:,} of {keywords:,} found ({recall:.1%}), {false_keywords:,} "
            "false alarms, {other_errors:,} errors in other words".format(recall=recall, **figures)
        )
    if figures["unspellable_keywords"]:
        lines.append(
            f"          the model cannot spell: {', '.join(figures['unspellable_keywords'])}"
        )
    lines.append(
        f"Speed     {figures['audio_seconds'] / figures['seconds_taken']:,.1f} times real time"
    )
    for key, title in (("confusions", "Confusions"), ("keyword_confusions", "Missed keywords")):
        if figures[key]:
            lines.append(f"\n{title}, commonest first (said -> written)")
        for entry in figures[key]:
            said, written = (entry[side] or "(nothing)" for side in ("said", "written"))
            lines.append(f"{entry['count']:>5}  {said} -> {written}")
    return "\n".join(lines)
