"""Whose work this is. It follows a request through the gateway's tasks and through a worker's."""

from contextvars import ContextVar

# A key's salted digest or, where there are no keys, an address. Empty for the process's own work.
caller_id: ContextVar[str] = ContextVar("caller_id", default="")
# Set by a worker. The choices of one chat request share it.
job_id: ContextVar[str] = ContextVar("job_id", default="")
