"""The frames at which tokens were said, by dynamic time warping over the cross-attention."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from antiphon_kernels.jit import math_kernel

_SMOOTHED_FRAMES = 7


def token_starts(scores: Tensor) -> list[int]:
    """From [heads, tokens, frames], before the softmax. They never go back."""
    weights = scores.softmax(dim=2)
    spread = weights.std(dim=1, correction=0, keepdim=True) + 1e-9
    likeness = ((weights - weights.mean(dim=1, keepdim=True)) / spread).mean(dim=0)
    starts: list[int] = _warp(likeness.cpu().numpy()).tolist()
    return starts


@math_kernel()
def _median_filter(row: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    window = np.empty(_SMOOTHED_FRAMES, np.float32)
    for frame in range(len(row)):
        for count in range(_SMOOTHED_FRAMES):
            value, place = (
                row[min(max(frame + count - _SMOOTHED_FRAMES // 2, 0), len(row) - 1)],
                count,
            )
            while place and window[place - 1] > value:
                window[place], place = window[place - 1], place - 1
            window[place] = value
        out[frame] = window[_SMOOTHED_FRAMES // 2]


@math_kernel()
def _warp(likeness: NDArray[np.float32]) -> NDArray[np.int64]:
    """Where the best path from corner to corner of [tokens, frames] enters each row."""
    tokens, frames = likeness.shape
    best, row = np.full((tokens + 1, frames + 1), -1e30, np.float32), np.empty(frames, np.float32)
    best[0, 0] = 0
    for token in range(tokens):
        _median_filter(likeness[token], row)
        for frame in range(frames):
            before = max(best[token, frame], best[token, frame + 1], best[token + 1, frame])
            best[token + 1, frame + 1] = before + row[frame]
    starts, token, frame = np.zeros(tokens, np.int64), tokens - 1, frames - 1
    while token > 0:
        starts[token] = frame
        both, up, left = best[token, frame], best[token, frame + 1], best[token + 1, frame]
        if frame and both >= max(up, left):
            token, frame = token - 1, frame - 1
        elif frame and left > up:
            frame -= 1
        else:
            token -= 1
    return starts
