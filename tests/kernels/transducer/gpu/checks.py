"""Checks of the Triton kernels that run in the interpreter, and at larger sizes on a GPU."""

from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from antiphon_kernels import TransducerDecoder
from antiphon_kernels.errors import DecodeError
from antiphon_kernels.transducer.backend import SearchOptions
from antiphon_kernels.transducer.cpu import CpuBackend
from antiphon_kernels.transducer.gpu.backend import GpuBackend, choose_path, open_path
from antiphon_kernels.transducer.reference import ReferenceBackend
from tests.kernels.transducer.cases import RNNT, TDT, random_case

GREEDY = SearchOptions(1, 1, 1, 1, 0.0, 0.0)
BEAM = SearchOptions(4, 2, 3, 2, 2.0, 1.5)
_GPU = "antiphon_kernels.transducer.gpu"


def assert_same_paths(found, expected, tolerance=2e-4):
    assert [len(paths) for paths in found] == [len(paths) for paths in expected]
    for row, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        for path, other in zip(ours, theirs, strict=True):
            timed = ["token", "start", "end"]
            assert path.emissions[timed].tolist() == other.emissions[timed].tolist(), f"row {row}"
            log_probs = path.emissions["log_prob"], other.emissions["log_prob"]
            np.testing.assert_allclose(*log_probs, atol=tolerance)
            assert path.score == pytest.approx(other.score, abs=tolerance, rel=tolerance)


def decode(device, path, case, search):
    frames = torch.as_tensor(case.frames).to(device)
    return open_path(path, case.models, case.network).decode(frames, *case[3:], search)


def case_agrees(device, path, case, search):
    expected = ReferenceBackend(case.models, case.network).decode(*case[2:], search)
    assert_same_paths(decode(device, path, case, search), expected)
    return expected


def back_ends_agree(device, path, search, *arguments):
    """The arguments are those of `random_case`."""
    case = random_case(*arguments)
    expected = case_agrees(device, path, case, search)
    on_cpu = CpuBackend(case.models, case.network).decode(*case[2:], search)
    assert_same_paths(on_cpu, expected, tolerance=5e-3)


def small_blocks_change_nothing(device, search, *arguments):
    """A tiny vocabulary then takes as many rounds of each loop as a real one. Not on a GPU."""
    import triton.language as tl

    sizes = {
        "kernels.joint.CHUNK": tl.constexpr(8),
        "kernels.candidates.CHUNK": tl.constexpr(8),
        "kernels.candidates.LANES": tl.constexpr(8),
        "search.PAIRS": 1024,
        "search.WINDOW": 2,
    }
    with ExitStack() as patches:
        for name, size in sizes.items():
            patches.enter_context(mock.patch(f"{_GPU}.{name}", size))
        case_agrees(device, "triton", random_case(*arguments), search)


def buffers_carry_nothing_over(device, path, search, lengths):
    """A second batch has fewer and shorter rows, other settings, and half precision."""
    case = random_case(2, "token", TDT, lengths, 5)
    case_agrees(device, path, case, search)
    second = case._replace(
        frames=torch.tensor(case.frames[1:]).bfloat16(),
        lengths=case.lengths[1:] // 2,
        rows=case.rows[:-1],
    )
    if search.beam_size > 1:
        search = search._replace(beam_size=search.beam_size - 1, n_best=1)
    with mock.patch(f"{_GPU}.triton_backend.DeviceSearch", side_effect=AssertionError):
        case_agrees(device, path, second, search)


def ties_fall_as_in_the_reference(device, path):
    """Three tokens and all durations are alike, and the beam has room for only some of them."""
    case = random_case(0, None, (1, 2, 3), [1])
    head = case.network.head
    head.weight[:], head.bias[:] = 0.0, -5.0
    head.bias[[case.models.vocab.tokens.index(letter) for letter in "abc"]] = 1.0
    case = case._replace(rows=[replace(case.rows[0], keywords=None, word_bonus=0.0)])
    for search in (GREEDY, SearchOptions(3, 3, 2, 2, 1.0, 1.5)):
        case_agrees(device, path, case, search)


def unusable_frames_are_named(device, path, search):
    case = random_case(1, None, TDT, [0, 2])
    for value in (np.nan, -np.inf):
        frames = case.frames.copy()
        frames[1, 1, 3] = value
        with pytest.raises(DecodeError, match="NaN or infinity in row 1, frame 1"):
            decode(device, path, case._replace(frames=frames), search)
    case_agrees(device, path, case, search)


def a_search_ends_though_the_joint_overflows(device, path, search):
    case = random_case(0, None, RNNT, [1])
    [[found, *_]] = decode(device, path, case._replace(frames=np.sign(case.frames) * 3e38), search)
    assert len(found.emissions) <= case.network.max_symbols
    assert np.isfinite(found.score)


def the_decoder_gives_the_references_words(device, lengths):
    """Rows with and without keywords get different searches, and pass through the other's."""
    models, network, frames, lengths, rows = random_case(0, None, TDT, lengths, 10)
    keywords = [row.keywords for row in rows]
    found, expected = (
        TransducerDecoder(models.vocab, network, backend=backend).decode(
            torch.tensor(frames, device=device), lengths, keywords=keywords
        )
        for backend in ("triton", "reference")
    )
    assert any(result.words for result in expected)
    for ours, theirs in zip(found, expected, strict=True):
        for word, other in zip(ours.words, theirs.words, strict=True):
            assert word.confidence == pytest.approx(other.confidence, abs=1e-4)
            assert replace(word, confidence=other.confidence) == other


def the_first_path_passes_its_check(device, unit, durations):
    case = random_case(0, unit, durations, [1], 10)
    device = torch.device(device)
    assert choose_path(case.models, case.network, device) == ("triton+while", ())
    gpu = GpuBackend(case.models, case.network)
    assert gpu.backend_for(device, BEAM).name.startswith("triton")
    assert gpu.backend_for(device, BEAM._replace(beam_size=65)).name == "cpu"
