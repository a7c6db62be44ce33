import asyncio

from antiphon.system.concurrency import first_of, interleave, uninterrupted


def test_an_error_in_the_clean_up_of_a_task_that_loses_is_logged(caplog):
    async def loses():
        try:
            await asyncio.Future()
        finally:
            raise OSError("the spool cannot be closed")

    assert asyncio.run(first_of(loses(), asyncio.sleep(0, "won"), asyncio.sleep(60))) == "won"
    assert [str(record.exc_info[1]) for record in caplog.records] == ["the spool cannot be closed"]


def test_an_error_in_work_whose_caller_has_left_is_logged(caplog):
    async def fails():
        await asyncio.sleep(0.01)
        raise OSError("the disk is full")

    async def main():
        task = asyncio.create_task(uninterrupted(fails(), log_failure=True))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())
    assert "the disk is full" in caplog.text


def test_a_loop_may_close_under_uninterrupted_work(caplog):
    async def main():
        task = asyncio.create_task(uninterrupted(asyncio.sleep(60)))
        await asyncio.sleep(0)
        return task

    assert asyncio.run(main()).cancelled()
    assert not caplog.records


def test_a_silent_stream_holds_up_no_other():
    async def main():
        others_have_ended = asyncio.Event()

        async def late():
            await others_have_ended.wait()
            yield "late"

        async def quick():
            for item in "abc":
                yield item
            others_have_ended.set()

        return [pair async for pair in interleave([late(), quick()])]

    assert asyncio.run(main()) == [(1, "a"), (1, "b"), (1, "c"), (0, "late")]
