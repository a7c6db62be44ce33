"""Finds a model's optional small files. An outage of the hub is an error, not an absence."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from antiphon.chat.model_files.repository import ModelRepo, read_json_object
from antiphon.chat.types import ChatSpec


def with_home_expanded(spec: ChatSpec) -> ChatSpec:
    """transformers would take ~/model for a name on the hub."""
    names = ("model", "adapter", "llava", "visual_encoder")
    expand = os.path.expanduser
    paths: dict[str, Any] = {name: expand(path) for name in names if (path := getattr(spec, name))}
    return replace(spec, **paths, adapters={name: expand(p) for name, p in spec.adapters.items()})


def language_model(spec: ChatSpec) -> str:
    """Where the language model is: a LLaVA folder may hold a whole one, in place of `model`."""
    return spec.llava if spec.llava and model_file(spec.llava, "config.json") else spec.model


def model_file(source: str, name: str) -> Path | None:
    """A file of a model or an adapter, in a folder or on the hub, if it has one of that name."""
    return ModelRepo(source).find(name)


def model_json(source: str, name: str) -> dict[str, Any]:
    """Empty if there is no such file."""
    path = model_file(source, name)
    return read_json_object(path) if path else {}
