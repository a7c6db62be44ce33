"""Beam search on one thread: word error rate against speed, for Antiphon and its peers.

    python -m benchmarks.beam [MANIFEST...] [--text FILE] [--plot FILE] [--no-peers]

With a word 4-gram, the peers are pyctcdecode and flashlight; with a character 10-gram, NeMo.
Antiphon keeps its default weights throughout. The word-level peers get, for each set, the best
of a few weights. NeMo, which takes far longer, gets Antiphon's.
"""

import argparse
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from antiphon.evaluation.wer import count_errors
from antiphon_kernels import CtcDecoder, NGramLM, Vocabulary
from antiphon_kernels.lm import load_builtin
from benchmarks.books_lms import char_lm, word_lm
from benchmarks.decoding import Timed, batches, peers, timed
from benchmarks.logits import Clips, cache_folder, load_clips
from benchmarks.manifests import manifest_path

_WORDS, _CHARACTERS = "word 4-gram", "character 10-gram"
_BEAMS, _DEFAULT_BEAM = (4, 8, 16, 32, 64), 16
_PEER_BEAMS, _TUNING_BEAM, _NEMO_BEAMS = (8, 16, 64), 32, (4, 16)
_PEER_WEIGHTS = {  # LM weight, on natural logarithms, and word bonus
    "pyctcdecode": ((0.5, 0.0), (0.5, 1.5), (0.7, 0.0), (0.7, 1.5)),
    "flashlight": ((0.45, -1.0), (0.65, -1.0), (0.65, 0.0), (0.85, 0.0)),
}


class Point(NamedTuple):
    decoder: str
    lm: str
    beam: int
    weights: tuple[float, float]
    wer: float
    speed: float  # times real time


def _rate(run: Timed, clips: Clips) -> tuple[float, float]:
    return count_errors(clips.texts, run.outputs).wer, clips.seconds / run.seconds


def _ours(clips: Clips, name: str, lm: NGramLM | None, beam: int) -> Point:
    decoder = CtcDecoder(Vocabulary(clips.tokens, clips.blank), lm, beam_size=beam, threads=1)
    run = timed(lambda *batch: [each.text for each in decoder.decode(*batch)], batches(clips), 3)
    weights = decoder.lm_weight, decoder.word_bonus
    return Point("Antiphon", name, beam, weights, *_rate(run, clips))


def _theirs(
    ask: Callable[..., Timed], manifest: str, text: str | None, nemo_weights: tuple[float, float]
) -> Iterator[Point]:
    clips = load_clips(manifest)
    paths = {_WORDS: word_lm(text), _CHARACTERS: char_lm(text, clips.tokens)}

    def run(decoder: str, lm: str, beam: int, weights: tuple[float, float]) -> Point:
        weight, bonus = weights
        function = "nemo_beam" if decoder == "NeMo" else decoder
        answer = ask(
            function, manifest=manifest, lm=paths[lm], beam=beam, weight=weight, bonus=bonus
        )
        return Point(decoder, lm, beam, weights, *_rate(answer, clips))

    for decoder, choices in _PEER_WEIGHTS.items():
        tried = [run(decoder, _WORDS, _TUNING_BEAM, weights) for weights in choices]
        best = min(tried, key=lambda point: point.wer)
        others = [run(decoder, _WORDS, beam, best.weights) for beam in _PEER_BEAMS]
        yield from sorted([best, *others])
    yield from (run("NeMo", _CHARACTERS, beam, nemo_weights) for beam in _NEMO_BEAMS)


def _measure(manifest: str, text: str | None, ask: Callable[..., Timed] | None) -> list[Point]:
    clips = load_clips(manifest)
    words = NGramLM.load(word_lm(text))
    characters = NGramLM.load(char_lm(text, clips.tokens), Vocabulary(clips.tokens, clips.blank))
    points = [
        _ours(clips, "none", None, 1),
        _ours(clips, "en-us", load_builtin(), _DEFAULT_BEAM),
        *(_ours(clips, _WORDS, words, beam) for beam in _BEAMS),
        *(_ours(clips, _CHARACTERS, characters, beam) for beam in (1, *_NEMO_BEAMS)),
    ]
    return [*points, *_theirs(ask, manifest, text, points[-1].weights)] if ask else points


def _report(name: str, points: list[Point]) -> None:
    print(f"\n{name}\n{'decoder':12} {'LM':18} beam  weight  bonus    WER  x real time")
    for decoder, lm, beam, (weight, bonus), wer, speed in points:
        print(f"{decoder:12} {lm:18} {beam:4} {weight:7.2f} {bonus:6.2f} {wer:6.2f} {speed:12,.0f}")
    default = {
        each.lm: each for each in points if (each.decoder, each.beam) == ("Antiphon", _DEFAULT_BEAM)
    }
    for decoder in dict.fromkeys(each.decoder for each in points if each.decoder != "Antiphon"):
        theirs = [each for each in points if each.decoder == decoder]
        best = min(theirs, key=lambda point: (point.wer, -point.speed))
        ours = default[best.lm]
        print(
            f"Default against {decoder}'s best (beam {best.beam}): WER {ours.wer:.2f} against "
            f"{best.wer:.2f}, at {ours.speed / best.speed:.1f} times the speed"
        )


def _plot(results: dict[str, list[Point]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5 * len(results), 4.2), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    colours = {"Antiphon": "C0", "pyctcdecode": "C1", "flashlight": "C2", "NeMo": "C3"}
    for axes, (name, points) in zip(panels, results.items(), strict=True):
        beams = [each for each in points if each.lm in (_WORDS, _CHARACTERS) and each.beam > 1]
        for decoder, lm in dict.fromkeys(each[:2] for each in beams):
            line = [each for each in beams if each[:2] == (decoder, lm)]
            speeds, wers = [each.speed for each in line], [each.wer for each in line]
            style = "o-" if lm == _WORDS else "s--"
            axes.plot(speeds, wers, style, color=colours[decoder], label=f"{decoder}, {lm}")
            for each in line:
                offset = {"xytext": (4, 4), "textcoords": "offset points"}
                axes.annotate(str(each.beam), (each.speed, each.wer), fontsize=8, **offset)
        axes.set(title=name, xscale="log", ylabel="Word error rate (%)")
        axes.set_xlabel("Times real time, on one core; labels are beam sizes")
        axes.grid(alpha=0.3)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description="Beam search against the peers.")
    parser.add_argument("manifests", nargs="*", default=["librispeech", "earnings"])
    parser.add_argument("--text", help="what to build the LMs from")
    parser.add_argument("--plot", type=Path, default=cache_folder() / "beam-search.png")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    results = {}
    with nullcontext() if arguments.no_peers else peers() as ask:
        for manifest in arguments.manifests:
            name = manifest_path(manifest).resolve().parent.name
            results[name] = _measure(manifest, arguments.text, ask)
            _report(name, results[name])
    _plot(results, arguments.plot)
    print(f"\nThe plot is in {arguments.plot}")


if __name__ == "__main__":
    main()
