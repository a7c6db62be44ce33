"""`antiphon pull`."""

from typing import Any

from antiphon.cli.flags.chat_model import CHAT_FLAGS
from antiphon.cli.flags.groups import takes
from antiphon.cli.flags.service import FILE_FLAGS, MODEL_FLAGS, settings_from
from antiphon.errors import StartupError
from antiphon.kinds import KINDS


@takes(FILE_FLAGS, MODEL_FLAGS, CHAT_FLAGS)
def pull(**flags: Any) -> None:
    """Download and prepare everything that `serve` needs, so that it can start offline."""
    from antiphon.cli.private_service import private_service
    from antiphon.gateway.server import GatewayServer
    from antiphon_kernels.files import cache_dir

    # Loading each model once fills exactly the caches that the service's next start reads.
    settings = settings_from(flags)
    with private_service(settings, GatewayServer.load_each_model) as client:
        status = client.status()
    failures = []
    for model in (*status.models, *status.other_models):
        if not model.error:
            print(f"{model.kind} model ready: {model.source}")
        elif KINDS[model.kind].comes_with and model.kind in settings.kinds_with_defaults:
            print(f"{model.kind} model not ready: {model.source}")  # the log has said why
        else:
            failures.append(model.error)
    print(f"Compiled files are in {cache_dir()}")
    if failures:
        raise StartupError("; ".join(failures))
