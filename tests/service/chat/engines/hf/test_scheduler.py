"""The scheduler against a cache of plain lists, in which a wrong block shows as wrong tokens."""

from collections import deque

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
)
def test_everyone_finishes_on_the_right_keys_and_no_block_leaks(
    wanted, blocks, slots, budget, stages
):
    pool, cache, under_way = BlockPool(blocks), {}, deque()
    scheduler = Scheduler(pool, slots, budget, stages)
    sequences = {sequence(*shape): abort for *shape, abort in wanted}
    for each in sequences:
        scheduler.add(each)
    for number in range(5000):
        for each, abort in sequences.items():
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
        if not scheduler.busy:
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
