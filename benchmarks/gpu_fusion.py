"""Fusion's share of a request on a GPU, for each family, with full-size models of random weights.

    python -m benchmarks.gpu_fusion [--only MODEL]... [--device cpu --tiny]

A request is timed in the worker, from ten-second clips on the host to words: for Whisper, to 32
tokens, without their times. The share is what keywords and an LM add to a request that has neither,
over the whole. For CTC that includes the step from the greedy search to the beam. Every token is a
word here, and half of the keywords are said, so fusion has more to do than in real speech.
"""

import argparse
import gc
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from antiphon.speech.arrays import Samples
from antiphon.speech.ctc.recognizer import CtcRecognizer
from antiphon.speech.networks.weights import PlainWeights
from antiphon.speech.recognizer import BatchLimits, DecodeConfig, ModelDescription, Window
from antiphon.speech.runtimes.cuda import PRECISIONS, CudaRuntime
from antiphon.speech.transducer.encoder import Encoder
from antiphon.speech.transducer.recognizer import TransducerRecognizer
from antiphon.speech.types import DecodeOptions, SpeechSpec
from antiphon.speech.whisper.backends.base import Dimensions, suppression_biases
from antiphon.speech.whisper.backends.cuda import CudaBackend
from antiphon.speech.whisper.backends.network import WhisperNetwork, weight_reader
from antiphon.speech.whisper.decoder import WhisperDecoder
from antiphon.speech.whisper.fusion import CappedScorer
from antiphon.speech.whisper.search import BeamSearch, SearchRow
from antiphon.system.memory import gigabytes
from antiphon_kernels import NGramLM, Vocabulary
from antiphon_kernels.gpu.graphs import graphs_on, resolve_device
from benchmarks import gpu_models, synthetic
from benchmarks.gpu import table_line, time_calls
from benchmarks.gpu_models import SAMPLE_RATE, noise

_SECONDS, _KEYWORDS = 10, 400
_WHISPER_PREFIX, _WHISPER_TOKENS = [0, 1, 2, 3], 32
_TINY_ENCODER = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
_TINY_ENCODER |= {"subsampling_conv_channels": 8}


class Model(NamedTuple):
    make_decoder: Callable[[NGramLM | None, DecodeOptions], Any]
    transcribe: Callable[[Sequence[Samples], DecodeConfig], list[list[str]]]
    describe: Callable[[], str]  # the paths that it has taken, and why
    largest_batch: int


def _served(recognizer: Any) -> Model:
    def transcribe(clips: Sequence[Samples], config: DecodeConfig) -> list[list[str]]:
        encodings = recognizer.encode(clips, [config] * len(clips))
        decoded = [
            recognizer.window_decoder(0).decode(Window(clip, 0, len(clip), None), encoding, config)
            for clip, encoding in zip(clips, encodings, strict=True)
        ]
        return [[word.text for word in each.final] for each in decoded]

    return Model(
        recognizer.make_decoder,
        transcribe,
        lambda: "; ".join([str(recognizer.paths), *recognizer.notes]),
        recognizer.batch_limits.rows,
    )


def _ctc(vocab: Vocabulary, device: str, tiny: bool) -> Model:
    network = gpu_models.parakeet(vocab, device, **_TINY_ENCODER if tiny else {})
    spec = SpeechSpec(runtime="torch" if device == "cpu" else "auto")
    return _served(CtcRecognizer(network, ModelDescription(vocab, SAMPLE_RATE, ()), spec, device))


def _transducer(vocab: Vocabulary, device: str, tiny: bool) -> Model:
    network, joint = gpu_models.parakeet_tdt(vocab, device, **_TINY_ENCODER if tiny else {})
    runtime, description = CudaRuntime(network, device), ModelDescription(vocab, SAMPLE_RATE, ())
    encoder = Encoder(network, runtime, runtime.notes, BatchLimits(32, 32 * _SECONDS, 1))
    return _served(
        TransducerRecognizer(encoder, joint, description, None, False, device, device != "cpu")
    )


def _whisper(
    width: int, layers: tuple[int, int], vocab: Vocabulary, device: str, tiny: bool
) -> Model:
    model = gpu_models.whisper(vocab, device, *((64, (1, 1)) if tiny else (width, layers)))
    tensors, dimensions = model.state_dict(), Dimensions.of(model.config, [(0, 0)])
    precision = "fp32" if device == "cpu" else "fp16"
    checkpoint: Any = SimpleNamespace(names=tensors, read=lambda name: tensors[name].clone())
    read = weight_reader(checkpoint)
    weights = PlainWeights(lambda name: read(name).to(device, PRECISIONS[precision]))
    network = WhisperNetwork(dimensions, transformers.WhisperFeatureExtractor(), weights)
    never_ending = suppression_biases(len(vocab), [vocab.blank], [vocab.blank])
    biases = torch.tensor(never_ending, device=device)
    backend = CudaBackend(network, dimensions, biases, precision, captured=device != "cpu")

    def search(clips: Sequence[Samples], config: DecodeConfig, capacity: int) -> list[list[str]]:
        decoder, scorer = config.decoder, None
        if config.lm or config.keywords:
            scorer = CappedScorer(decoder.tables, [decoder.options(config.keywords)] * len(clips))
        rows = [SearchRow(_WHISPER_PREFIX, _WHISPER_TOKENS)] * len(clips)
        encoded = [backend.encode(clip, dimensions.frames) for clip in clips]
        with backend.session(encoded, capacity) as session:
            found = BeamSearch(session, rows, scorer, vocab.blank, decoder.beam_size, 1).run()
        return [vocab.text(paths[0].tokens).split() for paths in found]

    def transcribe(clips: Sequence[Samples], config: DecodeConfig) -> list[list[str]]:
        capacity = len(_WHISPER_PREFIX) + config.decoder.beam_size * _WHISPER_TOKENS
        most = backend.max_clips(capacity)
        parts = (clips[first : first + most] for first in range(0, len(clips), most))
        return [words for part in parts for words in search(part, config, capacity)]

    def make_decoder(lm: NGramLM | None, options: DecodeOptions) -> WhisperDecoder:
        return WhisperDecoder(vocab, lm, options.lm_weight, options.word_bonus)

    return Model(make_decoder, transcribe, lambda: backend.name, 16)


MODELS = {  # each with its number of tokens
    "parakeet-ctc-0.6b": (_ctc, 1024),
    "parakeet-tdt-0.6b-v3": (_transducer, 8192),
    "whisper-small": (partial(_whisper, 768, (12, 12)), 51_864),
    "whisper-large-v3-turbo": (partial(_whisper, 1280, (32, 4)), 51_865),
}


def _config(model: Model, lm: NGramLM | None = None, phrases: Sequence[str] = ()) -> DecodeConfig:
    """At the usual weights an LM would delete random words, and so shorten the search."""
    options = DecodeOptions(lm_weight=0.02, word_bonus=0.2) if lm else DecodeOptions()
    decoder = model.make_decoder(lm, options)
    return DecodeConfig(options, decoder, lm, decoder.compile_keywords(phrases) or None)


def _phrases(vocab: Vocabulary, said: Sequence[Sequence[str]]) -> list[str]:
    """Pairs of words: up to half from the transcripts, and the rest at random."""
    pairs = [" ".join(words[at : at + 2]) for words in said for at in range(0, len(words) - 1, 8)]
    others = np.random.default_rng(0).integers(vocab.blank, size=(_KEYWORDS, 2)).tolist()
    return list(dict.fromkeys([*pairs[: _KEYWORDS // 2], *map(vocab.text, others)]))[:_KEYWORDS]


def _measure(name: str, device: str, tiny: bool) -> None:
    build, pieces = MODELS[name]
    vocab = synthetic.vocabulary(pieces)
    model = build(vocab, device, tiny)
    at_rest = _settled_memory(device)
    clips = [noise(_SECONDS, seed) for seed in range(2 if tiny else model.largest_batch)]
    plain = _config(model)
    phrases = _phrases(vocab, model.transcribe(clips, plain))
    fusions = {
        f"{_KEYWORDS} keywords": _config(model, None, phrases),
        "keywords, token LM": _config(model, synthetic.lm(vocab), phrases),
        "keywords, word LM": _config(model, synthetic.lm(vocab, "word"), phrases),
    }
    print(table_line(name, ["ms", "words a clip", "fusion"]))
    for batch in (clips[:1], clips):
        times = []
        for label, config in {f"{len(batch)} at once, plain": plain, **fusions}.items():
            request = partial(model.transcribe, batch, config)
            milliseconds, [said] = time_calls([request], seconds=0.01 if tiny else 1.0)
            times.append(milliseconds)
            share = "" if config is plain else f"{1 - times[0] / milliseconds:.1%}"
            cells = [f"{milliseconds:.2f}", f"{np.mean(list(map(len, said))):.0f}", share]
            print(table_line(f"  {label}", cells), flush=True)
    print(f"  {model.describe()}")
    if device != "cpu":
        more = torch.cuda.max_memory_reserved(device) - at_rest
        print(f"  it holds {gigabytes(at_rest)} at rest, and took up to {gigabytes(more)} more")


def _settled_memory(device: str) -> int:
    """What the process holds of the card. Its peak is counted from here."""
    gc.collect()
    if device == "cpu":
        return 0
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    return torch.cuda.memory_reserved(device)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time fusion's share of a request on a GPU.")
    parser.add_argument("--only", action="append", choices=list(MODELS))
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--tiny", action="store_true", help="small models, to try it on a CPU")
    arguments = parser.parse_args()
    if (device := arguments.device) != "cpu":
        if not torch.cuda.is_available():
            raise SystemExit("there is no CUDA device; to try it, pass --device cpu --tiny")
        print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}")
    for name in arguments.only or MODELS:
        _measure(name, device, arguments.tiny)
        graphs_on(resolve_device(device)).cache.clear()


if __name__ == "__main__":
    main()
