"""Files from the hub, where one that a model lacks is told from one that cannot be had now."""

import logging
import os
from pathlib import Path

from antiphon.errors import StartupError
from antiphon.system.checkpoints import local_folder
from antiphon.system.wording import first_line

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5


class NotCached(StartupError):
    """Whether the model has the file is unknown, and will stay so: the cache is all there is."""


def hub_file(model: str, filename: str, revision: str | None = None) -> Path | None:
    """From the cache, or else downloaded. None if the model has no such file."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        cached = hub.try_to_load_from_cache(model, filename, revision=revision)
        if cached is not None and not isinstance(cached, str):
            return None
        return Path(cached or hub.hf_hub_download(model, filename, revision=revision))
    except Exception as error:
        wrapped = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
        cause = wrapped or error
        status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None
        if status == 404 and not isinstance(cause, errors.RepositoryNotFoundError):
            return None
        failure = f"cannot be fetched from the hub: {first_line(cause)}"
        if not (revision or local_folder(model)):
            kind = NotCached if hub.constants.HF_HUB_OFFLINE else StartupError
            raise kind(f"{model} is not a folder, and {failure}") from error
        kind = NotCached if hub.constants.HF_HUB_OFFLINE or status in (401, 403) else StartupError
        raise kind(f"{filename} of {model} is not in the cache, and {failure}") from error


def use_cache_if_offline(model: str) -> None:
    """If `model` is downloaded and the hub is down, stop asking it.

    That spares the whole process, and those that it starts, half a minute of retries for each file.
    """
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    try:
        cached = isinstance(hub.try_to_load_from_cache(model, "config.json"), str)
    except HFValidationError:  # a folder
        return
    if not cached or hub.constants.HF_HUB_OFFLINE:
        return
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(model, "config.json"), timeout=_TIMEOUT_SECONDS)
    except Exception as error:  # its HTTP library, and so the kinds of error, differ by version
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        if status and status < 500 and status != 429:
            return
        log.warning("the hub cannot be reached, so %s is loaded from the cache", model)
        hub.constants.HF_HUB_OFFLINE = True
        os.environ["HF_HUB_OFFLINE"] = "1"
