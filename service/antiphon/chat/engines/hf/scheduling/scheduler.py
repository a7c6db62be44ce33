"""Who computes what in the next step. No tensors, threads or sockets.

Every rank runs steps in the order that they were scheduled, and within a layer stores all of a
step's keys before it attends. So a block may be shared, or freed, as soon as it is scheduled.
"""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from antiphon.chat.engines.hf.scheduling.block_pool import BLOCK_SIZE, BlockPool, blocks_for, chain
from antiphon.chat.engines.hf.scheduling.sequence import SamplingInputs, Sequence


class Chunk(NamedTuple):
    """Consecutive tokens of one sequence: part of its prompt, or its latest token."""

    tokens: array[int]
    start: int
    blocks: array[int]  # all that hold the sequence up to the chunk's end
    adapter: str | None
    prompt_length: int
    sampling: SamplingInputs | None  # None while more of the prompt remains


Step = list[tuple[Sequence, Chunk]]


@dataclass(eq=False)
class _SequenceState:
    sequence: Sequence
    keys: list[bytes]  # a root, then one for each full block
    blocks: array[int] = field(default_factory=lambda: array("i"))
    computed: int = 0  # tokens scheduled so far
    sampled_at: int = 0  # the sequence's length when it last sampled
    admitted: bool = False  # ever

    @property
    def remaining(self) -> int:
        return len(self.sequence.tokens) - self.computed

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
    """First come, first served. When blocks run out, the youngest gives its own up and waits.

    The pool must be able to hold the longest sequence, so the oldest always finishes.
    """

    def __init__(
        self,
        pool: BlockPool,
        max_sequences: int,
        prefill_tokens: int,
        stages: int = 1,
        ntk_from: int | None = None,
    ) -> None:
        """`ntk_from` is the prompt length past which that length shapes the cached keys."""
        self.preemptions = 0
        self._pool = pool
        self._max_sequences = max_sequences
        self._prefill_tokens = prefill_tokens
        self._stages = stages
        self._ntk_from = ntk_from
        self._waiting: deque[_SequenceState] = deque()
        self._running: list[_SequenceState] = []  # oldest first

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, sequence: Sequence) -> None:
        # The root covers whatever, besides token ids, shapes a sequence's keys and values.
        stretched = self._ntk_from is not None and sequence.prompt_length > self._ntk_from
        root = repr((sequence.adapter, sequence.prompt_length if stretched else None))
        self._waiting.append(_SequenceState(sequence, [chain(b"", root.encode())]))

    def schedule(self) -> Step:
        """The next step. It is empty if everyone waits for a token from an earlier one."""
        self._drop_ended()
        step: Step = []
        budget = self._prefill_tokens
        # Each stage of a pipeline gets a micro-batch of its own to work on.
        active = min(len(self._running) + len(self._waiting), self._max_sequences)
        share = -(-active // self._stages)
        for slot in self._ready():
            count = min(slot.remaining, max(budget, 1))
            if self._reserve(slot, slot.computed + count):
                step.append((slot.sequence, self._take(slot, count)))
                budget -= count if count > 1 else 0
            if len(step) == share:
                return step
        while budget > 0 and len(step) < share and (admitted := self._admit()):
            count = min(admitted.remaining, budget)
            step.append((admitted.sequence, self._take(admitted, count)))
            budget -= count
        return step

    def _drop_ended(self) -> None:
        for slot in [slot for slot in self._running if slot.sequence.ended]:
            self._running.remove(slot)
            self._release(slot)
        self._waiting = deque(slot for slot in self._waiting if not slot.sequence.ended)

    def _ready(self) -> Iterator[_SequenceState]:
        """Running sequences with work to do. Pre-emption shortens the list from its far end."""
        return (slot for slot in self._running if slot.remaining)

    def _reserve(self, slot: _SequenceState, length: int) -> bool:
        """Give `slot` blocks for `length` tokens. False if it had to give way itself."""
        while len(slot.blocks) < blocks_for(length):
            if self._pool.available:
                slot.blocks.append(self._pool.allocate())
                continue
            youngest = self._running.pop()
            self._release(youngest)
            self._waiting.appendleft(youngest)
            self.preemptions += 1
            if youngest is slot:
                return False
        return True

    def _admit(self) -> _SequenceState | None:
        """Start the first in line, on its cached prefix, if all its tokens fit."""
        if not self._waiting or len(self._running) >= self._max_sequences:
            return None
        slot = self._waiting[0]
        if slot.awaits_token:  # it was pre-empted with a step still in the pipeline
            return None
        length = len(slot.sequence.tokens)
        cached = []
        for index in range((length - 1) // BLOCK_SIZE):  # the last token must run, for its logits
            if (block := self._pool.find(slot.key(index))) is None:
                break
            cached.append(block)
        in_use = sum(not self._pool.is_idle(block) for block in cached)
        if blocks_for(length) - in_use > self._pool.available:
            return None
        for block in cached:
            self._pool.hold(block)
        slot.blocks.extend(cached)
        slot.computed = len(cached) * BLOCK_SIZE
        if not slot.admitted:
            slot.sequence.cached_tokens, slot.admitted = slot.computed, True
        self._running.append(self._waiting.popleft())
        self._reserve(slot, length)
        return slot

    def _take(self, slot: _SequenceState, count: int) -> Chunk:
        sequence, start, end = slot.sequence, slot.computed, slot.computed + count
        for index in range(start // BLOCK_SIZE, end // BLOCK_SIZE):
            self._pool.publish(slot.blocks[index], slot.key(index))
        slot.computed = end
        sampling = None
        if not slot.remaining:
            sampling, slot.sampled_at = sequence.next_sampling(), end
        tokens, blocks = sequence.tokens[start:end], slot.blocks[: blocks_for(end)]
        return Chunk(tokens, start, blocks, sequence.adapter, sequence.prompt_length, sampling)

    def _release(self, slot: _SequenceState) -> None:
        for block in reversed(slot.blocks):  # so that a prefix outlives what follows it
            self._pool.release(block)
        slot.blocks, slot.computed = array("i"), 0
