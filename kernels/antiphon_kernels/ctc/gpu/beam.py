"""The host's side of the beam kernel: its buffers, its launches, and the history between them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from numpy.typing import NDArray

from antiphon_kernels.ctc.backend import SearchOptions
from antiphon_kernels.ctc.gpu.kernels.beam import BeamInputs, BeamOutputs, beam_kernel
from antiphon_kernels.ctc.gpu.kernels.beam_state import BeamSlots, PrefixHashes, PrefixScores
from antiphon_kernels.ctc.gpu.kernels.candidates import Candidates, candidates_kernel
from antiphon_kernels.ctc.gpu.rows import check_usable, device_rows, row_fields
from antiphon_kernels.decoding.gpu.backpointers import Backpointers, Emission
from antiphon_kernels.decoding.inputs import Lengths
from antiphon_kernels.decoding.paths import EMISSION, DecodedPath
from antiphon_kernels.fusion.gpu.scoring import DeviceFusionState
from antiphon_kernels.fusion.gpu.tables import device_tables, tensors_of
from antiphon_kernels.fusion.models import FusionModels
from antiphon_kernels.gpu.graphs import DeviceGraphs
from antiphon_kernels.gpu.program import BufferSpec, GraphProgram, LogProbSource, Tensors

_WORDS = EMISSION.itemsize // 4
_WARPS = {16: 1, 32: 4, 64: 4}  # by slots; they share the comparisons of all slots with all
_SETTINGS = ("first_frame", "beam_size", "keep_texts")
_END_FIELDS = ("text", "count", "link")
_BEAM_DTYPES = {
    **dict.fromkeys([*DeviceFusionState._fields, *Emission._fields, "link", "glued"], torch.int32),
    **dict.fromkeys([*PrefixHashes._fields, "text"], torch.int64),
    **dict.fromkeys([*PrefixScores._fields, "gain", "peak"], torch.float32),
}


class BeamShape(NamedTuple):
    """What a beam's buffers depend on, besides the batch and its length."""

    slots: int
    max_tokens: int
    places: int  # how many of the best hypotheses have their tokens written out


def beam_program(
    graphs: DeviceGraphs,
    models: FusionModels,
    source: LogProbSource,
    shape: BeamShape,
    captured: bool,
) -> GraphProgram:
    tables = device_tables(models, graphs.device)
    batch, frames, vocab = source.batch, source.frames, models.vocab
    slots, max_tokens, places = shape
    lanes = max(32, triton.next_power_of_2(len(vocab)))
    chunk = max(1, min(32, 4096 // lanes))

    def scratch(*size: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
        return torch.empty(batch, *size, dtype=dtype, device=graphs.device)

    def work(inputs: Tensors, outputs: Tensors) -> None:
        log_probs, rows = source.log_probs(inputs), device_rows(inputs)
        candidates = Candidates(
            scratch(frames),
            scratch(max_tokens, frames),
            scratch(max_tokens, frames, dtype=torch.float32),
        )
        candidates_kernel[batch, triton.cdiv(frames, chunk)](
            log_probs, rows, candidates, frames, max_tokens, len(vocab), vocab.blank, lanes, chunk
        )
        beam_kernel[(batch,)](
            log_probs,
            tables,
            rows,
            candidates,
            Backpointers(scratch(frames, slots, _WORDS), scratch(frames, slots)),
            BeamInputs(_beam_in(inputs), *(inputs[name] for name in _SETTINGS)),
            BeamOutputs(_beam_in(outputs), *(outputs[name] for name in BeamOutputs._fields[1:])),
            frames,
            max_tokens,
            places,
            len(vocab),
            vocab.blank,
            slots,
            num_warps=_WARPS[slots],
        )

    beam = {name: BufferSpec(dtype, (batch, slots)) for name, dtype in _BEAM_DTYPES.items()}
    settings = dict.fromkeys(_SETTINGS, BufferSpec(torch.int32, (1,)))
    results = {
        "shift": BufferSpec(torch.float64, (batch,)),
        "final_score": BufferSpec(torch.float32, (batch, slots)),
        "place": BufferSpec(torch.int32, (batch, slots)),
        "emissions": BufferSpec(torch.int32, (batch, places, frames + 1, _WORDS)),
        "count": BufferSpec(torch.int32, (batch, slots)),
        "unusable": BufferSpec(torch.int32, (batch,)),
    }
    inputs = {**source.fields(), **row_fields(batch), **beam, **settings}
    return GraphProgram(
        graphs, inputs, beam | results, work, captured=captured, holds=tensors_of(tables)
    )


def _beam_in(tensors: Tensors) -> BeamSlots:
    return BeamSlots(
        PrefixScores(*(tensors[name] for name in PrefixScores._fields)),
        PrefixHashes(*(tensors[name] for name in PrefixHashes._fields)),
        DeviceFusionState(*(tensors[name] for name in DeviceFusionState._fields)),
        Emission(*(tensors[name] for name in Emission._fields)),
        tensors["link"],
        tensors["glued"],
    )


class _EarlierPieces(NamedTuple):
    """The emissions that earlier pieces completed. Hypotheses share them, and drop them."""

    earlier: "_EarlierPieces | None"
    emissions: NDArray[np.int32]  # [tokens, 4]


class BeamProgress:
    """A batch's search from piece to piece. All but the last piece need a place for each slot."""

    def __init__(self, models: FusionModels, search: SearchOptions, batch: int) -> None:
        self._search = search
        self._lm_start = models.lm.start if models.lm else 0
        self._frames = 0
        self._beam: dict[str, NDArray[Any]] = {}
        self._shifts = np.zeros(batch)
        self._histories: list[dict[int, _EarlierPieces]] = [{} for _ in range(batch)]

    def pause(self, program: GraphProgram, lengths: Lengths) -> None:
        """Search a piece, whose rows have been loaded, and keep the beam for the next."""
        outputs = self._run(program, lengths)
        self._beam = {name: outputs[name].copy() for name in _BEAM_DTYPES}
        for row, before in enumerate(self._histories):
            filled = np.flatnonzero(outputs["final_score"][row] > -np.inf).tolist()
            self._histories[row] = {
                slot: _EarlierPieces(
                    before.get(outputs["link"][row, slot]), _trail(outputs, row, slot)[:-1].copy()
                )
                for slot in filled
            }

    def finish(self, program: GraphProgram, lengths: Lengths) -> list[list[DecodedPath]]:
        """Search the last piece, and return each row's best paths."""
        outputs = self._run(program, lengths)
        # Whole arrays become lists at once: reading numpy item by item would cost as much as the
        # search.
        rows = np.arange(len(lengths))[:, None]
        best = rows, outputs["place"][: len(lengths)].argsort()[:, : self._search.n_best]
        scores = self._shifts[:, None] + outputs["final_score"][best]
        ends = np.rec.fromarrays([scores, *(outputs[name][best] for name in _END_FIELDS)]).tolist()
        longest = outputs["count"][best].max()
        trails = outputs["emissions"][: len(lengths), : self._search.n_best, longest - 1 :: -1]
        trails = np.ascontiguousarray(trails).view(EMISSION)[..., 0]
        return [_paths(*each) for each in zip(ends, trails, self._histories, strict=True)]

    def _run(self, program: GraphProgram, lengths: Lengths) -> Mapping[str, NDArray[Any]]:
        host = program.inputs.host
        host["first_frame"][0] = self._frames
        host["beam_size"][0] = self._search.beam_size
        host["keep_texts"][0] = self._search.n_best > 1
        for name in _BEAM_DTYPES:
            host[name][...] = self._beam.get(name, 0)
        if not self._beam:  # the empty prefix, alone
            host["total"][:, 1:] = host["blank"][:, 1:] = host["repeat"][...] = -np.inf
            host["token"][...] = host["end"][...] = -1
            host["lm_state"][...] = self._lm_start
            host["keyword_state"][...] = host["keyword_start"][:, None]
        outputs = program.run()
        check_usable(outputs["unusable"], lengths, self._frames)
        self._frames += int(lengths.max())
        self._shifts += outputs["shift"][: len(lengths)]
        return outputs


def _paths(
    ends: Sequence[tuple[float, int, int, int]],  # each place's score, then _END_FIELDS
    trails: NDArray[np.void],  # [places, longest] of EMISSION, aligned at their ends
    histories: Mapping[int, _EarlierPieces],
) -> list[DecodedPath]:
    """One row's paths, without empty slots and repeated words."""
    paths: dict[int, DecodedPath] = {}
    for place, (score, text, count, link) in enumerate(ends):
        if paths and (score == -np.inf or text in paths):
            continue
        pieces, history = [trails[place, -count:]], histories.get(link)
        while history is not None:
            pieces.append(history.emissions.view(EMISSION)[:, 0])
            history = history.earlier
        emissions = np.concatenate(pieces[::-1]) if pieces[1:] else pieces[0]
        paths[text] = DecodedPath(emissions[1:], score)  # the first is the empty prefix's
    return list(paths.values())


def _trail(outputs: Mapping[str, NDArray[Any]], row: int, slot: int) -> NDArray[np.int32]:
    """A slot's emissions in this piece, in order, from the one that was open when it began."""
    trail: NDArray[np.int32] = outputs["emissions"][row, outputs["place"][row, slot]]
    return trail[: outputs["count"][row, slot]][::-1]
