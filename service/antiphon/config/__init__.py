"""Settings: from flags, then `ANTIPHON_*` variables, then `antiphon.toml`."""

from antiphon.config.loading import CommandLineSettings, load_settings
from antiphon.config.schema import Limits, LmSpec, Settings

__all__ = ["CommandLineSettings", "Limits", "LmSpec", "Settings", "load_settings"]
