"""Finding the hypotheses of a beam that add nothing to a better one."""

import triton.language as tl

from antiphon_kernels.fusion.gpu.scoring import FACTOR, DeviceFusionState
from antiphon_kernels.gpu.top_k import count_greater, find_first, key_of
from antiphon_kernels.gpu.triton_tools import jit


@jit
def is_recombined(context: tl.tensor, state: DeviceFusionState, keep_texts: tl.tensor) -> tl.tensor:
    """Whether an earlier slot will score alike from now on. `context` is the model's, hashed."""
    future = (context * FACTOR + state.lm_state) * FACTOR + state.node
    future = (future * FACTOR + state.keyword_state) * FACTOR
    future += tl.where(keep_texts != 0, state.text, 0)
    return find_first(future, future) < tl.arange(0, future.shape[0])


@jit
def rank_texts(scores: tl.tensor, texts: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each slot's place by score, and whether it repeats a better one's words and so comes last."""
    slots = tl.arange(0, scores.shape[0])
    keys = key_of(scores, slots)
    outdone = (texts[:, None] == texts[None, :]) & (keys[:, None] > keys[None, :])
    repeats = tl.max(outdone.to(tl.int32), axis=0) != 0
    keys = key_of(tl.where(repeats, -float("inf"), scores), slots)
    return count_greater(keys, keys), repeats
