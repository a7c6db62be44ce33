"""Paged attention in Triton, for prompts and single tokens alike.

Both caches are [blocks, KV_HEADS, BLOCK, DIM], and qkv is [tokens, HEADS + 2 * KV_HEADS, DIM].
"""

# mypy: disable-error-code="untyped-decorator"

import triton
import triton.language as tl

# A batch's fields lie end to end in one buffer. Their alignment must not cause a recompilation.
_BATCH_FIELDS = ["positions", "tables", "blocks"]


@triton.jit(do_not_specialize_on_alignment=_BATCH_FIELDS)
def rotate_and_store(
    qkv: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    positions: tl.tensor,
    tables: tl.tensor,
    blocks: tl.tensor,
    cos: tl.tensor,  # [tokens, DIM / 2]
    sin: tl.tensor,
    query_scale: tl.tensor,  # [tokens]
    qk_norm: tl.tensor,  # [2, DIM], or None
    eps: float,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,  # DIM, rounded up to a power of two
    BLOCK: tl.constexpr,
) -> None:
    """One program for each token and each query or key head. A key's also stores the value."""
    token, head = tl.program_id(0), tl.program_id(1)
    pair = tl.arange(0, WIDTH // 2)
    real = pair < DIM // 2
    source = qkv + (token * (HEADS + 2 * KV_HEADS) + head) * DIM + pair
    first = tl.load(source, real, other=0.0).to(tl.float32)
    second = tl.load(source + DIM // 2, real, other=0.0).to(tl.float32)
    if qk_norm is not None:
        factor = tl.rsqrt(tl.sum(first * first + second * second) / DIM + eps)
        weight = qk_norm + tl.where(head < HEADS, 0, DIM) + pair
        first *= factor * tl.load(weight, real, other=0.0)
        second *= factor * tl.load(weight + DIM // 2, real, other=0.0)
    c = tl.load(cos + token * (DIM // 2) + pair, real, other=0.0)
    s = tl.load(sin + token * (DIM // 2) + pair, real, other=0.0)
    first, second = first * c - second * s, second * c + first * s

    if head < HEADS:
        scale = tl.load(query_scale + token)
        tl.store(source, first * scale, real)
        tl.store(source + DIM // 2, second * scale, real)
    else:
        position = tl.load(positions + token)
        block = tl.load(blocks + tl.load(tables + token) + position // BLOCK).to(tl.int64)
        place = ((block * KV_HEADS + head - HEADS) * BLOCK + position % BLOCK) * DIM + pair
        tl.store(keys + place, first, real)
        tl.store(keys + place + DIM // 2, second, real)
        value = source + KV_HEADS * DIM
        tl.store(values + place, tl.load(value, real), real)
        tl.store(values + place + DIM // 2, tl.load(value + DIM // 2, real), real)


@triton.jit(
    do_not_specialize=["window", "splits"],
    do_not_specialize_on_alignment=[*_BATCH_FIELDS, "starts"],
)
def attend(
    qkv: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    positions: tl.tensor,
    tables: tl.tensor,
    blocks: tl.tensor,
    starts: tl.tensor,
    out: tl.tensor,  # [tokens, HEADS, splits, DIM]
    log_sums: tl.tensor,  # [tokens, HEADS, splits], or None if there is no merge to come
    window: int,
    splits: int,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """out = softmax(q k^T) v, by a running maximum and sum over KEYS positions at a time.

    A program takes ROWS (token, query head) pairs of one chunk that share a KV head, and one of
    `splits` parts of the positions that they see.
    """
    GROUP: tl.constexpr = HEADS // KV_HEADS
    first_row, chunk = tl.program_id(0) * ROWS, tl.program_id(1)
    kv_head, split = tl.program_id(2) // splits, tl.program_id(2) % splits
    first_token = tl.load(starts + chunk)
    rows_in_chunk = (tl.load(starts + chunk + 1) - first_token) * GROUP
    if first_row >= rows_in_chunk:
        return
    first_position = tl.load(positions + first_token)
    table = blocks + tl.load(tables + first_token)

    row, dim = first_row + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    token, head = first_token + row // GROUP, kv_head * GROUP + row % GROUP
    position = first_position + row // GROUP
    real = (row < rows_in_chunk)[:, None] & (dim < DIM)[None, :]
    query = qkv + ((token * (HEADS + 2 * KV_HEADS) + head) * DIM)[:, None] + dim[None, :]
    q = tl.load(query, real, other=0.0)

    start = tl.maximum(first_position + first_row // GROUP + 1 - window, 0)
    stop = first_position + tl.cdiv(tl.minimum(first_row + ROWS, rows_in_chunk), GROUP)
    part = tl.cdiv(stop - start, splits * KEYS) * KEYS
    start += split * part
    stop = tl.minimum(stop, start + part)

    best = tl.full([ROWS], -1e30, tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    mixed = tl.zeros([ROWS, WIDTH], tl.float32)
    for offset in range(start, stop, KEYS):
        seen = offset + tl.arange(0, KEYS)
        block = tl.load(table + seen // BLOCK, seen < stop, other=0).to(tl.int64)
        place = (((block * KV_HEADS + kv_head) * BLOCK + seen % BLOCK) * DIM)[:, None] + dim[
            None, :
        ]
        stored = (seen < stop)[:, None] & (dim < DIM)[None, :]
        k = tl.load(keys + place, stored, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee")
        age = position[:, None] - seen[None, :]
        visible = (age >= 0) & (age < window) & (seen < stop)[None, :]
        scores = tl.where(visible, scores, float("-inf"))
        new_best = tl.maximum(best, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_best[:, None]), tl.exp(best - new_best)
        v = tl.load(values + place, stored, other=0.0)
        mixed = tl.dot(weights.to(v.dtype), v, mixed * fade[:, None], input_precision="ieee")
        best, total = new_best, total * fade + tl.sum(weights, 1)

    total = tl.maximum(total, 1e-30)  # a split may hold no position
    slot = (token * HEADS + head) * splits + split
    tl.store(out + slot[:, None] * DIM + dim[None, :], mixed / total[:, None], real)
    if log_sums is not None:
        tl.store(log_sums + slot, best + tl.log(total), row < rows_in_chunk)


@triton.jit(do_not_specialize=["splits"])
def merge(
    parts: tl.tensor,
    log_sums: tl.tensor,
    out: tl.tensor,  # [tokens, HEADS, DIM]
    splits: int,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    MAX_SPLITS: tl.constexpr,
) -> None:
    """Weigh each split's result by its share of the softmax. One program a token and head."""
    split, dim = tl.arange(0, MAX_SPLITS), tl.arange(0, WIDTH)
    slot = tl.program_id(0) * splits + split
    log_sum = tl.load(log_sums + slot, split < splits, other=float("-inf"))
    share = tl.exp(log_sum - tl.max(log_sum))
    real = (split < splits)[:, None] & (dim < DIM)[None, :]
    part = tl.load(parts + slot[:, None] * DIM + dim[None, :], real, other=0.0)
    merged = tl.sum(part * share[:, None], 0) / tl.sum(share)
    tl.store(out + tl.program_id(0) * DIM + dim, merged, dim < DIM)
