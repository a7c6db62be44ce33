"""How callers share a batch: its tokens at each step, its slots and its cache blocks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_CHEAP_STEPS_IN_A_SHORT_ONE = 8
SCORED_TOKENS = 128  # in one step, for the memory that their logits take


class StepBudget:
    """The tokens of one step. A step takes as long for everyone as the sum of them makes it.

    So while several callers have work, none gets more than the one who wants least, or than a
    number that costs little. An arrival has to wait for the running step, so a caller who is alone
    for the moment, but `expects_others`, takes short ones.
    """

    def __init__(
        self,
        wanted: Mapping[str, int],
        prefill_tokens: int,
        cheap_tokens: int,
        expects_others: bool,
    ) -> None:
        self.prefill_left = prefill_tokens
        self.scoring_left = SCORED_TOKENS
        self._is_shared = len(wanted) > 1 or expects_others
        self._quota = cheap_tokens * _CHEAP_STEPS_IN_A_SHORT_ONE
        if len(wanted) > 1:
            self._quota = max(cheap_tokens, len(wanted), min(*wanted.values(), prefill_tokens // 2))
        self._decoded: Counter[str] = Counter()
        self._prefilled: Counter[str] = Counter()

    def may_decode(self, caller: str) -> bool:
        return not self._is_shared or self._decoded[caller] < self._quota

    def decode(self, caller: str) -> None:
        self._decoded[caller] += 1

    def prefill_room(self, caller: str) -> int:
        """A caller's answers leave some room for its prompts, however many they are."""
        if not self._is_shared:
            return self.prefill_left
        own = max(self._quota - self._decoded[caller], self._quota // 4, 1)
        return min(own - self._prefilled[caller], self.prefill_left)

    def prefill(self, caller: str, tokens: int) -> None:
        self._prefilled[caller] += tokens
        self.prefill_left -= tokens


class SequenceUsage(NamedTuple):
    """What one sequence has of the batch, or asks for."""

    caller: str
    job: str
    blocks: int
    is_paused: bool = False  # its reader has fallen behind


def preemption_victim(running: Sequence[SequenceUsage]) -> int:
    """The index of a paused sequence, or else of the youngest of the caller with most blocks."""
    blocks = _blocks_by_caller(running)
    return max(
        range(len(running)), key=lambda i: (running[i].is_paused, blocks[running[i].caller], i)
    )


def victim_for(
    running: Sequence[SequenceUsage], new: SequenceUsage, *, needs_slot: bool
) -> int | None:
    """The index of the sequence that `new` may displace. It could not displace `new` in turn."""
    victim = running[index := preemption_victim(running)]
    if victim.is_paused:
        return index
    if not needs_slot:
        blocks = _blocks_by_caller(running)
        return index if blocks[victim.caller] > 2 * (blocks[new.caller] + new.blocks) else None
    callers = Counter(each.caller for each in running)
    jobs = Counter((each.caller, each.job) for each in running)
    caller, most = callers.most_common(1)[0]
    if most <= callers[new.caller] + 1:
        caller = new.caller  # whose own requests share its slots in the same way
    theirs = [
        (jobs[caller, each.job], i) for i, each in enumerate(running) if each.caller == caller
    ]
    most, index = max(theirs, default=(0, 0))
    return index if caller != new.caller or most > jobs[caller, new.job] + 1 else None


def _blocks_by_caller(running: Sequence[SequenceUsage]) -> Counter[str]:
    blocks: Counter[str] = Counter()
    for each in running:
        blocks[each.caller] += each.blocks
    return blocks
