"""Loads a transformers model without its progress bars and reports, but never a partial one."""

from typing import Any

from transformers.utils import logging

from antiphon.chat.model_files.lora_adapters import name_keys


def load_pretrained(kind: Any, source: str, **options: Any) -> Any:
    # The hub's download bars do not pass through this hook.
    bars = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        model, report = kind.from_pretrained(source, output_loading_info=True, **options)
    finally:
        logging.set_tqdm_hook(bars)
        logging.set_verbosity(verbosity)
    if report["missing_keys"]:  # transformers would serve random weights in their place
        raise ValueError(f"the checkpoint lacks {name_keys(report['missing_keys'])}")
    return model
