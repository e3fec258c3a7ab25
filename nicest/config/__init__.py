"""Settings: every key and its default is in defaults.yaml."""

from nicest.compat.settings import HEAD
from nicest.config.loader import Config, changed, load_config, settings_under

__all__ = ["HEAD", "Config", "changed", "load_config", "settings_under"]
