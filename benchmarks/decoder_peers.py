"""Runs NeMo, pyctcdecode and flashlight for `benchmarks.decoding`, in the peers' environment.

Reads one JSON request from each line of its input, and answers with the outputs and the CPU time.
Loading an LM and building a decoder are not timed.
"""

import json
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.decoding import Timed, batches, timed
from benchmarks.logits import Clips, cache_folder, load_clips
from benchmarks.transducer_peers import nemo_tdt


def nemo_greedy(manifest: str, lm: str, weight: float, rounds: int) -> Timed:
    from nemo.collections.asr.parts.submodules.ctc_greedy_decoding import GreedyBatchedCTCInfer

    clips = load_clips(manifest)
    blank = len(clips.tokens)
    decoder = GreedyBatchedCTCInfer(
        blank, ngram_lm_model=_as_nemo(lm, blank), ngram_lm_alpha=weight
    )
    outputs, seconds = _run_nemo(decoder, clips, rounds)
    return Timed([[int(label) for label in labels] for labels in outputs], seconds)


def nemo_beam(manifest: str, lm: str, beam: int, weight: float, bonus: float) -> Timed:
    from nemo.collections.asr.parts.submodules.ctc_beam_decoding import BeamBatchedCTCInfer

    clips = load_clips(manifest)
    blank = len(clips.tokens)
    decoder = BeamBatchedCTCInfer(
        blank, beam, ngram_lm_model=_as_nemo(lm, blank), ngram_lm_alpha=weight, beam_beta=bonus
    )
    outputs, seconds = _run_nemo(decoder, clips, 1)
    return Timed([_text(labels, clips) for labels in outputs], seconds)


def pyctcdecode(manifest: str, lm: str, beam: int, weight: float, bonus: float) -> Timed:
    clips = load_clips(manifest)
    decoder = _pyctcdecoder(lm, tuple(clips.tokens))
    decoder.reset_params(alpha=weight, beta=bonus)
    rows = [(row,) for row in clips.log_probs]
    return timed(lambda row: [decoder.decode(row, beam_width=beam)], rows, 1)


def flashlight(manifest: str, lm: str, beam: int, weight: float, bonus: float) -> Timed:
    from flashlight.lib.text.decoder import CriterionType, LexiconDecoder, LexiconDecoderOptions

    clips = load_clips(manifest)
    model, words, trie = _flashlight_lexicon(lm, tuple(clips.tokens))
    options = LexiconDecoderOptions(
        beam_size=beam,
        beam_size_token=8 if beam >= 32 else 4,
        beam_threshold=25.0,
        lm_weight=weight * np.log(10),  # it scores in log10
        word_score=bonus,
        unk_score=-np.inf,
        sil_score=0.0,
        log_add=False,
        criterion_type=CriterionType.CTC,
    )
    silence, unknown = clips.tokens.index("|"), words.get_index("<unk>")
    decoder = LexiconDecoder(options, trie, model, silence, clips.blank, unknown, [], False)

    def decode(row: Any) -> list[str]:
        best = decoder.decode(row.ctypes.data, *row.shape)[0]
        return [" ".join(words.get_entry(word) for word in best.words if word >= 0)]

    return timed(decode, [(np.ascontiguousarray(row),) for row in clips.log_probs], 1)


def _run_nemo(decoder: Any, clips: Clips, rounds: int) -> Timed:
    import torch

    torch.set_num_threads(1)
    inputs = [tuple(map(torch.from_numpy, batch)) for batch in batches(clips, blank_last=True)]

    def decode(log_probs: Any, lengths: Any) -> list[Any]:
        (hypotheses,) = decoder(decoder_output=log_probs, decoder_lengths=lengths)
        return [hypothesis.y_sequence for hypothesis in hypotheses]

    return timed(decode, inputs, rounds)


def _text(tokens: Any, clips: Clips) -> str:
    return "".join(clips.tokens[token] for token in tokens).replace("|", " ")


def _as_nemo(arpa: str, vocab_size: int) -> str:
    """NeMo takes a minute to read a large ARPA file, so keep it in NeMo's own form."""
    from nemo.collections.asr.parts.submodules.ngram_lm import NGramGPULanguageModel

    stat = Path(arpa).stat()
    path = cache_folder() / f"{Path(arpa).stem}-{stat.st_size}-{vocab_size}.nemo"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}.nemo")
        NGramGPULanguageModel.from_file(arpa, vocab_size).save_to(str(partial))
        partial.replace(path)
    return str(path)


@cache
def _pyctcdecoder(lm: str, tokens: tuple[str, ...]) -> Any:
    from pyctcdecode import build_ctcdecoder

    return build_ctcdecoder(list(tokens), lm)


@cache
def _flashlight_lexicon(lm: str, tokens: tuple[str, ...]) -> tuple[Any, Any, Any]:
    from flashlight.lib.text.decoder import SmearingMode, Trie
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary
    from pyctcdecode.language_model import load_unigram_set_from_arpa

    ids = {token: index for index, token in enumerate(tokens)}
    spelled = sorted(word for word in load_unigram_set_from_arpa(lm) if ids.keys() >= set(word))
    words = Dictionary([*spelled, "<unk>"])
    model, trie = KenLM(lm, words), Trie(len(tokens), ids["|"])
    start = model.start(False)
    for index, word in enumerate(spelled):
        trie.insert([ids[letter] for letter in word + "|"], index, model.score(start, index)[1])
    trie.smear(SmearingMode.MAX)
    return model, words, trie


def main() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the peers log to both
    known = nemo_greedy, nemo_beam, nemo_tdt, pyctcdecode, flashlight
    decoders = {each.__name__: each for each in known}
    for line in sys.stdin:
        name, settings = json.loads(line)
        print(json.dumps(decoders[name](**settings)), file=answers, flush=True)


if __name__ == "__main__":
    main()
