"""Logs how far a model's download has come. The hub's own bars show only on a terminal."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from antiphon.system.checkpoints import checkpoint_bytes
from antiphon.system.memory import gigabytes

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 3


@contextmanager
def download_progress(model: str) -> Iterator[None]:
    done = threading.Event()
    threading.Thread(
        target=_log_progress, args=(model, done, set(_blobs(model, "*.incomplete"))), daemon=True
    ).start()
    try:
        yield
    finally:
        done.set()


def _log_progress(model: str, done: threading.Event, abandoned: set[Path]) -> None:
    """`abandoned` are the partial files that were there before, such as a killed process's."""
    total, shown = None, 0
    while not done.wait(_PROGRESS_SECONDS):
        blobs = set(_blobs(model, "*")) - abandoned
        if not any(blob.suffix == ".incomplete" for blob in blobs):
            continue
        with suppress(OSError):  # a file was completed meanwhile
            if (fetched := sum(blob.stat().st_size for blob in blobs)) > shown:
                total = checkpoint_bytes(model) if total is None else total
                shown = fetched
                of_total = f" of {gigabytes(total)}" if total >= fetched else ""
                log.info("downloading %s: %s%s", model, gigabytes(fetched), of_total)


def _blobs(model: str, pattern: str) -> list[Path]:
    from huggingface_hub.constants import HF_HUB_CACHE

    return list(Path(HF_HUB_CACHE, f"models--{model.replace('/', '--')}", "blobs").glob(pattern))
