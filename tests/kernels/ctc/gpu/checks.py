"""Checks of the Triton kernels that run in the interpreter, and at larger sizes on a GPU."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from antiphon_kernels import CtcDecoder, NGramLM, Vocabulary
from antiphon_kernels.ctc.backend import SearchOptions
from antiphon_kernels.ctc.cpu import CpuBackend
from antiphon_kernels.ctc.gpu.backend import open_path
from antiphon_kernels.ctc.reference import ReferenceBackend
from antiphon_kernels.errors import DecodeError
from tests.kernels.ctc.gpu.cases import random_case

GREEDY = SearchOptions(1, 1, 1)


def load_oracle(folder):
    for reads_files in ("xopen", "charset_normalizer", "platformdirs"):
        pytest.importorskip(reads_files)
    vocab = Vocabulary([f"t{index}" for index in range(64)], blank=64)
    return vocab, NGramLM.load(folder / "tokens.arpa", vocab), np.load(folder / "greedy.npz")


def assert_same_paths(found, expected):
    assert [len(paths) for paths in found] == [len(paths) for paths in expected]
    for row, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        for path, reference in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(path.emissions, reference.emissions, f"row {row}")
            np.testing.assert_allclose(path.score, reference.score, 1e-5, 1e-4, f"row {row}")


def greedy_gives_nemos_labels(device, oracle, rows=slice(None)):
    vocab, lm, data = load_oracle(oracle)
    decoder = CtcDecoder(
        vocab, lm, lm_weight=float(data["alpha"]), word_bonus=0, beam_size=1, backend="triton"
    )
    lengths = data["lengths"][rows]
    results = decoder.decode(torch.tensor(data["log_probs"][rows], device=device), lengths)
    for result, labels, length in zip(results, data["frame_labels"][rows], lengths, strict=True):
        np.testing.assert_array_equal(result.frame_labels, labels[:length])
    np.testing.assert_allclose([each.score for each in results], data["scores"][rows], rtol=1e-5)


def advance_gives_nemos_scores(device, oracle):
    from antiphon_kernels.lm.gpu.triton_lookup import advance

    _, lm, data = load_oracle(oracle)
    walk = torch.tensor(data["walk"], device=device)
    states = torch.full((len(walk),), lm.start, device=device)
    for step in range(walk.shape[1]):
        scores, next_states = advance(lm.compiled, states)
        np.testing.assert_allclose(scores[:, :64].cpu(), data["walk_scores"][:, step], atol=1e-5)
        states = next_states.gather(1, walk[:, step, None])[:, 0]
    np.testing.assert_allclose(lm.final(states).cpu(), data["walk_final"], atol=1e-5)


def advance_agrees(device, seed, unit, pieces, batch):
    from antiphon_kernels.lm.gpu.triton_lookup import advance

    lm = random_case(seed, unit, [1], pieces=pieces).models.lm
    states = np.random.default_rng(seed).integers(len(lm.automaton.states), size=batch)
    found = advance(lm.compiled, torch.tensor(states, device=device))
    for ours, expected in zip(found, lm.advance(states), strict=True):
        np.testing.assert_array_equal(ours.cpu(), expected)


def path_agrees(device, path, search, seed, unit, lengths, *, against="reference", **options):
    models, log_probs, lengths, rows = random_case(seed, unit, lengths, **options)
    other = {"reference": ReferenceBackend, "cpu": CpuBackend}[against](models)
    found = open_path(path, models).decode(log_probs.to(device), lengths, rows, search)
    assert_same_paths(found, other.decode(log_probs, lengths, rows, search))


def pieces_change_nothing(device, path, search, seed, unit, lengths, piece_frames):
    with mock.patch("antiphon_kernels.ctc.gpu.triton_backend.PIECE_FRAMES", piece_frames):
        path_agrees(device, path, search, seed, unit, lengths)


def ties_fall_as_in_the_reference(device, path):
    """Three tokens are alike in every frame, and the beam has room for only some of them."""
    models, log_probs, lengths, rows = random_case(0, None, [3])
    tied = [models.vocab.tokens.index(letter) for letter in "abc"]
    log_probs[:] = -9.0
    log_probs[:, :, tied] = -1.0
    rows = [replace(rows[0], keywords=None, word_bonus=0.0)]
    for search in (GREEDY, SearchOptions(4, 4, 2), SearchOptions(5, 5, 3)):
        found = open_path(path, models).decode(log_probs.to(device), lengths, rows, search)
        assert_same_paths(found, ReferenceBackend(models).decode(log_probs, lengths, rows, search))


def unusable_frames_are_named(device, path, search):
    models, log_probs, lengths, rows = random_case(1, "token", [2, 4])
    backend = open_path(path, models)
    for tokens, value in ((2, torch.nan), (0, torch.inf), (slice(None), -torch.inf)):
        broken = log_probs.clone()
        broken[1, 2, tokens] = value
        with pytest.raises(DecodeError, match="row 1, frame 2"):
            backend.decode(broken.to(device), lengths, rows, search)
    found = backend.decode(log_probs.to(device), lengths, rows, search)
    assert_same_paths(found, ReferenceBackend(models).decode(log_probs, lengths, rows, search))
