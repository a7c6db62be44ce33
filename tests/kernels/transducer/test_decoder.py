import dataclasses
import subprocess
import sys

import numpy as np
import pytest

from antiphon_kernels import DecodeError, TransducerDecoder, TransducerNetwork, Vocabulary
from antiphon_kernels.transducer import cpu
from benchmarks.logits import pad
from tests.kernels.transducer.cases import RNNT, TDT, random_case
from tests.kernels.transducer.speaking import (
    CASED,
    decode,
    decoder_for,
    echoing_network,
    say,
    transformers_tokens,
)
from tests.service.speech.tiny import CASED_PIECES, tiny_transducer


def babble(seed, sounds):
    """Short chords, whose spectra differ as those of speech do."""
    rng, times = np.random.default_rng(seed), np.arange(1600) / 16_000
    pitches, volumes = rng.uniform(100, 7000, (sounds, 12, 1)), rng.uniform(0, 0.1, (sounds, 1))
    return (volumes * np.sin(2 * np.pi * pitches * times).sum(axis=1)).astype(np.float32).ravel()


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("kind", ["TDT", "RNNT"])
def test_greedy_search_gives_the_tokens_of_transformers(kind, backend):
    model, extractor = tiny_transducer(kind)
    clips = [babble(seed, sounds) for seed, sounds in enumerate((30, 6, 18))]
    expected, frames = zip(*(transformers_tokens(model, extractor, c) for c in clips), strict=True)
    vocab, network = Vocabulary(CASED_PIECES, -1), TransducerNetwork.from_model(model)
    decoder = TransducerDecoder(vocab, network, backend=backend)
    assert tuple(result.tokens for result in decoder.decode(*pad(frames))) == expected
    assert len(set(expected[0])) > 3
    assert (decoder.host_backend, decoder.notes) == (backend, ())


@pytest.mark.parametrize("beam_size", [1, 8])
def test_words_have_times_and_confidences(beam_size):
    result = decode("__H(i:2)____. (y/j)ou(_:4)", doubt=np.log(3), beam_size=beam_size)
    assert [(word.text, word.start, word.end) for word in result.words] == [
        ("Hi.", 2, 5),  # the stop, written later, takes no time
        ("you", 10, 13),
    ]
    assert [word.confidence for word in result.words] == pytest.approx([1, 0.75], abs=1e-3)


def test_an_n_best_list_has_different_words_in_the_order_of_their_scores():
    result = decode("(c/C)(a/u/o)t(./,)", doubt=2.0, n_best=3)
    assert [each.text for each in result.alternatives] == ["cat.", "cut.", "cot."]
    scores = [each.score for each in result.alternatives]
    assert np.diff(scores) == pytest.approx([-2, -2], abs=1e-3)


def test_a_model_that_never_moves_on_is_moved_after_its_most_symbols():
    assert decode("(a:0)(_:0)b").text == "aaab"


@pytest.mark.parametrize("durations", [TDT, RNNT], ids=["tdt", "rnnt"])
@pytest.mark.parametrize("beam_size", [1, 6])
def test_a_stream_gives_what_decode_does_however_it_is_cut(beam_size, durations):
    case = random_case(1, "token", durations, [120], pieces=10)
    decoder = TransducerDecoder(
        case.models.vocab, case.network, case.models.lm, beam_size=beam_size
    )
    [whole] = decoder.decode(case.frames, keywords=["ab", "c a"])
    stream, words = decoder.stream(keywords=["ab", "c a"], forget=True), []
    for piece in np.split(case.frames[0], [1, 2, 2, 30, 31, 90]):
        stream.peek(case.frames[0, :9])
        words += stream.feed(piece)
    assert len(words) > 3
    assert (*words, *stream.finish().words) == whole.words


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (say("abc")[None, :, 1:], "after the encoder's projector"),
        (say("abc"), "batch, frames"),
        (np.where(np.arange(3)[:, None] == 1, np.nan, say("abc"))[None], "row 0, frame 1"),
    ],
)
def test_bad_encoder_output_is_refused(frames, message):
    with pytest.raises(DecodeError, match=message):
        decoder_for().decode(frames)


def test_a_vocabulary_that_does_not_fit_the_network_is_refused():
    with pytest.raises(DecodeError, match="does not fit a network"):
        TransducerDecoder(Vocabulary("_|ab"), echoing_network(CASED))


def test_kernels_that_disagree_with_the_reference_are_passed_over(monkeypatch):
    pack_network = cpu.pack_network

    def damaged(network):
        packed = pack_network(network)
        return packed._replace(head=np.roll(packed.head, 1, axis=0))

    monkeypatch.setattr(cpu, "pack_network", damaged)
    decoder = TransducerDecoder(CASED, dataclasses.replace(echoing_network(CASED)))
    assert decoder.decode(say("Hi")[None])[0].text == "Hi"
    assert decoder.host_backend == "reference"
    assert "cpu was passed over" in decoder.notes[0]


def test_a_new_process_decodes_from_the_cache_and_without_torch():
    decoder_for().warm_up()
    script = (
        "import sys; from tests.kernels.transducer.speaking import decode;"
        "from antiphon_kernels.transducer.cpu.kernel import search_rows as kernel;"
        "assert decode('Hi', ['Hi']).text == 'Hi' and kernel.stats.cache_hits;"
        "assert 'torch' not in sys.modules and not kernel.stats.cache_misses"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
