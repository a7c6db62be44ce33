"""What speakers are called."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, count, islice, product
from string import ascii_uppercase


def anonymous_names(taken: Collection[str] = ()) -> Iterator[str]:
    """A, B and so on, as OpenAI's are, and AA after Z."""
    names = ("".join(name) for size in count(1) for name in product(ascii_uppercase, repeat=size))
    return (name for name in names if name not in taken)


def channel_name(channel: int, known: Sequence[str]) -> str:
    """The known names are those of the first channels."""
    return next(islice(chain(known, anonymous_names(known)), channel, None))
