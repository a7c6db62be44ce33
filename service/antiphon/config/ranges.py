"""What every setting must be, beyond its type, so that no worker is the first to find out."""

from collections.abc import Iterator

from antiphon.config.schema import Settings
from antiphon.errors import StartupError, range_in_words, utf8_problem

# Of any number: what the link's messages hold, and what the system's timers take.
_LARGEST = {int: 2**63 - 1, float: 1e9}
_MODEL_RANGES: dict[str, tuple[float, float]] = {
    "tp": (1, 1024),
    "pp": (1, 1024),
    "threads": (1, 4096),
    "beam_size": (1, 65_536),
    "max_batch_size": (1, 65_536),
    "context_length": (1, 2**31 - 1),
    "kv_cache_bytes": (1, 10**14),
    "gpu_reserve_bytes": (0, 10**14),
    "gpu_memory_fraction": (0.001, 1),
    "rope_scaling_factor": (1, 10**6),
    "visual_select_layer": (-1000, 1000),
    "threshold": (0, 2),
    "plugin_rounds": (1, 100),
    "plugin_seconds": (0.001, 3600),
    "unload_after_seconds": (0.001, 10**9),
}


def check_ranges(settings: Settings) -> None:
    for _, name, spec in settings.models():
        for key, (low, high) in _MODEL_RANGES.items():
            if (value := getattr(spec, key, None)) is not None and not low <= value <= high:
                allowed = range_in_words(low, high)
                raise StartupError(f"`{key}` of the model {name!r} must be {allowed}, not {value}")
    for key, value in _values(settings.model_dump(exclude={"api_keys"}, warnings=False), ""):
        if isinstance(value, int | float):
            most = _LARGEST[float if isinstance(value, float) else int]
            if not abs(value) <= most and ".engine_args." not in key:
                raise StartupError(f"{key} must be a number of at most {int(most):,}, not {value}")
        elif problem := utf8_problem(str(value)):
            raise StartupError(f"{key}: {problem}")


def _values(setting: object, key: str) -> Iterator[tuple[str, object]]:
    if isinstance(setting, dict):
        for name, inner in setting.items():
            yield from _values(inner, f"{key}.{name}" if key else name)
    elif isinstance(setting, list | tuple):
        for inner in setting:
            yield from _values(inner, key)
    else:
        yield key, setting
