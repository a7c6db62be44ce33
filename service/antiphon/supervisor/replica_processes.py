"""The running processes of one replica. They live and die together."""

import asyncio
import os
import secrets
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from antiphon.errors import StartupError
from antiphon.worker.assignment import ASSIGNMENT_VARIABLE, WorkerAssignment

_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"


@dataclass
class _RankProcess:
    process: asyncio.subprocess.Process
    lifeline: socket.socket
    exited: asyncio.Task[int]

    def failure_report(self) -> str:
        with suppress(OSError):
            return self.lifeline.recv(8192, socket.MSG_DONTWAIT).decode(errors="replace")
        return ""

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)


class ReplicaProcesses:
    def __init__(self, assignment: WorkerAssignment) -> None:
        self._assignment = assignment
        self._python = assignment.spec.python or sys.executable
        self._ranks: list[_RankProcess] = []
        self.worker_id = secrets.token_hex(8)

    @property
    def pids(self) -> list[int]:
        return [rank.process.pid for rank in self._ranks if not rank.exited.done()]

    async def start(self) -> None:
        assignment = msgspec.structs.replace(self._assignment, worker_id=self.worker_id)
        shared = {ASSIGNMENT_VARIABLE: msgspec.json.encode(assignment).decode()}
        for variables in _rank_variables(assignment.processes):
            await self._start_rank(variables | shared)

    async def failure(self) -> str:
        """Wait until any rank exits, and say why it did."""
        exits = [rank.exited for rank in self._ranks]
        await asyncio.wait(exits, return_when=asyncio.FIRST_COMPLETED)
        number, rank = next((n, rank) for n, rank in enumerate(self._ranks) if rank.exited.done())
        who = f"rank {number}" if len(self._ranks) > 1 else "its process"
        return rank.failure_report() or f"{who} {_how_it_ended(rank.exited.result())}"

    async def stop(self, grace: float) -> None:
        """Give rank 0 `grace` seconds to close the group, then kill whatever is left of it."""
        try:
            if self._ranks and grace:
                with suppress(ProcessLookupError):
                    os.kill(self._ranks[0].process.pid, signal.SIGTERM)
                await asyncio.wait([self._ranks[0].exited], timeout=grace)
        finally:
            for rank in self._ranks:
                rank.signal(signal.SIGKILL)
                rank.lifeline.close()
        await asyncio.gather(*(rank.exited for rank in self._ranks))

    async def _start_rank(self, variables: dict[str, str]) -> None:
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                process = await asyncio.create_subprocess_exec(
                    *(self._python, "-P", "-m", "antiphon.worker"),
                    stdin=theirs.fileno(),
                    stdout=2,  # standard output is the command's own
                    env={"GLOO_SOCKET_IFNAME": _LOOPBACK, **os.environ, **variables},
                    start_new_session=True,  # Ctrl-C reaches only us, and we stop it in order
                )
        except OSError as error:
            ours.close()
            raise StartupError(f"cannot run {self._python}: {error.strerror}") from error
        self._ranks.append(_RankProcess(process, ours, asyncio.create_task(process.wait())))


def _rank_variables(size: int) -> list[dict[str, str]]:
    """What torchrun would set for each rank."""
    if size == 1:
        return [{}]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    group = {"WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(size)}
    group |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    return [group | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(size)]


def _how_it_ended(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = " (out of memory?)" if -status == signal.SIGKILL else ""
    return f"was ended by signal {-status}{hint}"
