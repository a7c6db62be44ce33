"""The lock that a folder's writers take, in whichever process and on whichever host they run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def locked_folder(folder: Path, seconds: float = 30) -> Iterator[None]:
    """It makes the folder, and removes the unfinished files of writers that died.

    So every `atomic_write` into the folder must be made within this. Raises `OSError`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock", mode=0o666).acquire(seconds, poll_interval=0.01)
    except Timeout:
        raise OSError(0, f"another process has kept {folder} locked for {seconds:g} s") from None
    with lock:
        for path in folder.glob(".*.partial"):
            with suppress(OSError):
                path.unlink()
        yield
