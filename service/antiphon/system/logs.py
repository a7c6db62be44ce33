"""Log lines, as text or JSON, in one form for every process. They hold no keys, audio or text."""

import json
import logging
import os
import time
from contextvars import ContextVar
from datetime import UTC, datetime

# Set by the gateway for each request, and by a worker for each job of that request.
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
# Set by the gateway for each request, whose line then shows the last error that it was sent.
request_errors: ContextVar[list[str]] = ContextVar("request_errors")


class _TextFormatter(logging.Formatter):
    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process

    def format(self, record: logging.LogRecord) -> str:
        request = f" [{request_id.get()}]" if request_id.get() else ""
        clock = self.formatTime(record, "%H:%M:%S")
        return f"{clock} {record.levelname:<7} {self._process}{request}: {super().format(record)}"


class _JsonFormatter(_TextFormatter):
    """Adds the keys of `extra={"fields": ...}` to the line."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": self._process,
            "request_id": request_id.get(),
            "message": record.getMessage(),
            "traceback": self.formatException(record.exc_info) if record.exc_info else None,
            **getattr(record, "fields", {}),
        }
        return json.dumps({key: value for key, value in line.items() if value is not None})


class _LibraryLogger(logging.Logger):
    """For a library that, whenever it is imported, adds a plain-text handler of its own."""

    propagate = property(lambda _: True, lambda _, value: None)

    def addHandler(self, hdlr: logging.Handler) -> None:
        pass


class RepeatFilter(logging.Filter):
    """Lets each line that begins in one of these ways through once a minute, with no traceback."""

    def __init__(self, *beginnings: str) -> None:
        super().__init__()
        self._beginnings = beginnings
        self._quiet_until: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        line = str(record.msg).partition("\n")[0]
        if not line.startswith(self._beginnings):
            return True
        if (now := time.monotonic()) < self._quiet_until.get(line, now):
            return False
        self._quiet_until[line] = now + 60
        record.msg, record.exc_info = line, None
        return True


def configure_logging(process: str, level: str = "info", form: str = "text") -> None:
    """Send Antiphon's lines from `level` up, and other libraries' warnings, to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter(process) if form == "json" else _TextFormatter(process))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for name in ("antiphon", "antiphon_kernels"):
        logging.getLogger(name).setLevel(level.upper())
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes bad uploads
    for library in map(logging.getLogger, ("huggingface_hub", "transformers")):
        library.__class__, library.handlers = _LibraryLogger, []
    if form == "json":
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # transformers' too
