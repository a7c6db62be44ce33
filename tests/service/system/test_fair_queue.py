from collections import Counter

from antiphon.system.fair_queue import FairQueue, has_room


def serve(queue):
    return queue.take(next(iter(queue)))


def test_callers_get_equal_work_however_many_items_they_queue():
    queue, served = FairQueue(), Counter()
    for number in range(200):
        queue.push(("flood", 30, number), "flood", 30)
    for number in range(300):
        if not any(item[0] == "modest" for item in queue):
            queue.push(("modest", 2, number), "modest", 2)
        caller, cost, _ = serve(queue)
        served[caller] += cost
    assert abs(served["flood"] - served["modest"]) <= 30 < served["modest"]


def test_a_small_item_is_next_whoever_queued_the_large_ones():
    for caller in ("flood", "other"):
        queue = FairQueue()
        for number in range(50):
            queue.push(number, "flood", 1000)
        for number in range(49):
            assert serve(queue) == number
            queue.push("small", caller, 1)
            assert serve(queue) == "small"


def test_a_large_item_is_served_though_small_ones_never_stop():
    for callers in (["owner"] * 500, ["other"] * 500, map(str, range(500))):
        queue, served = FairQueue(), []
        queue.push("large", "owner", 100)
        for number, caller in enumerate(callers):
            queue.push(number, caller, 1)
            served.append(serve(queue))
        assert 50 < served.index("large") < 250


def test_callers_that_have_left_are_forgotten():
    queue = FairQueue()
    for number in range(1000):
        queue.push(number, str(number), 1)
        queue.push(-1, f"gone {number}", 1)
        queue.discard(-1)
        serve(queue)
    assert not queue and len(queue._accounts) <= 1


def test_one_caller_may_fill_a_limit_and_others_still_get_a_share_up_to_twice_it():
    held = Counter()
    for caller in "abcdefgh":
        while has_room(held, caller, 1, 12):
            held[caller] += 1
    assert list(held.values()) == [12, 6, 4, 2]


def test_a_limit_that_many_share_evenly_is_not_passed():
    assert not has_room(dict.fromkeys("abcd", 1), "e", 1, 4)


def test_an_amount_above_the_limit_is_taken_alone_and_shuts_no_one_else_out():
    assert has_room({}, "a", 128, 4) and not has_room({"b": 1}, "a", 128, 4)
    assert has_room({"a": 128}, "b", 1, 4)
