"""What training takes from the config beside the model: its stages, its objective and its sampler."""

import re

from nicest.config import Config
from nicest.config.settings import DETECTOR_STAGE
from sgg.data.annotations import Annotations
from sgg.data.batching.sampling import PairSampler, pair_limits
from sgg.data.statistics import predicate_counts
from sgg.errors import UserError
from sgg.objectives import Objective, Scaled
from sgg.registry import OBJECTIVES, SAMPLERS

_BUILT_IN = ("baseline", "nice", "nist")
_TAKEN = (DETECTOR_STAGE, "features", "changed", "cache", "cleaned", "earlier", "samples", "stages", "tensorboard")

__all__ = ["build_objective", "build_sampler", "pair_limits", "stages_of"]  # plug-ins import pair_limits from here too


def stages_of(cfg: Config) -> list[str]:
    """Those that a run of `cfg` trains, in its order. The built-in ones keep theirs, however they are listed."""
    if not cfg.MODEL.RELATION_ON:
        return [DETECTOR_STAGE]
    listed = list(dict.fromkeys(cfg.PIPELINE.STAGES))
    for name in listed:
        if name in _TAKEN or not re.fullmatch(r"\w[\w-]*", name):
            raise UserError(f"a stage has a folder of its name in the output, so it cannot be called {name!r}")
    built_in = (name for name in _BUILT_IN if name in listed)
    return [next(built_in) if name in _BUILT_IN else name for name in listed]


def build_objective(cfg: Config, name: str, train: Annotations) -> Objective:
    """Build a registered objective, with its losses multiplied by LOSS.SCALE.

    Args:
        cfg: The run's config.
        name: One that LOSS.NAME takes. A stage that chooses its own must return `training.objective_inputs(name)` among
            its `inputs`.
        train: The labels that it will see, from which a reweighted loss counts its weights.
    """
    objective = OBJECTIVES.build(name, cfg, predicate_counts(train), vocabulary=train.vocabulary, train=train)
    return objective if cfg.LOSS.SCALE == 1 else Scaled(objective, cfg.LOSS.SCALE)


def build_sampler(cfg: Config, train: Annotations) -> PairSampler:
    return SAMPLERS.build(cfg.DATALOADER.SAMPLER, cfg, train)
