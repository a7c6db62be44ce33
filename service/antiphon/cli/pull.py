"""`antiphon pull`."""

from typing import Any

from antiphon.cli.flags.chat_model import CHAT_FLAGS
from antiphon.cli.flags.groups import takes
from antiphon.cli.flags.service import FILE_FLAGS, MODEL_FLAGS, settings_from
from antiphon.errors import StartupError


@takes(FILE_FLAGS, MODEL_FLAGS, CHAT_FLAGS)
def pull(**flags: Any) -> None:
    """Download and prepare everything that `serve` needs, so that it can start offline."""
    from antiphon.cli.private_service import private_service
    from antiphon.gateway.server import GatewayServer
    from antiphon_kernels.files import cache_dir

    # Loading each model once fills exactly the caches that the service's next start reads.
    with private_service(settings_from(flags), GatewayServer.load_each_model) as client:
        models = client.status().models
    for model in models:
        if not model.error:
            print(f"{model.kind} model ready: {model.source}")
    print(f"Compiled files are in {cache_dir()}")
    if failures := [model.error for model in models if model.error]:
        raise StartupError("; ".join(failures))
