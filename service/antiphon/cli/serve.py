"""`antiphon serve`, and its two halves: `antiphon gateway` and `antiphon worker`."""

import asyncio
import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from antiphon.cli.flags.chat_model import CHAT_FLAGS
from antiphon.cli.flags.groups import option, takes
from antiphon.cli.flags.service import FILE_FLAGS, GATEWAY_FLAGS, MODEL_FLAGS, settings_from
from antiphon.errors import Unavailable
from antiphon.system.logs import configure_logging

if TYPE_CHECKING:
    from antiphon.config import Settings


@takes(FILE_FLAGS, GATEWAY_FLAGS, MODEL_FLAGS, CHAT_FLAGS)
def serve(**flags: Any) -> None:
    """Run the gateway and the workers of every model."""
    _run_gateway(settings_from(flags), supervise=True)


@takes(FILE_FLAGS, GATEWAY_FLAGS)
def gateway(**flags: Any) -> None:
    """Run the gateway alone, for workers to join."""
    _run_gateway(settings_from(flags, default_models=False), supervise=False)


@takes(FILE_FLAGS, MODEL_FLAGS, CHAT_FLAGS, but=("data_dir", "lms", "python"))
def worker(
    name: Annotated[
        str | None,
        typer.Argument(help="The table to serve, if the configuration has several models."),
    ] = None,
    gateway: Annotated[
        str | None, option("ADDRESS", "The gateway to join; tcp://127.0.0.1:8001 by default.")
    ] = None,
    device: Annotated[
        list[str] | None, option("cpu|cuda:N", "In place of the table's devices. Repeatable.")
    ] = None,
    **flags: Any,
) -> None:
    """Run one replica of one model, or under torchrun one rank of it, and join a gateway."""
    from antiphon.supervisor.assignments import joining_worker
    from antiphon.worker.run import run_worker

    settings = settings_from(flags | {"gateway": gateway}, default_models=False)
    try:
        run_worker(joining_worker(settings, name, device or ()))
    except Unavailable as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # a thread that waits for a dead rank would keep the process


def _run_gateway(settings: "Settings", *, supervise: bool) -> None:
    from antiphon.gateway.server import GatewayServer

    async def run() -> None:
        server = GatewayServer(settings, supervise=supervise)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
        await server.run(server.describe_models)

    configure_logging("gateway", settings.log_level, settings.log_format)
    asyncio.run(run())
