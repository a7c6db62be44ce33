"""Reading slices of a checkpoint's tensors, without ever holding a whole file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from antiphon.chat.model_files.repository import ModelRepo
from antiphon.errors import StartupError

Index = tuple[int | slice, ...]

_MODEL_FILES = ("model.safetensors", "pytorch_model.bin")


class Checkpoint:
    """Tensors in safetensors or PyTorch files, whole or in shards with an index."""

    def __init__(self, repository: ModelRepo, filenames: Sequence[str] = _MODEL_FILES) -> None:
        """`filenames` are the names that an unsharded file may have, the preferred one first."""
        self.name = repository.name
        self._repository = repository
        self._stored_as: dict[str, str] = {}
        self._unpickle = lru_cache(1)(lambda p: torch.load(p, "cpu", weights_only=True, mmap=True))
        for filename in filenames:
            if path := repository.find(filename):
                with self._opened(path) as file:
                    self._files = dict.fromkeys(file.keys(), filename)
                return
            if repository.find(index := f"{filename}.index.json"):
                self._files = repository.read_json(index).get("weight_map", {})
                return
        raise repository.lacks(f"weights: expected {' or '.join(filenames)}")

    def rename(self, prefixes: Mapping[str, str]) -> None:
        """Know each key that starts with one of `prefixes` by its other start too."""
        for key, filename in list(self._files.items()):
            for old, new in prefixes.items():
                if key.startswith(old):
                    alias = new + key.removeprefix(old)
                    self._files[alias], self._stored_as[alias] = filename, key

    def __contains__(self, key: str) -> bool:
        return key in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def shape(self, key: str) -> tuple[int, ...]:
        with self._opened(self._path(key)) as file:
            key = self._stored_as.get(key, key)
            shape = file[key].shape if isinstance(file, dict) else file.get_slice(key).get_shape()
        return tuple(shape)

    def read(self, key: str, shape: tuple[int, ...], index: Index = (slice(None),)) -> Tensor:
        """Part of a tensor that must have `shape`. It may be a view of the mapped file."""
        if (found := self.shape(key)) != shape:
            raise StartupError(
                f"{key} in {self.name} has shape {list(found)}, but the model needs {list(shape)}"
            )
        with self._opened(self._path(key)) as file:
            key = self._stored_as.get(key, key)
            whole = file[key].detach() if isinstance(file, dict) else file.get_slice(key)
            tensor: Tensor = whole[index]
        if not tensor.is_floating_point() or tensor.element_size() == 1:
            raise StartupError(
                f"{key} in {self.name} is quantised to {tensor.dtype}, "
                "but its config has no quantization_config"
            )
        return tensor

    def _path(self, key: str) -> Path:
        if key not in self._files:
            raise StartupError(f"the checkpoint of {self.name} lacks {key}")
        return self._repository.require(self._files[key])

    @contextmanager
    def _opened(self, path: Path) -> Iterator[Any]:
        """A safetensors file, or else a dict of tensors."""
        try:
            if path.suffix == ".safetensors":
                with safe_open(path, "pt") as file:  # anew, so that read pages do not pile up
                    yield file
            else:
                yield self._unpickle(path)
        except Exception as error:
            raise StartupError(f"{path} is damaged or incomplete: {error}") from error
