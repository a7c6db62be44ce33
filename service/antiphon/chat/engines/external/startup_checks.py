"""The checks before an external engine loads: its package, its `engine_args`, its variables."""

import dataclasses
import os
import sys
import sysconfig
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from antiphon.chat.engines.sizes import check_sizes
from antiphon.chat.types import ChatSpec
from antiphon.errors import StartupError, suggestion

# Of each card, unless the spec says otherwise. The rest is left for a speech model.
GPU_MEMORY_FRACTION = 0.8
# A replica is one worker on one host, so nothing needs another interface than the loopback.
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def prepare_environment(package: str, variables: Mapping[str, str]) -> None:
    """Require the package, and set each of its variables that the user has not."""
    if find_spec(package) is None:
        raise StartupError(
            f"the {package} engine needs the {package} package, which {sys.executable} lacks. "
            f"In Antiphon's folder, run `scripts/engine-env {package}` and set "
            f'python = ".venv-{package}/bin/python" for this model, '
            f"or run `pip install '.[{package}]'`"
        )
    for name, value in variables.items():
        os.environ.setdefault(name, value)
    # The environment is not activated, and both engines run programs of it, such as ninja.
    programs, path = sysconfig.get_path("scripts"), os.get_exec_path()
    if programs not in path:
        os.environ["PATH"] = os.pathsep.join([programs, *path])


def check_spec(spec: ChatSpec, reserved: Mapping[str, str]) -> None:
    """`reserved` has the `engine_args` that would contradict the spec, and what to set instead."""
    check_sizes(spec)
    plain = ChatSpec(spec.model)
    for name in ("llava", "visual_encoder", "visual_select_layer"):
        if getattr(spec, name) != getattr(plain, name):
            raise StartupError(
                f"the {spec.engine} engine cannot apply {name}: xtuner's LLaVA folders run on "
                'engine = "hf". Use that, or give a LLaVA in transformers\' format as the model'
            )
    if spec.quantization:
        raise StartupError(
            f"quantization is for the hf engine: give {spec.engine} a quantised checkpoint, "
            "or its own setting in engine_args"
        )
    for key, setting in reserved.items():
        if key in spec.engine_args:
            raise StartupError(f"engine_args.{key} is Antiphon's to choose: set {setting} instead")


def with_engine_args(settings: dict[str, Any], engine_args: Mapping[str, Any]) -> dict[str, Any]:
    """`engine_args` laid over `settings`. Their changes to the model's config add up."""
    ours, theirs = settings.get("hf_overrides", {}), engine_args.get("hf_overrides", {})
    if not isinstance(theirs, dict):
        raise StartupError(f"engine_args.hf_overrides must be a table, not {theirs!r}")
    if both := sorted(ours.keys() & theirs.keys()):
        raise StartupError(
            f"engine_args.hf_overrides sets {', '.join(both)}, "
            "which rope_scaling_factor and dynamic_ntk set too"
        )
    overrides = {"hf_overrides": ours | theirs} if ours or theirs else {}
    return settings | dict(engine_args) | overrides


def configure(config_class: Any, settings: Mapping[str, Any]) -> Any:
    """An instance of the engine's own dataclass of settings."""
    known = [field.name for field in dataclasses.fields(config_class)]
    for key in settings:
        if key not in known:
            raise StartupError(
                f"engine_args.{key} is no field of {config_class.__name__}.{suggestion(key, known)}"
            )
    return config_class(**settings)
