import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
import torch

from antiphon.speech.batcher import Batcher, next_batch, passing_batch
from antiphon.speech.recognizer import BatchLimits
from antiphon.system.callers import caller_id
from antiphon_kernels.interruption import pause_point
from tests.service.speech.harness import until

LIMITS = BatchLimits(rows=3, padded_seconds=16, waste=0.1)
PACKED = BatchLimits(rows=8, padded_seconds=24, waste=1)


class Clip(NamedTuple):
    seconds: float
    group: str | None = None
    caller: str = "flood"
    size: float = 200


def lengths(*clips, limits=LIMITS):
    return [clip.seconds for clip in next_batch(clips, limits)]


def test_the_first_clip_runs_even_if_it_exceeds_the_budget():
    assert lengths(Clip(30), Clip(30), Clip(2)) == [30]


def test_clips_share_a_batch_within_the_limits_on_rows_size_and_padding():
    assert lengths(*[Clip(1)] * 5) == [1, 1, 1]
    assert lengths(*[Clip(7)] * 5) == [7, 7]
    assert lengths(Clip(4), Clip(1), Clip(7), Clip(4.4)) == [4, 4.4]


def test_clips_of_different_groups_stay_apart():
    assert lengths(Clip(4, "a"), Clip(4.1, "b"), Clip(4.2, "a")) == [4, 4.2]


def test_a_short_clips_batch_is_not_filled_with_long_windows_or_with_another_callers_flood():
    assert lengths(Clip(2), Clip(11), limits=PACKED) == [2]
    assert lengths(Clip(2, caller="other"), *[Clip(2)] * 9, limits=PACKED) == [2, 2]
    assert lengths(*(Clip(2, caller=name) for name in "abcde"), limits=PACKED) == [2] * 5


def test_a_batch_pauses_only_for_shorter_work_and_for_no_more_than_its_own_length_of_a_caller():
    def passes(clip, **passed):
        return bool(passing_batch([clip], [Clip(30)], passed, PACKED))

    assert passes(Clip(15, caller="other")) and not passes(Clip(16, caller="other"))
    assert passes(Clip(2, size=2)) and not passes(Clip(2, size=200))
    assert not passes(Clip(2, size=2), flood=29) and passes(Clip(2, caller="other"), flood=29)


def test_batches_shrink_until_they_fit_in_memory_and_no_clip_fails():
    sizes = []

    def encode(clips, configs):
        sizes.append(len(clips))
        if len(clips) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return clips

    async def main():
        batcher = Batcher(encode, PACKED, 1, np.ones(1), ThreadPoolExecutor(1))
        await asyncio.gather(*(batcher.submit(np.ones(2)) for _ in range(18)))
        await batcher.close()

    asyncio.run(main())
    assert sizes == [8, *[1] * 8, 4, *[1] * 4, 2, 2, 2]


class Layers:
    """An encoder whose first batch has layers until it is told to end."""

    def __init__(self):
        self.started, self.ended, self.may_end = [], [], threading.Event()

    def __call__(self, clips, configs):
        self.started.append(length := len(clips[0]))
        while length == 31 and not self.may_end.wait(0.001):
            pause_point()
        self.ended.append(length)
        return clips


def behind_a_running_batch(scenario, may_pause):
    layers = Layers()

    async def main():
        batcher = Batcher(layers, PACKED, 1, np.ones(1), ThreadPoolExecutor(1), may_pause=may_pause)
        first = batcher.submit(np.ones(31))
        await until(lambda: layers.started)
        try:
            await asyncio.wait_for(scenario(batcher, layers, first), 30)
        finally:
            layers.may_end.set()
            await batcher.close()

    asyncio.run(main())
    return layers.ended


@pytest.mark.parametrize("caller", ["", "other"])
@pytest.mark.parametrize("may_pause", [False, True])
def test_a_short_clip_behind_long_files_waits_for_one_batch_or_one_layer(caller, may_pause):
    async def scenario(batcher, layers, first):
        windows = [batcher.submit(np.ones(30), size=30 * (1 + n % 2)) for n in range(8)]
        caller_id.set(caller)
        short = batcher.submit(np.ones(2))
        if may_pause:
            await short
        layers.may_end.set()
        await asyncio.gather(first, short, *windows)

    ended = behind_a_running_batch(scenario, may_pause)
    assert ended == [*([2, 31] if may_pause else [31, 2]), *[30] * 8]


def test_a_batch_that_nobody_awaits_stops_at_its_next_layer():
    async def scenario(batcher, layers, first):
        first.cancel()
        await batcher.submit(np.ones(30))

    assert behind_a_running_batch(scenario, may_pause=True) == [30]
