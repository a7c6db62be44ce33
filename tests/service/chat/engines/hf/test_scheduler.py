"""The scheduler against a cache of plain lists, in which a wrong block shows as wrong tokens."""

from collections import Counter, deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon.chat.engines.hf.scheduling.block_pool import BLOCK_SIZE, BlockPool
from antiphon.chat.engines.hf.scheduling.scheduler import Scheduler
from antiphon.chat.engines.hf.scheduling.sequence import SampledToken, Sequence
from antiphon.chat.engines.interface import EngineRequest, Sampling


def sequence(length, answer=1, fill=0, adapter=None):
    return Sequence(EngineRequest((fill,) * length, Sampling(answer), adapter), 10_000)


def content(sequence, position):
    """Like a real key, it depends on the adapter and on every token so far."""
    return sequence.adapter, sequence.tokens[: position + 1].tobytes()


def run(step, cache):
    for owner, chunk in step:
        for position in range(chunk.start, chunk.start + len(chunk.tokens)):
            index, offset = divmod(position, BLOCK_SIZE)
            cache[chunk.blocks[index], offset] = content(owner, position)
    for owner, chunk in step:
        assert chunk.tokens == owner.tokens[chunk.start : chunk.start + len(chunk.tokens)]
        for position in range(chunk.start + len(chunk.tokens)):
            index, offset = divmod(position, BLOCK_SIZE)
            assert cache[chunk.blocks[index], offset] == content(owner, position)


requests = st.tuples(
    st.integers(1, 90),  # prompt
    st.integers(1, 38),  # answer
    st.integers(0, 1),  # which of two prompts, so that prefixes are shared
    st.sampled_from([None, "adapter"]),
    st.none() | st.integers(0, 40),  # the step at which it is aborted
)


@settings(derandomize=True, deadline=None, database=None, max_examples=120)
@given(
    st.lists(requests, min_size=1, max_size=8),
    st.integers(4, 9),
    st.integers(1, 6),
    st.integers(2, 100),
    st.integers(1, 3),
    st.lists(
        st.tuples(st.sampled_from("aabc"), st.sampled_from("xy"), st.integers(0, 60)),
        min_size=8,
        max_size=8,
    ),
)
def test_everyone_finishes_on_the_right_keys_and_no_block_leaks(
    wanted, blocks, slots, budget, stages, owners
):
    pool, cache, under_way = BlockPool(blocks), {}, deque()
    scheduler = Scheduler(pool, slots, budget, stages)
    sequences = {sequence(*shape): abort for *shape, abort in wanted}
    for each, (caller, job, _) in zip(sequences, owners, strict=False):
        each.caller, each.job = caller, caller + job
        scheduler.add(each)
    for number in range(5000):
        for (each, abort), (*_, reads_from) in zip(sequences.items(), owners, strict=False):
            each.pause_at = each.max_length if number >= reads_from else each.prompt_length + 2
            each.ended |= number == abort
        if step := scheduler.schedule():
            assert len(step) <= slots
            assert sum(len(chunk.tokens) for _, chunk in step if len(chunk.tokens) > 1) <= budget
            run(step, cache)
            under_way.append([owner for owner, chunk in step if chunk.sampling])
        if len(under_way) == stages or (under_way and not step):
            for owner in under_way.popleft():
                if not owner.ended:
                    owner.accept(SampledToken(len(owner.tokens) % 2))
        if not scheduler.busy and number > 60:
            break
    assert not scheduler.busy and pool.available == blocks
    assert all(len(s.tokens) == s.max_length for s, abort in sequences.items() if abort is None)


def test_an_answer_goes_on_while_a_long_prompt_is_read_in_chunks():
    scheduler, talker = Scheduler(BlockPool(50), 4, 100), sequence(2, answer=9, fill=1)
    scheduler.add(talker)
    scheduler.schedule()
    scheduler.add(sequence(250))
    sizes = []
    for _ in range(3):
        talker.accept(SampledToken(0))
        sizes.append([len(chunk.tokens) for _, chunk in scheduler.schedule()])
    assert sizes == [[1, 100], [1, 100], [1, 50]]


def test_each_stage_of_a_pipeline_gets_a_micro_batch():
    scheduler = Scheduler(BlockPool(50), 8, 100, stages=3)
    for fill in range(6):
        scheduler.add(sequence(2, answer=5, fill=fill))
    assert [len(scheduler.schedule()) for _ in range(4)] == [2, 2, 2, 0]


def test_the_least_recently_used_prefix_is_overwritten_from_its_end():
    scheduler = Scheduler(BlockPool(7), 1, 1000)

    def cached(fill):
        scheduler.add(asker := sequence(2 * BLOCK_SIZE + 1, fill=fill))
        scheduler.schedule()
        asker.accept(SampledToken(0))
        return asker.cached_tokens // BLOCK_SIZE

    assert [cached(fill) for fill in (1, 2, 3, 1, 4, 1, 2)] == [0, 0, 0, 2, 0, 2, 0]


def add(scheduler, count, caller, length=2, answer=500, job=None):
    sequences = [sequence(length, answer, fill=len(caller)) for _ in range(count)]
    for each in sequences:
        each.caller, each.job = caller, job or caller
        scheduler.add(each)
    return sequences


def advance(scheduler, steps=1):
    """The tokens that each job had in the last step."""
    for _ in range(steps):
        tokens = Counter()
        for owner, chunk in scheduler.schedule():
            tokens[owner.job] += len(chunk.tokens)
            if chunk.sampling:
                owner.accept(SampledToken(0))
    return tokens


def test_a_short_answer_takes_its_usual_steps_and_they_are_small_behind_a_flood_of_choices():
    scheduler = Scheduler(BlockPool(2000), 64, 256)
    add(scheduler, 128, "flood")
    assert advance(scheduler, 3) == {"flood": 64}
    (short,) = add(scheduler, 1, "other", length=20, answer=3)
    steps = [advance(scheduler) for _ in range(3)]
    assert short.ended and [step["other"] for step in steps] == [20, 1, 1]
    assert 0 < steps[0]["flood"] <= 25 and steps[1]["flood"] == steps[2]["flood"] == 4
    assert advance(scheduler, 9) == {"flood": 32}  # in case the other comes back
    assert advance(scheduler, 520) == {"flood": 64}


def test_the_requests_of_one_caller_share_its_slots_too():
    scheduler = Scheduler(BlockPool(999), 8, 256)
    add(scheduler, 128, "one", job="flood")
    advance(scheduler, 3)
    add(scheduler, 20, "one", job="later")
    assert advance(scheduler, 9) == {"flood": 4, "later": 4}
    assert scheduler.preemptions == 4


@pytest.mark.parametrize("caller", ["long", "other"])
def test_a_short_prompt_passes_a_long_one_that_is_being_read(caller):
    scheduler = Scheduler(BlockPool(999), 8, 256)
    add(scheduler, 3, "long", length=5000)
    advance(scheduler)
    add(scheduler, 1, caller, length=20, job="short")
    step = advance(scheduler)
    assert step["short"] == 20 and step["long"] > 0


def test_a_caller_that_has_the_whole_cache_gives_way_once_and_still_finishes():
    scheduler = Scheduler(BlockPool(10), 8, 999)
    (large,) = add(scheduler, 1, "large", length=9 * BLOCK_SIZE + 1, answer=30)
    advance(scheduler)
    (short,) = add(scheduler, 1, "short!", answer=3)
    advance(scheduler, 3)
    assert short.ended
    advance(scheduler, 40)
    assert large.ended and scheduler.preemptions == 1


def test_an_unread_answer_costs_nothing_gives_up_its_slot_and_goes_on_when_it_is_read():
    scheduler = Scheduler(BlockPool(10), 1, 256)
    (unread,) = add(scheduler, 1, "one", answer=9)
    unread.pause_at = 5
    advance(scheduler, 9)
    assert len(unread.tokens) == 5 and not scheduler.busy
    add(scheduler, 1, "one", answer=1, job="next")
    assert advance(scheduler) == {"next": 2}
    unread.pause_at = 99
    advance(scheduler, 6)
    assert unread.ended
