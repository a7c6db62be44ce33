"""`NGramLM.advance` as one Triton launch."""

from typing import TYPE_CHECKING

import torch
import triton
import triton.language as tl

from antiphon_kernels.gpu.triton_tools import jit
from antiphon_kernels.lm.triton_lookup import DeviceLm, device_lm, look_up

if TYPE_CHECKING:
    from antiphon_kernels.lm import NGramLM

_LANES = 128


def advance(lm: "NGramLM", states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Every label's score and next state: [batch] to two [batch, labels]."""
    width = int(lm.automaton.states["arc_count"][0])
    scores = torch.empty(len(states), width, dtype=torch.float32, device=states.device)
    next_states = torch.empty_like(scores, dtype=torch.int64)
    if len(states):
        with torch.cuda.device_of(states):  # Triton launches on the current device
            advance_kernel[len(states), triton.cdiv(width, _LANES)](
                device_lm(lm, states.device),
                states.long().contiguous(),
                scores,
                next_states,
                width,
                _LANES,
            )
    return scores, next_states


@jit
def advance_kernel(
    lm: DeviceLm,
    states: tl.tensor,  # [batch]
    scores: tl.tensor,  # [batch, width], written
    next_states: tl.tensor,  # [batch, width], written
    width: tl.tensor,
    lanes: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    labels = tl.program_id(1) * lanes + tl.arange(0, lanes)
    inside = labels < width
    state = tl.load(states + row).to(tl.int32) + tl.zeros_like(labels)
    score, next_state = look_up(lm, state, labels, inside, 2)
    tl.store(scores + row * width + labels, score, mask=inside)
    tl.store(next_states + row * width + labels, next_state, mask=inside)
