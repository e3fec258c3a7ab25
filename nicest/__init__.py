"""Train and score scene graph generation models. All that a program or a plug-in needs can be imported from here."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from nicest.config import Config, Setting, Work
from nicest.dependencies.plugin_code import note_part
from nicest.registry import register_cleaner, register_frozen_half, register_model, register_stage
from sgg.errors import UserError
from sgg.registry import (
    plugin_listeners,
    register_context,
    register_dataset,
    register_head,
    register_hook,
    register_metric,
    register_objective,
    register_sampler,
)

if TYPE_CHECKING:
    from nicest.predicting.predictor import Predictor
    from nicest.public import *

__version__ = "0.2.0.dev1"

plugin_listeners.append(note_part)


def __getattr__(name: str) -> Any:
    """The rest brings torch and matplotlib in, which --help must not wait for."""
    if name == "Predictor":
        return import_module("nicest.predicting.predictor").Predictor
    if name == "graph_picture":
        return import_module("nicest.graph_picture")
    if name == "__all__":
        return [name for name in __dir__() if not name.startswith("_")]
    is_module = find_spec(f"{__name__}.{name}")  # `from nicest import cli` asks here first
    if not name.startswith("_") and not is_module and hasattr(public := import_module("nicest.public"), name):
        return getattr(public, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    """For completion in a notebook."""
    own = ["Config", "Predictor", "Setting", "UserError", "Work", *(name for name in globals() if "register_" in name)]
    return sorted([*own, *vars(import_module("nicest.public"))])
