"""Who computes what in the next step. No tensors, threads or sockets.

Every rank runs steps in the order that they were scheduled, and within a layer stores all of a
step's keys before it attends. So a block may be shared, or freed, as soon as it is scheduled.
"""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from antiphon.chat.engines.hf.scheduling.block_pool import BLOCK_SIZE, BlockPool, blocks_for, chain
from antiphon.chat.engines.hf.scheduling.sequence import SamplingInputs, Sequence
from antiphon.chat.engines.hf.scheduling.sharing import (
    SequenceUsage,
    StepBudget,
    preemption_victim,
    victim_for,
)
from antiphon.system.fair_queue import FairQueue

_REMEMBERED_BUDGETS = 64  # of prompt tokens, after which a caller who has left is not expected back


class Scoring(NamedTuple):
    """Tokens of a prompt whose logprobs are wanted."""

    first: int  # the place in its chunk whose logits predict the first of them
    targets: array[int]
    top: int


class Chunk(NamedTuple):
    """Consecutive tokens of one sequence: part of its prompt, or its latest token."""

    tokens: array[int]
    start: int
    blocks: array[int]  # all that hold the sequence up to the chunk's end
    adapter: str | None
    prompt_length: int
    sampling: SamplingInputs | None  # None while more of the prompt remains
    scoring: Scoring | None = None

    @property
    def scored(self) -> int:
        return len(self.scoring.targets) if self.scoring else 0

    @property
    def outputs(self) -> list[int]:
        """The places whose logits are wanted: those that score, and then the one that samples."""
        first = self.scoring.first if self.scoring else 0
        return [*range(first, first + self.scored), *[len(self.tokens) - 1] * bool(self.sampling)]


Step = list[tuple[Sequence, Chunk]]


@dataclass(eq=False)
class _SequenceState:
    sequence: Sequence
    keys: list[bytes]  # a root, then one for each full block
    blocks: array[int] = field(default_factory=lambda: array("i"))
    computed: int = 0  # tokens scheduled so far
    scored: int = 0  # positions scheduled for scoring so far; a pre-emption does not undo it
    sampled_at: int = 0  # the sequence's length when it last sampled
    admitted: bool = False  # ever
    last_step: int = 0  # that it was part of

    @property
    def caller(self) -> str:
        return self.sequence.caller

    @property
    def usage(self) -> SequenceUsage:
        blocks = blocks_for(len(self.sequence.tokens))
        return SequenceUsage(self.caller, self.sequence.job, blocks, self.sequence.is_paused)

    @property
    def remaining(self) -> int:
        return len(self.sequence.tokens) - self.computed

    @property
    def is_scoring(self) -> bool:
        return self.scored < self.sequence.to_score

    @property
    def awaits_token(self) -> bool:
        return self.sampled_at == len(self.sequence.tokens)

    def key(self, block: int) -> bytes:
        while len(self.keys) <= block + 1:
            start = (len(self.keys) - 1) * BLOCK_SIZE
            content = self.sequence.tokens[start : start + BLOCK_SIZE].tobytes()
            self.keys.append(chain(self.keys[-1], content))
        return self.keys[block + 1]


class Scheduler:
    """Callers share the batch by the rules of `sharing`. A sequence that gives way waits again.

    The pool must be able to hold the longest sequence, so that one can always finish.
    """

    def __init__(
        self,
        pool: BlockPool,
        max_sequences: int,
        prefill_tokens: int,
        stages: int = 1,
        ntk_from: int | None = None,
        cheap_tokens: int = 4,
    ) -> None:
        """`ntk_from` is the prompt length past which that length shapes the cached keys.

        A step of `cheap_tokens` takes little longer than a step of one.
        """
        self.preemptions = 0
        self._pool = pool
        self._max_sequences = max_sequences
        self._prefill_tokens = prefill_tokens
        self._stages = stages
        self._ntk_from = ntk_from
        self._cheap_tokens = cheap_tokens
        self._steps = 0
        self._last_caller = ""
        self._tokens_until_alone = 0  # for which the last caller is still expected to have company
        self._waiting: FairQueue[_SequenceState] = FairQueue()
        self._running: list[_SequenceState] = []  # oldest first

    @property
    def busy(self) -> bool:
        return any(not slot.sequence.is_paused for slot in (*self._running, *self._waiting))

    def add(self, sequence: Sequence) -> None:
        # The root covers whatever, besides token ids, shapes a sequence's keys and values.
        stretched = self._ntk_from is not None and sequence.prompt_length > self._ntk_from
        root = repr((sequence.adapter, sequence.prompt_length if stretched else None))
        self._enqueue(_SequenceState(sequence, [chain(b"", root.encode())]))

    def schedule(self) -> Step:
        """The next step. It is empty if everyone waits for a token from an earlier one."""
        self._drop_ended()
        self._make_room()
        self._steps += 1
        active = [slot for slot in (*self._running, *self._waiting) if not slot.sequence.is_paused]
        wanted: Counter[str] = Counter()
        for slot in active:
            wanted[slot.caller] += max(slot.remaining, 1)
        for caller in wanted:
            if self._last_caller not in ("", caller):
                self._tokens_until_alone = _REMEMBERED_BUDGETS * self._prefill_tokens
            self._last_caller = caller
        expects_others = self._tokens_until_alone > 0
        budget = StepBudget(wanted, self._prefill_tokens, self._cheap_tokens, expects_others)
        # Each stage of a pipeline gets a micro-batch of its own to work on.
        share = -(-min(len(active), self._max_sequences) // self._stages)
        step = [(slot.sequence, self._take(slot, 1)) for slot in self._decoding(budget, share)]
        if prefilling := [slot for slot in self._ready() if slot.remaining > 1]:
            self._start(step, budget, share, passing={slot.caller for slot in prefilling})
        for slot in prefilling:
            if len(step) < share and budget.prefill_room(slot.caller) > 0:
                self._prefill(slot, step, budget)
        self._start(step, budget, share)
        return step

    def _enqueue(self, slot: _SequenceState) -> None:
        self._waiting.push(slot, slot.caller, len(slot.sequence.tokens))

    def _drop_ended(self) -> None:
        for slot in [slot for slot in self._running if slot.sequence.ended]:
            self._running.remove(slot)
            self._release(slot)
        for slot in self._waiting:
            if slot.sequence.ended:
                self._waiting.discard(slot)

    def _ready(self) -> list[_SequenceState]:
        """Running sequences with work to do, those first that have gone longest without a step."""
        ready = (slot for slot in self._running if slot.remaining and not slot.sequence.is_paused)
        return sorted(ready, key=lambda slot: slot.last_step)

    def _decoding(self, budget: StepBudget, share: int) -> list[_SequenceState]:
        """Those that get their next token in this step, each with a block for it."""
        chosen: list[_SequenceState] = []
        for slot in self._ready():
            if slot.remaining == 1 and len(chosen) < share and budget.may_decode(slot.caller):
                budget.decode(slot.caller)
                chosen.append(slot)
        for slot in chosen:
            while 0 < len(slot.blocks) < blocks_for(slot.computed + 1):
                if self._pool.available:
                    slot.blocks.append(self._pool.allocate())
                else:
                    self._preempt(preemption_victim([each.usage for each in self._running]))
        return [slot for slot in chosen if slot.blocks]

    def _prefill(self, slot: _SequenceState, step: Step, budget: StepBudget) -> None:
        count = min(slot.remaining, budget.prefill_room(slot.caller))
        if slot.is_scoring:
            count = min(count, max(budget.scoring_left, 1))
            budget.scoring_left -= count
        budget.prefill(slot.caller, count)
        step.append((slot.sequence, self._take(slot, count)))

    def _first_in_line(self) -> list[_SequenceState]:
        """One for each caller. Callers, and then requests, that have least running come first."""
        if not self._waiting:
            return []
        callers = Counter(slot.caller for slot in self._running)
        jobs = Counter(slot.sequence.job for slot in self._running)
        first: dict[str, _SequenceState] = {}
        for slot in sorted(self._waiting, key=lambda slot: jobs.get(slot.sequence.job, 0)):
            # One that awaits a token was pre-empted with a step still in the pipeline.
            if not (slot.caller in first or slot.awaits_token or slot.sequence.is_paused):
                first[slot.caller] = slot
        return sorted(first.values(), key=lambda slot: callers[slot.caller])

    def _make_room(self) -> None:
        """Before any of the step is chosen, since a block that it uses cannot be given away."""
        for slot in self._first_in_line()[:2]:  # the first may be too large to displace anyone
            while (is_full := self._is_full) or self._cached_prefix(slot) is None:
                running = [each.usage for each in self._running]
                if (index := victim_for(running, slot.usage, needs_slot=is_full)) is None:
                    break
                self._preempt(index)

    @property
    def _is_full(self) -> bool:
        return len(self._running) >= self._max_sequences

    def _preempt(self, index: int) -> None:
        slot = self._running.pop(index)
        self._release(slot)
        self._enqueue(slot)
        self.preemptions += 1

    def _start(
        self, step: Step, budget: StepBudget, share: int, passing: Collection[str] = ()
    ) -> None:
        """Admit all that fit. With `passing`, the callers whose prompts are being read, it stops
        at half of the budget, and only a short prompt passes its own caller's.
        """
        kept = self._prefill_tokens // 2 if passing else 0
        while len(step) < share and not self._is_full and budget.prefill_left > kept:
            is_blocked = False  # blocks then gather for that one, and only newcomers take any
            for slot in self._first_in_line():
                room = budget.prefill_room(slot.caller)
                if room <= 0 or (slot.caller in passing and slot.remaining > room // 2):
                    continue
                if is_blocked and any(each.caller == slot.caller for each in self._running):
                    continue
                if (cached := self._cached_prefix(slot)) is not None:
                    self._admit(slot, cached)
                    self._prefill(slot, step, budget)
                    break
                is_blocked = True
            else:
                return

    def _cached_prefix(self, slot: _SequenceState) -> list[int] | None:
        """The blocks that it can start on. None if the rest of its tokens do not fit."""
        length = len(slot.sequence.tokens)
        cached = []
        first_logits = slot.scored if slot.is_scoring else length - 1  # from there on, all must run
        for index in range(first_logits // BLOCK_SIZE):
            if (block := self._pool.find(slot.key(index))) is None:
                break
            cached.append(block)
        in_use = sum(not self._pool.is_idle(block) for block in cached)
        return cached if blocks_for(length) - in_use <= self._pool.available else None

    def _admit(self, slot: _SequenceState, cached: list[int]) -> None:
        for block in cached:
            self._pool.hold(block)
        missing = blocks_for(len(slot.sequence.tokens)) - len(cached)
        slot.blocks.extend([*cached, *(self._pool.allocate() for _ in range(missing))])
        slot.computed = len(cached) * BLOCK_SIZE
        if not slot.admitted:
            slot.sequence.cached_tokens, slot.admitted = slot.computed, True
        self._running.append(self._waiting.take(slot))

    def _take(self, slot: _SequenceState, count: int) -> Chunk:
        sequence, start, end = slot.sequence, slot.computed, slot.computed + count
        for index in range(start // BLOCK_SIZE, end // BLOCK_SIZE):
            self._pool.publish(slot.blocks[index], slot.key(index))
        slot.computed, slot.last_step = end, self._steps
        self._tokens_until_alone -= count
        sampling = None
        if not slot.remaining:
            sampling, slot.sampled_at = sequence.next_sampling(), end
        tokens, blocks = sequence.tokens[start:end], slot.blocks[: blocks_for(end)]
        scoring = None
        if slot.scored < (scored := min(end, sequence.to_score)):
            targets = sequence.tokens[slot.scored + 1 : scored + 1]
            scoring = Scoring(slot.scored - start, targets, sequence.sampling.prompt_logprobs or 0)
            slot.scored = scored
        adapter, prompt_length = sequence.adapter, sequence.prompt_length
        return Chunk(tokens, start, blocks, adapter, prompt_length, sampling, scoring)

    def _release(self, slot: _SequenceState) -> None:
        for block in reversed(slot.blocks):  # so that a prefix outlives what follows it
            self._pool.release(block)
        slot.blocks, slot.computed = array("i"), 0
