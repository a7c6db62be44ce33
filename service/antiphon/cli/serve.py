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
from antiphon.system.signals import TERMINATING, exit_at_once, handled_by, is_ignored

if TYPE_CHECKING:
    from antiphon.config import Settings


@takes(FILE_FLAGS, GATEWAY_FLAGS, MODEL_FLAGS, CHAT_FLAGS)
def serve(**flags: Any) -> None:
    """Run the service: the gateway, which has the API, and the workers of every model."""
    _run_gateway(settings_from(flags), supervise=True)


@takes(FILE_FLAGS, GATEWAY_FLAGS)
def gateway(**flags: Any) -> None:
    """Run the gateway alone, for workers to join."""
    _run_gateway(settings_from(flags, default_models=False), supervise=False)


@takes(FILE_FLAGS, MODEL_FLAGS, CHAT_FLAGS, but=("data_dir", "lms", "python"))
def worker(
    name: Annotated[
        str | None,
        typer.Argument(help="Which model, if the configuration names several."),
    ] = None,
    gateway: Annotated[
        list[str] | None,
        option("ADDRESS", "A gateway to join; tcp://127.0.0.1:8001 by default. Repeatable."),
    ] = None,
    device: Annotated[
        list[str] | None, option("cpu|cuda:N", "In place of the configured devices. Repeatable.")
    ] = None,
    **flags: Any,
) -> None:
    """Run one model for gateways that run elsewhere.

    Under torchrun, each process is one rank of that model.
    """
    from antiphon.supervisor.assignments import joining_worker
    from antiphon.worker.run import run_worker

    settings = settings_from(flags | {"gateway": gateway or None}, default_models=False)
    try:
        with handled_by(signal.SIG_DFL, *TERMINATING):  # until it serves, it has nothing to finish
            run_worker(joining_worker(settings, name, device or ()))
    except Unavailable as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # a thread that waits for a dead rank would keep the process


def _run_gateway(settings: "Settings", *, supervise: bool) -> None:
    with handled_by(exit_at_once, signal.SIGINT):
        from antiphon.gateway.server import GatewayServer

    async def run() -> None:
        server = GatewayServer(settings, supervise=supervise)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
        if not is_ignored(signal.SIGHUP):  # which may come twice, so it never ends the wait
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, server.drain)
        await server.run(server.describe_models)

    configure_logging("gateway", settings.log_level, settings.log_format)
    asyncio.run(run())
