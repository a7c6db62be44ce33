"""Whether calls that overlapped in time could have been made one after another."""

from collections.abc import Callable
from typing import NamedTuple


class Call(NamedTuple):
    began: int
    ended: int
    step: Callable  # from a state to the next one and the reply, as if it ran alone
    reply: object


def is_linearizable(calls, state):
    """Is there an order that gives these replies, with no call before one that had ended?"""
    tried = set()

    def search(left, state):
        if (left, state) in tried:
            return False
        tried.add((left, state))
        first_end = min((calls[index].ended for index in left), default=0)
        for index in left:
            after, reply = calls[index].step(state)
            may_be_next = calls[index].began <= first_end and reply == calls[index].reply
            if may_be_next and search(left - {index}, after):
                return True
        return not left

    return search(frozenset(range(len(calls))), state)
