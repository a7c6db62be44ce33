"""The successors of one hypothesis: rules 2 to 4 of `reference/search.py`."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.decoding.simd import LANES, at_least, pop
from antiphon_kernels.fusion.cpu import scoring
from antiphon_kernels.fusion.cpu.scoring import FusionTables
from antiphon_kernels.fusion.spelling import HASH_FACTOR
from antiphon_kernels.jit import Record, helper, wide
from antiphon_kernels.transducer.backend import TAIL_SHIFT, WORD_START_SHARE
from antiphon_kernels.transducer.cpu.network import NO_SLOT, Labels, exact_logit, normalize
from antiphon_kernels.transducer.cpu.state import Scratch
from antiphon_kernels.transducer.cpu.weights import PackedNetwork


class Models(NamedTuple):
    network: PackedNetwork
    fusion: FusionTables
    special: NDArray[np.bool_]  # [labels]: whether it spells nothing
    opens_word: NDArray[np.bool_]  # [labels]


class Floors(NamedTuple):
    """The logit that a token must reach."""

    within_word: float
    word_start: float


@helper
def margin(row: Record, score: float, pending: float) -> float:
    return float(min(row.best - score, row.best_settled - (score - pending)))


@helper
def note_score(row: Record, score: float, pending: float) -> None:
    row.best, row.best_settled = max(row.best, score), max(row.best_settled, score - pending)


@helper
def within_beam(row: Record, score: float, pending: float) -> bool:
    return bool(
        row.best_settled - (score - pending) <= row.beam_threshold
        or (pending > 0 and row.best - score <= row.boost_threshold)
    )


@helper
def add_successor(
    row: Record, successors: NDArray[np.void], origin: Record, score: float, pending: float
) -> bool:
    """Append a copy of `origin` with this score, unless rule 5 is already sure to drop it."""
    note_score(row, score, pending)
    if not within_beam(row, score, pending):
        return False
    successors[row.successors] = origin
    added: Record = successors[row.successors]
    added.score, added.own_score, added.pending = score, score, pending
    row.successors += 1
    return True


@helper
def _make_room(ranked: NDArray[np.void], count: int, place: int) -> int:
    """Move the records from `place` on down by one, and return how many there then are."""
    count = min(count + 1, len(ranked))
    for index in range(count - 1, place, -1):
        ranked[index] = ranked[index - 1]
    return count


@helper
def _best_durations(
    network: PackedNetwork, row: Record, joined: NDArray[np.float32], kept: NDArray[np.void]
) -> int:
    kept[0].frames, kept[0].log_prob, count = 0, 0.0, 0
    for index in range(len(network.durations)):
        logit, place = exact_logit(network, joined, len(network.token_gates) + index), count
        while place and logit > kept[place - 1].log_prob:
            place -= 1
        if place < len(kept):
            count = _make_room(kept, count, place)
            kept[place].frames, kept[place].log_prob = network.durations[index], logit
    count, top, total = max(count, 1), kept[0].log_prob, 0.0
    while count > 1 and kept[count - 1].log_prob < top - row.duration_threshold:
        count -= 1
    for index in range(count):
        total += math.exp(kept[index].log_prob - top)
    for index in range(count):
        kept[index].log_prob -= top + math.log(total)
    return count


@helper
def _floor_of(models: Models, floors: Floors, token: int) -> float:
    if models.special[token]:
        return math.inf
    return floors.word_start if models.opens_word[token] else floors.within_word


@helper
def _likeliest_token(
    models: Models,
    joined: NDArray[np.float32],
    logits: NDArray[np.float32],
    floors: Floors,
    slack: float,
) -> int:
    """The best eligible token, or else the blank."""
    likeliest, needed = models.network.blank, floors.within_word
    for start in range(0, len(logits), LANES):
        hits = at_least(logits, start, np.float32(needed - slack))
        while hits:
            token, hits = pop(hits, start)
            floor = max(needed, _floor_of(models, floors, token))
            if logits[token] >= floor - slack:
                logit = exact_logit(models.network, joined, token)
                if logit > floor:
                    likeliest, needed = token, logit
    return likeliest


@helper
def _choose_candidates(
    models: Models,
    row: Record,
    origin: Record,
    joined: NDArray[np.float32],
    logits: NDArray[np.float32],
    labels: Labels,
    greedy: bool,
    ranked: NDArray[np.void],
) -> int:
    """Rule 3. A token is scored in 32 bits only if its rough score could make it a candidate."""
    network, fusion, best = models.network, models.fusion, labels.best
    weights, state = scoring.load_weights(row), scoring.load_state(origin)
    reach = row.insertion_threshold if best == network.blank else row.token_threshold
    word_start, likeliest = logits[best] - WORD_START_SHARE * reach, best
    floors = Floors(logits[best] - reach if state.letters else word_start, word_start)
    if best == network.blank:
        likeliest = _likeliest_token(models, joined, logits, floors, labels.slack)
    max_gain, count = scoring.max_gain(fusion, weights, state), 0
    needed = -math.inf  # the logit plus gain that a token must beat
    for start in range(0, len(logits), LANES):
        lowest = max(floors.within_word, float(needed - max_gain))
        hits = at_least(logits, start, np.float32(lowest - labels.slack))
        if start <= likeliest < start + LANES and likeliest != network.blank:
            hits |= 1 << (likeliest - start)
        while hits:
            token, hits = pop(hits, start)
            floor = -math.inf if token == best else _floor_of(models, floors, token)
            if token == network.blank or logits[token] + labels.slack < floor:
                continue
            gain, after = scoring.score_token(fusion, weights, state, token)
            first = token == likeliest and not greedy
            if not first and logits[token] + labels.slack + gain <= needed:
                continue
            logit, place = exact_logit(network, joined, token), count
            rank = math.inf if first else logit + gain
            if logit < floor or rank <= needed:
                continue
            while place and rank > ranked[place - 1].rank:
                place -= 1
            count = _make_room(ranked, count, place)
            chosen: Record = ranked[place]
            chosen.token, chosen.rank, chosen.gain = token, rank, gain
            chosen.log_prob = logit - labels.log_total
            scoring.store_state(chosen, after)
            if count == len(ranked):
                needed = ranked[count - 1].rank
    return count


@helper
def _write_token(
    models: Models, row: Record, longer: Record, candidate: Record, duration: int
) -> None:
    token = wide(candidate.token)
    if longer.symbols + 1 >= models.network.max_symbols:
        duration = max(duration, 1)
    if row.keep_texts:
        longer.text = scoring.hash_text(models.fusion, longer.text, wide(longer.letters), token)
    scoring.store_state(longer, scoring.load_state(candidate))
    longer.prefix = longer.prefix * HASH_FACTOR + token + 1
    longer.context = longer.context * HASH_FACTOR + token + 1
    longer.tail = (longer.tail << TAIL_SHIFT) + (token + 1) * HASH_FACTOR
    longer.unrecorded, longer.last, longer.log_prob = token, token, candidate.log_prob
    longer.parent_slot, longer.slot = longer.slot, NO_SLOT
    longer.end = longer.frame + max(duration, 1)
    longer.frame += duration
    longer.symbols = 0 if duration else longer.symbols + 1


@helper
def expand(models: Models, row: Record, origin: Record, index: int, scratch: Scratch) -> None:
    """Add the successors of the hypothesis whose joint is number `index` in the scratch."""
    network, successors, durations = models.network, scratch.successors, scratch.durations
    joined, greedy = scratch.network.below[index], len(scratch.kept) == 1
    logits = scratch.network.logits[index, : len(network.token_gates)]
    labels = normalize(network, joined, logits)
    count, shortest = _best_durations(network, row, joined, durations), 2
    blank_score = origin.score + exact_logit(network, joined, network.blank) - labels.log_total
    for place in range(count):
        duration: Record = durations[place]
        shortest = min(shortest, duration.frames)
        if (labels.best == network.blank or not greedy) and add_successor(
            row, successors, origin, blank_score + duration.log_prob, np.float64(origin.pending)
        ):
            successors[row.successors - 1].frame += max(duration.frames, 1)
            successors[row.successors - 1].symbols = 0
    if labels.best == network.blank and greedy:
        return
    ranked, weights = scratch.candidates, scoring.load_weights(row)
    for rank in range(
        _choose_candidates(models, row, origin, joined, logits, labels, greedy, ranked)
    ):
        candidate: Record = ranked[rank]
        score = origin.score + candidate.log_prob + candidate.gain
        pending = scoring.pending_boost(models.fusion, weights, wide(candidate.keyword_state))
        may_be_short = candidate.token != labels.best and shortest > 1
        for place in range(count if greedy and may_be_short else 0, count + may_be_short):
            frames, cost = 1, -row.short_step_cost
            if place < count:
                frames, cost = durations[place].frames, durations[place].log_prob
            if add_successor(row, successors, origin, score + cost, np.float64(pending)):
                _write_token(models, row, successors[row.successors - 1], candidate, frames)
