import pytest

from antiphon.chat.engines.hf.runner.kv_cache_size import GIB, GpuMemory, gpu_cache_bytes
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError

CARD = GpuMemory(total=80 * GIB, free=60 * GIB, ours=15 * GIB)  # someone else has 5


@pytest.mark.parametrize(
    ("settings", "card", "gib"),
    [
        ({}, CARD, 51),
        ({}, GpuMemory(24 * GIB, 9 * GIB, 15 * GIB), 2),
        ({}, GpuMemory(24 * GIB, 5 * GIB, 19 * GIB), 1),
        ({"gpu_reserve_bytes": 20 * GIB}, CARD, 39),
        ({"gpu_reserve_bytes": 0}, CARD, 59),
        ({"gpu_reserve_bytes": 70 * GIB}, CARD, 1),
        ({"gpu_memory_fraction": 0.5}, CARD, 24),
        ({"gpu_memory_fraction": 1.0}, CARD, 59),
        ({"gpu_memory_fraction": 0.5, "kv_cache_bytes": 3 * GIB}, CARD, 3),
    ],
)
def test_the_cache_leaves_the_rest_of_the_card_to_others(settings, card, gib):
    assert gpu_cache_bytes(ChatSpec(**settings), card, workspace=GIB) == gib * GIB


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"gpu_memory_fraction": 0.1}, "gpu_memory_fraction 0.1 leaves no room"),
        ({"kv_cache_bytes": 70 * GIB}, "no room for 70.0 GiB"),
    ],
)
def test_a_cache_that_cannot_fit_is_refused(settings, cause):
    with pytest.raises(StartupError, match=cause):
        gpu_cache_bytes(ChatSpec(**settings), CARD, workspace=GIB)
