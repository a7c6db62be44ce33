"""The book-keeping of the paged KV cache: which blocks are in use, and what they hold."""

import hashlib
from collections import OrderedDict

BLOCK_SIZE = 32  # tokens


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_SIZE)


def chain(previous: bytes, content: bytes) -> bytes:
    """The key of a block: a digest of its content and of everything before it."""
    return hashlib.sha256(previous + content).digest()


class BlockPool:
    """A block that nobody holds keeps its content, and its key, until its room is needed."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._holders = [0] * size
        self._idle: OrderedDict[int, None] = OrderedDict.fromkeys(range(size))  # oldest first
        self._blocks: dict[bytes, int] = {}
        self._keys: dict[int, bytes] = {}

    @property
    def available(self) -> int:
        return len(self._idle)

    def find(self, key: bytes) -> int | None:
        return self._blocks.get(key)

    def is_idle(self, block: int) -> bool:
        return block in self._idle

    def allocate(self) -> int:
        block = next(iter(self._idle))
        if block in self._keys:
            del self._blocks[self._keys.pop(block)]
        self.hold(block)
        return block

    def hold(self, block: int) -> None:
        self._holders[block] += 1
        self._idle.pop(block, None)

    def publish(self, block: int, key: bytes) -> None:
        """Offer a full block for reuse."""
        if key not in self._blocks:
            self._blocks[key], self._keys[block] = block, key

    def release(self, block: int) -> None:
        self._holders[block] -= 1
        if not self._holders[block]:
            self._idle[block] = None
            if block not in self._keys:
                self._idle.move_to_end(block, last=False)
