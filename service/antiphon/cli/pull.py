"""`antiphon pull`."""

from typing import Any

from antiphon.cli.flags.chat_model import CHAT_FLAGS
from antiphon.cli.flags.groups import takes
from antiphon.cli.flags.service import FILE_FLAGS, MODEL_FLAGS, settings_from


@takes(FILE_FLAGS, MODEL_FLAGS, CHAT_FLAGS)
def pull(**flags: Any) -> None:
    """Download and prepare everything that `serve` needs, so that it can start offline."""
    from antiphon.cli.private_service import private_service
    from antiphon_kernels.files import cache_dir

    # Starting the service once fills exactly the caches that its next start reads.
    with private_service(settings_from(flags)) as client:
        for model in client.status().models:
            print(f"{model.kind} model ready: {model.source}")
    print(f"Compiled files are in {cache_dir()}")
