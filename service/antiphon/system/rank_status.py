"""What a rank says about itself in `/v1/status`, and what can be told of one before it starts."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class RankStatus:
    rank: int
    pid: int
    host: str
    device: str
    paths: dict[str, str]  # the code that runs each part, such as {"decoder": "triton+graph"}
    shard: dict[str, str] = field(default_factory=dict)  # such as {"layers": "0-14"}
    weight_bytes: int | None = None
    notes: tuple[str, ...] = ()  # why a faster path was passed over
    batches: int = 0  # passes through the model since it started, on rank 0
    batch_items: int = 0  # the clips or sequences in those passes, summed
    threads: int | None = None  # that a speech model runs on at present


class Forecast(NamedTuple):
    """The paths that a model is expected to take on a device, told without its weights."""

    paths: dict[str, str]
    notes: tuple[str, ...] = ()
