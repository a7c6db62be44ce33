"""Spares a process with no network the hub's retries, which take half a minute for each file."""

import logging
import os

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5


def use_cache_if_offline(model: str) -> None:
    """If `model` is downloaded and the hub gives no answer at all, stop asking it.

    That holds for the whole process, and for those that it starts.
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
    except HfHubHTTPError:
        return
    except Exception:  # its HTTP library, and so the kinds of error, differ between versions
        log.warning("the hub cannot be reached, so %s is loaded from the cache", model)
        hub.constants.HF_HUB_OFFLINE = True
        os.environ["HF_HUB_OFFLINE"] = "1"
