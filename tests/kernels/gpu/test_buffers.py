"""Buckets, the cache of graphs and the static buffers, none of which needs a GPU."""

import gc
import weakref
from types import SimpleNamespace

import pytest
import torch

from antiphon_kernels.gpu.buckets import GraphCache, bucket
from antiphon_kernels.gpu.graphs import DeviceGraphs
from antiphon_kernels.gpu.program import BufferSpec, GraphProgram, StagingBuffers

CPU = torch.device("cpu")


def entry(memory):
    return lambda: SimpleNamespace(memory=memory)


def test_a_bucket_is_a_power_of_two_unless_steps_are_asked_for():
    assert [bucket(size) for size in (0, 1, 2, 3, 4, 5, 32, 33)] == [1, 1, 2, 4, 4, 8, 32, 64]
    assert sorted({bucket(size, 1, 2) for size in range(33)}) == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32]


def test_buckets_are_few_hold_their_size_and_waste_little():
    sizes = range(1000, 30_000, 7)
    buckets = [bucket(size, 1000, 4) for size in sizes]
    assert all(size <= found < 1.25 * size for size, found in zip(sizes, buckets, strict=True))
    assert all(bucket(found, 1000, 4) == found for found in buckets)
    assert len(set(buckets)) == 21


def test_the_cache_builds_once_and_drops_what_was_used_longest_ago():
    cache = GraphCache(max_entries=2, max_bytes=100)
    first, second = cache.get("first", entry({})), cache.get("second", entry({}))
    assert cache.get("first", None) is first
    cache.get("third", entry({}))
    assert cache.get("first", None) is first
    assert cache.get("second", entry({})) is not second


def test_memory_that_entries_share_counts_once():
    cache = GraphCache(max_entries=9, max_bytes=100)
    for key in (1, 2, 3, 4):
        cache.get(key, entry({0: 70, key: 10}))
    assert (len(cache), cache.nbytes) == (3, 100)


def test_an_entry_over_the_limit_stays_only_until_the_next():
    cache = GraphCache(max_entries=9, max_bytes=100)
    cache.get("small", entry({1: 10}))
    cache.get("huge", entry({2: 500}))
    assert cache.nbytes == 500
    cache.get("small", entry({1: 10}))
    assert cache.nbytes == 10


def test_a_build_that_fails_leaves_nothing_behind():
    cache = GraphCache(max_entries=2, max_bytes=100)
    with pytest.raises(ZeroDivisionError):
        cache.get("key", lambda: 1 / 0)
    assert len(cache) == 0


def test_fields_of_mixed_types_cross_in_one_block_without_overlap():
    fields = {
        "odd": BufferSpec(torch.int32, (3,)),
        "wide": BufferSpec(torch.float64, (2, 33)),
        "left": BufferSpec(torch.bfloat16, (5,), on_host=False),
        "last": BufferSpec(torch.int64, (1,)),
    }
    staging = StagingBuffers(fields, CPU)
    for value, array in enumerate(staging.host.values(), 1):
        array[...] = value
    assert not staging.device["odd"].any()
    staging.upload()
    assert [each.unique().tolist() for each in staging.device.values()] == [[1], [2], [0], [3]]
    assert len({staging.device[name].untyped_storage().data_ptr() for name in staging.host}) == 1
    staging.device["wide"] += 5
    staging.download()
    assert (staging.host["wide"] == 7).all()


def test_a_program_reruns_on_new_inputs_and_keeps_what_its_work_reads():
    def scaling(table):
        return lambda inputs, outputs: outputs["y"].copy_(inputs["x"] * table)

    table, field = torch.tensor([2.0, 3.0]), BufferSpec(torch.float32, (2,))
    program = GraphProgram(
        DeviceGraphs(CPU), {"x": field}, {"y": field}, scaling(table), captured=False, holds=[table]
    )
    assert program.memory[table.data_ptr()] == 8
    table = weakref.ref(table)
    gc.collect()
    for x in (1, 10):
        program.inputs.host["x"][:] = x
        assert program.run()["y"].tolist() == [2 * x, 3 * x]
    del program
    assert table() is None


def test_only_a_failed_trial_drops_the_graphs():
    graphs = DeviceGraphs(torch.device("cpu"))
    with graphs.on_trial():
        graphs.cache.get("step", lambda: SimpleNamespace(memory={}))
    assert len(graphs.cache) == 1
    with pytest.raises(ValueError, match="is off"), graphs.on_trial():
        raise ValueError("its output is off")
    assert len(graphs.cache) == 0
