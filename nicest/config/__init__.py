"""Settings: one schema describes every key, and a yacs node holds a run's values."""

from nicest.config.loader import as_options, load_config
from nicest.config.node import Config, changed, settings_under
from nicest.config.schema import Setting, Work, declare, section
from nicest.config.settings import HEAD, SHARED

declare(SHARED)

__all__ = ["HEAD", "Config", "Setting", "Work", "as_options", "changed", "load_config", "section", "settings_under"]
