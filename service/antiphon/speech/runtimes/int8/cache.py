"""Converted weights, kept in the cache folder and mapped from there, so replicas share them."""

import hashlib
import logging
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import torch
from filelock import FileLock
from torch import Tensor

from antiphon.speech.runtimes.heap import trim_heap
from antiphon_kernels.disk_cache import mark_used, trim
from antiphon_kernels.files import atomic_write, cache_dir

logger = logging.getLogger(__name__)

_FORMAT = 2  # raise it when the rounding, the layout or the choice of tensors changes

Tensors = dict[str, Tensor]
Opened = TypeVar("Opened")


def cache_path(files: list[Path]) -> Path:
    """One file for each checkpoint's place, so weights that are saved again replace the old."""
    digest = hashlib.sha256(bytes(files[0].resolve())).hexdigest()[:24]
    return cache_dir() / "int8" / f"{digest}-v{_FORMAT}.pt"


def open_cached(
    files: list[Path],
    settings: str,
    convert: Callable[[], Tensors],
    use: Callable[[Tensors], Opened],
) -> tuple[Opened, list[str]]:
    """What `use` makes of the tensors, and notes. They are converted again if it raises."""
    path = cache_path(files)
    stamp = repr([settings, *((file.stat().st_size, file.stat().st_mtime_ns) for file in files)])
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))  # replicas start together
        except OSError as error:
            logger.debug("cannot lock %s: %s", path, error)
        try:
            if path.exists():
                mark_used(path)
                return use(_read(path, stamp)), []
        except Exception as error:
            logger.warning("the int8 weights in %s are of no use: %s", path, error)
        tensors = convert()
        try:
            for unfinished in path.parent.glob(f".{path.name}.*.partial"):  # of a killed worker
                unfinished.unlink()
            with atomic_write(path) as file:
                torch.save({"stamp": stamp, "tensors": tensors}, file)
        except (OSError, RuntimeError) as error:  # torch reports a full disk as the second
            note = f"the int8 weights are made anew at each start: cannot write {path}: {error}"
            logger.warning("%s", note)
            return use(tensors), [note]
        trim(path)
        tensors.clear()
        trim_heap()
        opened = use(_read(path, stamp))
        logger.info("later starts will read the int8 weights from %s", path)
        return opened, []


def _read(path: Path, stamp: str) -> Tensors:
    saved = torch.load(path, mmap=True, weights_only=True)
    if saved["stamp"] != stamp:
        raise ValueError("the model's files have changed")
    with zipfile.ZipFile(path) as archive:
        if archive.testzip():
            raise ValueError("a checksum is wrong")
    tensors: Tensors = saved["tensors"]
    return tensors
