"""Settings: from flags, then `ANTIPHON_*` variables, then `antiphon.toml`."""

from antiphon.config.loading import CommandLineSettings, load_settings
from antiphon.config.schema import Limits, LmSpec, LmWeights, Settings

__all__ = ["CommandLineSettings", "Limits", "LmSpec", "LmWeights", "Settings", "load_settings"]
