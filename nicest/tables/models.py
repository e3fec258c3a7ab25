"""The models that a row may name: those of configs/vg/<model>_predcls.yaml, and of configs/boxes/<model>.yaml."""

from pathlib import Path
from typing import Any

import yaml

from nicest.config import HEAD, Config, settings_under
from nicest.config.loader import locate_recipe

BEST = "best"  # only the light feature modes have one
PAPERS = "vg"  # the folder of the papers' recipes
_SUFFIX = "_predcls.yaml"


def model_names() -> list[str]:
    papers = {recipe.name.removesuffix(_SUFFIX) for recipe in _folder(PAPERS).glob(f"*{_SUFFIX}")}
    return sorted(papers.union(recipe.stem for recipe in _folder("boxes").glob("*.yaml")))


def recipe_of(model: str, family: str) -> tuple[Path, dict[str, Any]]:
    """The config file of a model among one folder's, and what to set on top of it.

    A model that has no file there gets the folder's Motifs, with any settings of its recipe in configs/boxes. Those
    leave out the solver, which was tuned for that mode alone.
    """
    if _file(model, family).exists():
        return _file(model, family), {}
    light = _own_keys(_file(model, "boxes"))
    motifs = _file("motifs" if family == PAPERS else "baseline", family)
    return motifs, settings_under(light, *light.keys() - {"_BASE_", "SOLVER"})


def defining_settings(model: str) -> dict[str, Any]:
    """What makes it that model of the papers, in every mode."""
    keys = (f"{HEAD}.{key}" for key in ("PREDICTOR", "CAUSAL", "PREDICT_USE_BIAS"))
    return settings_under(_own_keys(_file(model, PAPERS)), *keys)


def _own_keys(recipe: Path) -> Config:
    """Without those of its base. A recipe that does not exist has none."""
    return Config(yaml.safe_load(recipe.read_bytes()) if recipe.exists() else {})


def _file(model: str, family: str) -> Path:
    return _folder(family) / (model + (_SUFFIX if family == PAPERS else ".yaml"))


def _folder(family: str) -> Path:
    return locate_recipe(Path("configs/vg/base.yaml")).parents[1] / family
