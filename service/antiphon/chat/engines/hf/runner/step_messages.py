"""Steps and their results as bytes between ranks: JSON, then the int32 arrays. No pickle."""

from __future__ import annotations

import json
from array import array
from typing import Any

from antiphon.chat.engines.hf.scheduling.scheduler import Chunk
from antiphon.chat.engines.hf.scheduling.sequence import SampledToken, SamplingInputs


def encode(items: list[Chunk] | list[SampledToken]) -> bytes:
    arrays = array("i")

    def set_aside(values: array[int]) -> dict[str, int]:
        arrays.extend(values)
        return {"start": len(arrays) - len(values), "stop": len(arrays)}

    return json.dumps(items, default=set_aside).encode() + b"\n" + arrays.tobytes()


def decode_chunks(message: bytes) -> list[Chunk]:
    chunks = map(Chunk._make, _decode(message))
    return [
        c._replace(sampling=SamplingInputs._make(c.sampling)) if c.sampling else c for c in chunks
    ]


def decode_sampled(message: bytes) -> list[SampledToken]:
    return [SampledToken(id_, own, tuple(map(tuple, top))) for id_, own, top in _decode(message)]


def _decode(message: bytes) -> Any:
    text, _, tail = message.partition(b"\n")
    arrays = array("i", tail)
    return json.loads(text, object_hook=lambda place: arrays[place["start"] : place["stop"]])
