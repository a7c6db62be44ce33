"""The transducer's searches side by side: accuracy and CPU time, with and without fusion.

    python -m benchmarks.transducer [MANIFEST] [--keywords FILE] [--text FILE] [--nemo]

Clips are decoded one at a time on one thread, as the service decodes a request. The time includes
compiling each clip's keywords. `benchmarks.transcript_scores` scores the texts.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoTokenizer

from antiphon.evaluation.manifest import ManifestClip, read_manifest
from antiphon.evaluation.wer import plain_words
from antiphon_kernels import NGramLM, TransducerDecoder, TransducerNetwork, Vocabulary
from antiphon_kernels.lm import build_lm, load_builtin
from benchmarks import transcript_scores as scores
from benchmarks.decoding import Timed, peers
from benchmarks.encodings import (
    DEFAULT_MODEL,
    SAMPLE_RATE,
    cpu_encoder,
    load_encodings,
    load_transducer,
)
from benchmarks.manifests import keywords_beside, manifest_path

_NEVER_SAID = 1000
_RARE = -13.0  # a unigram's log-probability in `en-us`
_TIMED_ENCODINGS = 12
_NEMO_BEAM = 4

Lists = Sequence[Sequence[str]]  # each clip's keywords


class Clips(NamedTuple):
    clips: list[ManifestClip]
    encodings: list[NDArray[np.float32]]
    keywords_file: Path | None
    seconds: float
    language: str


class Setting(NamedTuple):
    lists: Lists
    lm: NGramLM | None = None
    beam_size: int | None = None


def never_said(texts: Sequence[str], count: int = _NEVER_SAID) -> list[str]:
    """Rare English words and names that are in none of these texts."""
    lm, said = load_builtin(), {word for text in texts for word in plain_words(text)}
    unigrams = zip(lm.words, lm.unigrams.tolist(), strict=True)
    rare = {word for word, score in unigrams if score < _RARE and word.isalpha()}
    return random.Random(0).sample(sorted(rare - said), count)


def _settings(data: Clips, vocab: Vocabulary, text: Path | None) -> Iterator[tuple[str, Setting]]:
    none, lists = [()] * len(data.clips), [clip.keywords for clip in data.clips]
    yield "greedy", Setting(none)
    yield "beam", Setting(none, beam_size=8)
    if any(lists):
        yield "keywords, greedy", Setting(lists, beam_size=1)
        yield "keywords", Setting(lists)
    yield "1,000 never said", Setting([never_said([c.text for c in data.clips])] * len(lists))
    yield "en-us", Setting(none, load_builtin())
    if text:
        words = build_lm(text, vocab=vocab)
        yield "word LM", Setting(none, words)
        yield "token LM", Setting(none, build_lm(text, vocab=vocab, unit="token"))
        if any(lists):
            yield "word LM, keywords", Setting(lists, words)


def _decode(decoder: TransducerDecoder, data: Clips, lists: Lists, device: str) -> Timed:
    """On a GPU the time is the clock's."""
    clock = time.process_time if device == "cpu" else time.perf_counter
    inputs = [torch.from_numpy(frames[None]).to(device) for frames in data.encodings]
    decoder.decode(inputs[0], keywords=list(lists[0]))
    start = clock()
    pairs = zip(inputs, lists, strict=True)
    texts = [decoder.decode(frames, keywords=list(listed))[0].text for frames, listed in pairs]
    return Timed(texts, clock() - start)


def _report(name: str, search: str, data: Clips, found: Timed) -> None:
    references, lists = zip(*((clip.text, clip.keywords) for clip in data.clips), strict=True)
    wer = scores.word_error_rate(references, found.outputs, data.language)
    line = f"{name:22} {search:10} {wer:6.2f} {1000 * found.seconds / data.seconds:7.1f}"
    counts = scores.score_keywords(data.clips, found.outputs, data.keywords_file)
    print(line, f"  {counts}" if any(lists) else "", flush=True)


def _report_encoder(model: str, data: Clips) -> None:
    encoder, step = cpu_encoder(model), max(1, len(data.clips) // _TIMED_ENCODINGS)
    clips = [clip.samples(SAMPLE_RATE) for clip in data.clips[::step]]
    encoder.encode(clips[:1])
    start = time.process_time()
    for clip in clips:
        encoder.encode([clip])
    cost = 1000 * (time.process_time() - start) * SAMPLE_RATE / sum(map(len, clips))
    print(f"The encoder ({encoder.paths['acoustic']}) takes {cost:.1f} ms for a second of audio.")


def _nemo_weights(network: TransducerNetwork) -> dict[str, NDArray[np.float32]]:
    weights = {"prediction.embed.weight": network.embedding}
    for index, layer in enumerate(network.layers):
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
        parts = zip(names, (*layer, np.zeros_like(layer.bias)), strict=True)
        weights |= {f"prediction.dec_rnn.lstm.{name}_l{index}": part for name, part in parts}
    for name, linear in (("pred", network.projector), ("joint_net.1", network.head)):
        weights |= {f"{name}.weight": linear.weight, f"{name}.bias": linear.bias}
    return weights


def _compare_with_nemo(
    model: str, vocab: Vocabulary, network: TransducerNetwork, data: Clips, weights: list[float]
) -> None:
    """NeMo matches tokens, so it is given each phrase as written, in lower case and capitalised."""
    tokenizer = AutoTokenizer.from_pretrained(model)

    def token_ids(phrases: Sequence[str]) -> list[list[int]]:
        forms = {form for each in phrases for form in (each, each.lower(), each.capitalize())}
        return [tokenizer.encode(form, add_special_tokens=False) for form in sorted(forms)]

    lists = [token_ids(clip.keywords) for clip in data.clips]
    with tempfile.TemporaryDirectory() as folder, peers() as ask:
        np.savez(
            inputs := Path(folder) / "inputs.npz",
            frames=np.concatenate(data.encodings),
            lengths=list(map(len, data.encodings)),
            durations=network.durations,
            max_symbols=network.max_symbols,
            **_nemo_weights(network),
        )
        for search, beam in (("greedy", 1), (f"mALSD {_NEMO_BEAM}", _NEMO_BEAM)):
            for weight in weights if any(lists) else [0.0]:
                given = lists if weight else [[]] * len(lists)
                tokens, seconds = ask(
                    "nemo_tdt", inputs=inputs, lists=given, beam=beam, weight=weight
                )
                name = f"NeMo, boosting {weight:g}" if weight else "NeMo"
                _report(name, search, data, Timed(list(map(vocab.text, tokens)), seconds))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="A transducer's searches, side by side.")
    add = parser.add_argument
    add("manifest", nargs="?", default="earnings", help="a path, or a set under ANTIPHON_TEST_DATA")
    add("--every", type=int, default=1, help="take every Nth clip, from the first")
    add("--language", default="en", help="which decides how texts are normalised")
    add("--keywords", type=Path, help="by default, keywords.jsonl or terms.txt beside the manifest")
    add("--text", type=Path, help="what to build a word LM and a token LM from")
    add("--model", default=DEFAULT_MODEL)
    add("--encodings", type=Path, help="a folder of encoder outputs, named as the audio files")
    add("--backends", nargs="*", default=["cpu"], choices=["cpu", "reference", "triton"])
    add("--nemo", nargs="*", type=float, metavar="WEIGHT", help="run NeMo, boosting so much")
    return parser.parse_args()


def _load_clips(arguments: argparse.Namespace) -> Clips:
    manifest = manifest_path(arguments.manifest)
    keywords = arguments.keywords or keywords_beside(manifest)
    clips = read_manifest(manifest, keywords_file=keywords)[:: arguments.every]
    encodings = load_encodings(clips, arguments.model, arguments.encodings)
    seconds = sum(len(clip.samples(SAMPLE_RATE)) for clip in clips) / SAMPLE_RATE
    return Clips(clips, encodings, keywords, seconds, arguments.language)


def main() -> None:
    arguments = _parse_arguments()
    torch.set_num_threads(1)
    data, (vocab, network) = _load_clips(arguments), load_transducer(arguments.model)
    if not arguments.encodings:
        _report_encoder(arguments.model, data)
    print(f"{'given':22} {'search':10} {'WER':>6} {'ms a s':>7}   keywords")
    for name, setting in _settings(data, vocab, arguments.text) if arguments.backends else ():
        for backend in arguments.backends:
            decoder = TransducerDecoder(
                vocab, network, setting.lm, beam_size=setting.beam_size, backend=backend, threads=1
            )
            device = "cuda" if backend == "triton" else "cpu"
            _report(name, backend, data, _decode(decoder, data, setting.lists, device))
    if arguments.nemo is not None:
        _compare_with_nemo(arguments.model, vocab, network, data, arguments.nemo or [0, 1, 2])


if __name__ == "__main__":
    main()
