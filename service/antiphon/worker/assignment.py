"""What a worker process is to serve, and where."""

import secrets
from typing import Any

from msgspec import Struct, convert, field

from antiphon.kinds import KINDS

# The supervisor passes an assignment as JSON in this variable, so no secret shows in `ps`.
ASSIGNMENT_VARIABLE = "ANTIPHON_ASSIGNMENT"


class WorkerSettings(Struct, frozen=True):
    """The settings that are the same for every model."""

    gateway: str  # with commas between several
    secret: str
    log_level: str = "info"
    log_format: str = "text"
    drain_seconds: float = 30
    health_file: str | None = None
    encrypt: bool = False


class WorkerAssignment(Struct):
    """One replica of one model."""

    kind: str
    name: str
    spec: Any  # the kind's own table, with the devices of one replica
    settings: WorkerSettings
    worker_id: str = field(default_factory=lambda: secrets.token_hex(8))

    def __post_init__(self) -> None:
        if isinstance(self.spec, dict):  # as it comes from JSON
            self.spec = convert(self.spec, KINDS[self.kind].spec)

    @property
    def processes(self) -> int:
        kind = KINDS[self.kind]
        return 1 if kind.starts_own_ranks(self.spec) else kind.ranks(self.spec)
