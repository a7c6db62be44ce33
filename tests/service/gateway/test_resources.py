"""Budgets, the pacing of heavy work, and the count of what JSON holds."""

import asyncio
import gc
import json
import random
import threading
import time

import pytest

from antiphon.config import Limits
from antiphon.errors import Overloaded, TooLarge
from antiphon.gateway.http import json_limits
from antiphon.gateway.resources.accounts import Account, GatewayResources, in_thread
from antiphon.gateway.resources.budget import Budget, Reservation

MIB = 1 << 20


def test_a_caller_cannot_take_the_last_of_a_budget():
    budget = Budget(1000, "bytes", "setting", small=10)
    with Reservation(budget, "heavy") as heavy, Reservation(budget, "other") as other:
        with pytest.raises(TooLarge, match=r"limits\.setting"):
            heavy.add(751)
        heavy.add(750)
        with pytest.raises(Overloaded), Reservation(budget, "heavy") as second:
            second.add(11)
        with Reservation(budget, "heavy") as small:
            small.add(10)
        other.add(187)
        assert not other.can_add(1)
        heavy.add(-1)
    assert budget.used == 0


def test_a_callers_large_work_holds_up_only_its_own_large_work():
    resources, release, order = GatewayResources(Limits()), threading.Event(), []

    async def main():
        def start(caller, size, work=None):
            run = Account(resources, caller).run(work or (lambda: order.append(caller)), size)
            return asyncio.create_task(run)

        held = [start("heavy", 9 * MIB, release.wait), start("heavy", 9 * MIB)]
        await start("other", 9 * MIB)
        assert await start("heavy", MIB, threading.get_ident) != threading.get_ident()
        assert order == ["other"]
        release.set()
        await asyncio.gather(*held)

    asyncio.run(main())
    assert order == ["other", "heavy"]


@pytest.mark.parametrize("callers", [["heavy"], ["other", "heavy", "heavy"]])
def test_heavy_work_rests_only_while_others_are_about(monkeypatch, callers):
    pacer, cpu, rests = GatewayResources(Limits()).pacer, [0], []

    async def rest(seconds):
        rests.append(seconds)

    async def main():
        for caller in callers:
            pacer.note(caller)
        for _ in range(2):
            async with pacer.turn("heavy", MIB):
                cpu[0] += 100

    monkeypatch.setattr(time, "process_time", lambda: cpu[0])
    monkeypatch.setattr(asyncio, "sleep", rest)
    asyncio.run(main())
    assert (rests[1] > 300) == ("other" in callers)


def test_a_flood_of_refusals_is_slowed_for_its_own_caller_and_only_while_it_lasts():
    pacer = GatewayResources(Limits()).pacer
    delays = [pacer.refusal_delay("heavy", 100) for _ in range(1000)]
    assert (delays[49], delays[100], delays[-1]) == (0, pytest.approx(1), 10)
    assert pacer.refusal_delay("other", 100) == pacer.refusal_delay("heavy", 111) == 0


def test_marks_inside_strings_are_not_counted_wherever_a_piece_ends(monkeypatch):
    rng = random.Random(0)
    for _ in range(300):
        monkeypatch.setattr(json_limits, "_PIECE_BYTES", rng.randint(1, 9))
        lists = [["".join(rng.choices('\\"[{,\n', k=6))] for _ in range(rng.randint(1, 5))]
        raw, count = json.dumps(lists).encode(), len(lists) + 1
        limits = Limits.model_construct(json_objects=count, json_values=2 * count - 2)
        assert json_limits.parsed_size(raw, limits, "it") > len(raw)
        with pytest.raises(TooLarge, match="json_objects"):
            json_limits.parsed_size(raw, Limits.model_construct(json_objects=count - 1), "it")


def test_the_error_of_work_whose_caller_has_left_is_not_logged(caplog):
    go_on = threading.Event()

    def refuse():
        go_on.wait(30)
        raise TooLarge("the body")

    async def main():
        request = asyncio.create_task(in_thread(refuse))
        await asyncio.sleep(0)
        request.cancel()
        asyncio.get_running_loop().call_later(0.05, go_on.set)
        await asyncio.wait([request])
        return request.cancelled()

    assert asyncio.run(main())
    gc.collect()
    assert not caplog.records
