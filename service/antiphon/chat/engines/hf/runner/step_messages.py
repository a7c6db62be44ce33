"""Steps and their results as bytes between ranks: JSON, then the int32 arrays. No pickle."""

from __future__ import annotations

import json
from array import array
from typing import Any

from antiphon.chat.engines.hf.scheduling.scheduler import Chunk, Scoring
from antiphon.chat.engines.hf.scheduling.sequence import SampledToken, SamplingInputs


def encode(items: list[Chunk] | list[SampledToken]) -> bytes:
    arrays = array("i")

    def set_aside(values: array[int]) -> dict[str, int]:
        arrays.extend(values)
        return {"start": len(arrays) - len(values), "stop": len(arrays)}

    return json.dumps(items, default=set_aside).encode() + b"\n" + arrays.tobytes()


def decode_chunks(message: bytes) -> list[Chunk]:
    return [
        chunk._replace(
            sampling=SamplingInputs._make(chunk.sampling) if chunk.sampling else None,
            scoring=Scoring._make(chunk.scoring) if chunk.scoring else None,
        )
        for chunk in map(Chunk._make, _decode(message))
    ]


def decode_sampled(message: bytes) -> list[SampledToken]:
    return [
        SampledToken(id_, own, tuple(map(tuple, top)), rank)
        for id_, own, top, rank in _decode(message)
    ]


def _decode(message: bytes) -> Any:
    text, _, tail = message.partition(b"\n")
    arrays = array("i", tail)
    return json.loads(text, object_hook=lambda place: arrays[place["start"] : place["stop"]])
