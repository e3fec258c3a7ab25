"""What a setting is, and the config that holds a run's values."""

from sgg.config.node import Config, changed, settings_under
from sgg.config.schema import HEAD, Setting, Work, section

__all__ = ["HEAD", "Config", "Setting", "Work", "changed", "section", "settings_under"]
