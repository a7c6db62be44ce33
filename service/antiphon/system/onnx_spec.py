"""The keys that the tables of voices and speaker models share. Safe to import anywhere."""

from dataclasses import dataclass, replace
from typing import Literal, Self


@dataclass(frozen=True, kw_only=True)
class OnnxSpec:
    """How a small model is run: on the CPU, and from its first request on."""

    devices: tuple[Literal["cpu"], ...] = ("cpu",)  # one replica for each
    threads: int | None = None
    aliases: tuple[str, ...] = ()
    python: str | None = None
    load: Literal["at_start", "on_demand"] = "on_demand"
    unload_after_seconds: float | None = None

    def replicas(self) -> list[Self]:
        return [replace(self, devices=(device,)) for device in self.devices or ("cpu",)]
