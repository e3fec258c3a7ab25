"""Settings: every key and its default is in defaults.yaml."""

from nicest.config.loader import Config, changed, load_config, settings_under

__all__ = ["Config", "changed", "load_config", "settings_under"]
