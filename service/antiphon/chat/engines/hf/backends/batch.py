"""A step's chunks as flat tensors, which reach the device in one copy."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.chat.engines.hf.scheduling.scheduler import Chunk


class Batch(NamedTuple):
    """All int32. Tokens lie chunk after chunk, and chunks are in the order of their adapters."""

    tokens: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    prompt_lengths: Tensor  # [tokens]
    adapters: Tensor  # [tokens]: an index among the adapters, or their number for none
    tables: Tensor  # [tokens]: where in `blocks` the token's sequence begins
    starts: Tensor  # [chunks + 1]: each chunk's first token
    outputs: Tensor  # [samples]: the tokens whose logits are wanted
    blocks: Tensor  # every sequence's cache blocks, end to end
    longest: int  # tokens in the longest chunk


class PackedBatch(NamedTuple):
    values: Tensor  # the fields of a `Batch` end to end, on the CPU
    sizes: list[int]  # of all the fields but `blocks`
    longest: int

    def view(self, values: Tensor) -> Batch:
        """The batch that lies in `values`: our own or a copy, which may have room to spare."""
        tokens, positions, lengths, adapters, tables, starts, outputs, blocks = values.split(
            [*self.sizes, len(values) - sum(self.sizes)]
        )
        return Batch(
            tokens, positions, lengths, adapters, tables, starts, outputs, blocks, self.longest
        )

    def to(self, device: torch.device) -> Batch:
        return self.view(self.values.to(device))


def adapter_index(chunk: Chunk, adapters: Sequence[str | None]) -> int:
    return adapters.index(chunk.adapter) if chunk.adapter in adapters else len(adapters)


def pack(chunks: Sequence[Chunk], adapters: Sequence[str | None]) -> PackedBatch:
    fields = [array("i") for _ in range(8)]
    tokens, positions, prompt_lengths, adapter_indices, tables, starts, outputs, blocks = fields
    starts.append(0)
    for chunk in chunks:
        count = len(chunk.tokens)
        tokens += chunk.tokens
        positions.extend(range(chunk.start, chunk.start + count))
        prompt_lengths.extend([chunk.prompt_length] * count)
        adapter_indices.extend([adapter_index(chunk, adapters)] * count)
        tables.extend([len(blocks)] * count)
        starts.append(len(tokens))
        outputs.extend(len(tokens) - count + place for place in chunk.outputs)
        blocks += chunk.blocks
    values = torch.frombuffer(bytearray().join(fields), dtype=torch.int32)
    longest = max(len(chunk.tokens) for chunk in chunks)
    return PackedBatch(values, [len(field) for field in fields[:-1]], longest)
