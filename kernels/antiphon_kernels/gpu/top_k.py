"""Keeping the best of two blocks of scores, in order.

A key is a score in its high half and an order of precedence in its low half, so that comparing
integers settles ties as the reference does.
"""

import triton.language as tl

from antiphon_kernels.gpu.triton_tools import jit

_LOW_BITS = tl.constexpr(0x7FFFFFFF)
LEAST_KEY = tl.constexpr(-(1 << 63))  # below that of any score


@jit
def key_of(scores: tl.tensor, precedence: tl.tensor) -> tl.tensor:
    """Among equal scores, the lower precedence gets the greater key."""
    bits = _flip_negatives(scores.to(tl.int32, bitcast=True))
    return (bits.to(tl.int64) << 32) | (precedence ^ _LOW_BITS).to(tl.int64)


@jit
def score_of(keys: tl.tensor) -> tl.tensor:
    return _flip_negatives((keys >> 32).to(tl.int32)).to(tl.float32, bitcast=True)


@jit
def precedence_of(keys: tl.tensor) -> tl.tensor:
    return keys.to(tl.int32) ^ _LOW_BITS


@jit
def _flip_negatives(bits: tl.tensor) -> tl.tensor:
    """Make the bits of floats sort as integers, or undo that."""
    return bits ^ ((bits >> 31) & _LOW_BITS)


@jit
def count_greater(keys: tl.tensor, others: tl.tensor) -> tl.tensor:
    """For each key, how many of `others` are greater."""
    return tl.sum((others[:, None] > keys[None, :]).to(tl.int32), axis=0)


@jit
def find_first(values: tl.tensor, among: tl.tensor) -> tl.tensor:
    """For each value, the first slot of `among` that holds it, or the number of slots."""
    size: tl.constexpr = values.shape[0]
    slots = tl.arange(0, size)
    return tl.min(tl.where(among[:, None] == values[None, :], slots[:, None], size), axis=0)


@jit
def best_of_both(kept: tl.tensor, offered: tl.tensor) -> tl.tensor:
    """Where the greater half of these distinct keys is, best first. `offered` follows `kept`."""
    size: tl.constexpr = kept.shape[0]
    slots = tl.arange(0, size)
    kept_places = count_greater(kept, kept) + count_greater(kept, offered)
    offered_places = count_greater(offered, kept) + count_greater(offered, offered)
    sources = tl.where(kept_places[:, None] == slots[None, :], slots[:, None], 0)
    sources += tl.where(offered_places[:, None] == slots[None, :], slots[:, None] + size, 0)
    return tl.sum(sources, axis=0)


@jit
def from_either(kept: tl.tensor, offered: tl.tensor, source: tl.tensor) -> tl.tensor:
    """The values that go with the keys which `best_of_both` chose."""
    slot = source & (kept.shape[0] - 1)
    return tl.where(source == slot, tl.gather(kept, slot, 0), tl.gather(offered, slot, 0))


@jit
def best_keys(keys: tl.tensor, size: tl.constexpr) -> tl.tensor:
    """The `size` greatest of many distinct keys, best first."""
    slots, best = tl.arange(0, size), tl.full([size], LEAST_KEY, tl.int64)
    for slot in range(size):
        greatest = tl.max(keys)
        best = tl.where(slots == slot, greatest, best)
        keys = tl.where(keys == greatest, LEAST_KEY, keys)
    return best
