"""The tokens behind a beam's hypotheses, as a tree whose dead branches are collected.

A node comes after its parent in the array. It holds the end and the log-probability of the token
*before* it, as those are only known once the next token starts. The root stands for no token.
"""

import numpy as np
from numpy.typing import NDArray

from antiphon_kernels.jit import Record, helper, kernel

NO_PARENT = -1
_DEAD = -1

NODE = np.dtype(
    [
        *[("parent", "i4"), ("token", "i4"), ("start", "i4"), ("depth", "i4")],
        *[("previous_end", "i4"), ("previous_log_prob", "f4")],
        ("place", "i4"),  # room for `compact` to work in
    ]
)


@helper
def latest_before(nodes: NDArray[np.void], node: int, frame: int) -> int:
    """The last token of a branch that starts before `frame`."""
    while nodes[node].parent != NO_PARENT and nodes[node].start >= frame:
        node = nodes[node].parent
    return node


@kernel
def common_ancestor(nodes: NDArray[np.void], hypotheses: NDArray[np.void]) -> int:
    ancestor = hypotheses[0].head
    for index in range(len(hypotheses)):
        node = hypotheses[index].head
        while node != ancestor:
            node, ancestor = min(node, ancestor), nodes[max(node, ancestor)].parent
    return int(ancestor)


@kernel
def trace(
    nodes: NDArray[np.void], node: int, end: int, log_prob: np.float32, emissions: NDArray[np.void]
) -> None:
    """Fill `emissions` with the tokens up to `node`, whose own end and score are given."""
    for index in range(len(emissions) - 1, -1, -1):
        here: Record = nodes[node]
        emission: Record = emissions[index]
        emission.token, emission.start = here.token, here.start
        emission.end, emission.log_prob = end, log_prob
        node, end, log_prob = here.parent, here.previous_end, here.previous_log_prob


@helper
def compact(nodes: NDArray[np.void], hypotheses: NDArray[np.void]) -> int:
    """Move the nodes behind these hypotheses to the front, and return their number."""
    for node in range(len(nodes)):
        nodes[node].place = _DEAD
    for index in range(len(hypotheses)):
        node = hypotheses[index].head
        while node != NO_PARENT and nodes[node].place == _DEAD:
            nodes[node].place = 0
            node = nodes[node].parent
    count = 0
    for node in range(len(nodes)):
        here: Record = nodes[node]
        if here.place != _DEAD:
            here.place = count
            count += 1
            if here.parent != NO_PARENT:
                here.parent = nodes[here.parent].place
    for index in range(len(hypotheses)):
        hypotheses[index].head = nodes[hypotheses[index].head].place
    for node in range(len(nodes)):
        if nodes[node].place != _DEAD:
            nodes[nodes[node].place] = nodes[node]
    return count
