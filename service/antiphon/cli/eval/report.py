"""An evaluation's figures, as `--json` has them, and as text."""

from collections import Counter
from typing import Any

from antiphon.evaluation.comparison import FEWEST_CLIPS, WerChange
from antiphon.evaluation.evaluate import EvaluationResult
from antiphon.evaluation.wer import KeywordOutcome
from antiphon.system.wording import list_some

_OUTCOMES: dict[str, KeywordOutcome] = {
    "hits": "hit",
    "misses": "miss",
    "false_alarms": "false_alarm",
}
_TROUBLES = {"misses": "missed", "false_alarms": "false"}
_COMPARED = {
    "wer": "WER, %",
    "keywords_found": "Keywords found",
    "false_keywords": "False alarms",
    "other_errors": "Errors in other words",
}
_CLIPS_SHOWN = 3


def figures_of(result: EvaluationResult, confusions: int) -> dict[str, Any]:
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
        "terms": _terms(result),
    }


def comparison_of(
    before: EvaluationResult, after: EvaluationResult, change: WerChange
) -> dict[str, Any]:
    def side(result: EvaluationResult) -> dict[str, Any]:
        figures = figures_of(result, 0)
        return {key: figures[key] for key in (*_COMPARED, "terms")}

    return {
        "clips": len(after.transcripts),
        "baseline": side(before),
        "now": side(after),
        "wer_change": change.points,
        "wer_change_interval": change.interval,
        "clips_better": change.clips_better,
        "clips_worse": change.clips_worse,
    }


def _terms(result: EvaluationResult) -> list[dict[str, Any]]:
    """Those with the most misses and false alarms come first."""
    entries = [
        {"term": term} | {key: clips.get(outcome, []) for key, outcome in _OUTCOMES.items()}
        for term, clips in result.terms.items()
    ]
    return sorted(
        entries, key=lambda each: (-len(each["misses"]) - len(each["false_alarms"]), each["term"])
    )


def _commonest(confusions: Counter[tuple[str, str]], most: int) -> list[dict[str, Any]]:
    return [
        {"said": said, "written": written, "count": times}
        for (said, written), times in confusions.most_common(most)
    ]


def report(figures: dict[str, Any], most_terms: int) -> str:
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
    comparison = figures.get("comparison")
    lines += _term_lines(
        figures["terms"], comparison and comparison["baseline"]["terms"], most_terms
    )
    return "\n".join(lines + (_comparison_lines(comparison) if comparison else []))


def _term_lines(
    terms: list[dict[str, Any]], baseline: list[dict[str, Any]] | None, most: int
) -> list[str]:
    if not (shown := terms[:most]):
        return []
    before, width = {each["term"]: each for each in baseline or ()}, 14
    title = "Terms, most troubled first" + " (baseline -> now)" * (baseline is not None)
    lines = [f"\n{title}", f"{'Hits':>{width}}{'Misses':>{width}}{'False alarms':>{width}}"]
    for entry in shown:
        counts = [str(len(entry[key])) for key in _OUTCOMES]
        if baseline is not None:
            old = before.get(entry["term"], {})
            counts = [
                f"{len(old.get(key, ()))} -> {now}"
                for key, now in zip(_OUTCOMES, counts, strict=True)
            ]
        places = (_clips(label, entry[key]) for key, label in _TROUBLES.items() if entry[key])
        lines.append(
            f"{''.join(each.rjust(width) for each in counts)}  {entry['term']}{''.join(places)}"
        )
    if len(terms) > most:
        lines.append(f"and {len(terms) - most:,} more: see --terms or --json")
    return lines


def _clips(label: str, names: list[str]) -> str:
    return f"; {label} in {list_some(list(dict.fromkeys(names)), _CLIPS_SHOWN)}"


def _comparison_lines(comparison: dict[str, Any]) -> list[str]:
    title = f"On {comparison['clips']:,} clips"
    lines = [f"\n{title:24}{'Baseline':>10}{'Now':>10}"]
    for key, label in _COMPARED.items():
        form = ">10.2f" if key == "wer" else ">10,"
        lines.append(
            f"{label:24}{comparison['baseline'][key]:{form}}{comparison['now'][key]:{form}}"
        )
    if interval := comparison["wer_change_interval"]:
        low, high = interval
        verdict = "better" if high < 0 else "worse" if low > 0 else "no clear difference"
        sureness = f"95% interval {low:+.2f} to {high:+.2f}: {verdict}"
    else:
        sureness = f"an interval needs {FEWEST_CLIPS} clips"
    counts = "{clips_better:,} clips are better, and {clips_worse:,} worse".format(**comparison)
    return [*lines, f"WER changed by {comparison['wer_change']:+.2f} points; {sureness}. {counts}."]
