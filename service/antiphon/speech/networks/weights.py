"""Where a network that is built from named tensors gets them."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers.utils import SAFE_WEIGHTS_NAME, WEIGHTS_NAME
from transformers.utils.hub import cached_file

from antiphon.speech.networks.layers import Affine, Dense, joined

_MAPPED_BYTES = 128 << 20  # that are read from a pickled file before it is mapped anew


class Weights(Protocol):
    """Names are those of transformers' checkpoints."""

    def tensor(self, name: str) -> Tensor: ...

    def linear(self, *names: str, bias: bool) -> nn.Module:
        """Linear layers, or convolutions of width 1, side by side over one [..., inputs]."""


class PlainWeights:
    """The weights as they are."""

    def __init__(self, read: Callable[[str], Tensor]) -> None:
        self._read = read

    def tensor(self, name: str) -> Tensor:
        return self._read(name)

    def linear(self, *names: str, bias: bool) -> nn.Module:
        return Dense(self.affine(names, bias))

    def affine(self, names: Sequence[str], bias: bool) -> Affine:
        def read(part: str) -> Tensor:
            return joined([self._read(f"{name}.{part}") for name in names])

        return Affine(read("weight").flatten(1), read("bias") if bias else None)


class StreamedWeights(PlainWeights):
    """Each matrix is read whenever it is used, so the model is never whole in memory."""

    def linear(self, *names: str, bias: bool) -> nn.Module:
        return _Streamed(lambda: Dense(self.affine(names, bias)))


class _Streamed(nn.Module):
    def __init__(self, load: Callable[[], nn.Module]) -> None:
        super().__init__()
        self._load = load

    def forward(self, hidden: Tensor) -> Tensor:
        output: Tensor = self._load()(hidden)
        return output


class Checkpoint:
    """The weight files of a hub id or a folder, which are fetched if need be."""

    def __init__(self, source: str) -> None:
        self.files = _weight_files(source)
        self._file_of: dict[str, Path] = {}
        self._unpickle, self._bytes_read = lru_cache(1)(_pickled), 0
        for path in self.files:
            if path.suffix == ".bin":
                self._file_of |= dict.fromkeys(self._unpickle(path), path)
            else:
                with safe_open(path, "pt") as file:
                    self._file_of |= dict.fromkeys(file.keys(), path)

    @property
    def names(self) -> list[str]:
        return list(self._file_of)

    def read(self, name: str) -> Tensor:
        """A tensor in fp32. No file stays mapped for long, so its pages do not add up."""
        if name not in self._file_of:
            raise ValueError(f"it has no weights for {name}")
        if (path := self._file_of[name]).suffix == ".bin":
            return self._read_pickled(path, name)
        with safe_open(path, "pt") as file:
            tensor: Tensor = file.get_tensor(name).to(torch.float32, copy=True)
        return tensor

    def _read_pickled(self, path: Path, name: str) -> Tensor:
        """Unpickling takes time for every tensor in the file, so one mapping serves many reads."""
        mapped = self._unpickle(path)[name]
        self._bytes_read += mapped.nbytes
        if self._bytes_read > _MAPPED_BYTES:
            self._unpickle.cache_clear()
            self._bytes_read = 0
        return mapped.to(torch.float32, copy=True)


def _pickled(path: Path) -> dict[str, Tensor]:
    """As transformers saved models until 2023."""
    tensors: dict[str, Tensor] = torch.load(path, "cpu", mmap=True, weights_only=True)
    return tensors


def _weight_files(source: str) -> list[Path]:
    def fetch(name: str) -> Path:
        return Path(str(cached_file(source, name)))

    errors = []
    for whole in (SAFE_WEIGHTS_NAME, WEIGHTS_NAME):
        try:
            return [fetch(whole)]
        except OSError as error:
            errors.append(error)
        try:
            index = json.loads(fetch(f"{whole}.index.json").read_bytes())
        except OSError:
            continue
        return [fetch(name) for name in sorted(set(index["weight_map"].values()))]
    raise errors[0]
