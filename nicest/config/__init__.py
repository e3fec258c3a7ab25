"""A run's config: the settings that belong to no part, and loading YAML files and KEY VALUE pairs."""

from nicest.config.loader import as_options, load_config
from nicest.config.settings import SHARED
from sgg.config import HEAD, Config, Setting, Work, changed, section, settings_under
from sgg.config.schema import declare

declare(SHARED)

__all__ = ["HEAD", "Config", "Setting", "Work", "as_options", "changed", "load_config", "section", "settings_under"]
