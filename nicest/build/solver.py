"""Builds the optimizer and the schedule from the SOLVER settings."""

import logging
import math
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import nn

from nicest.config import Config, changed
from nicest.config.settings import COSINE, PLATEAU, RULE_OF, STEP_DECAY
from sgg.config.schema import SCHEMA
from sgg.data.annotations import Annotations
from sgg.engine.schedule import CosineDecay, Decay, PlateauDecay, Schedule, StepDecay
from sgg.errors import UserError

_STEPS_PER_EPOCH, _SMALLEST_BATCH, _LARGEST_BATCH = 80, 4, 1024

logger = logging.getLogger(__name__)


def fitted_to_data(cfg: Config, train: Annotations) -> Config:
    """Give the config with the batch, the epochs and the warm-up that its rules give on this training split.

    The result has plain numbers and no rule, so all its stages take the same steps, and so does a run from its file.
    """
    solver = cfg.SOLVER
    images = int(np.count_nonzero(train.relation_counts if cfg.MODEL.RELATION_ON else train.object_counts)) or 1
    batch, epochs = _batch_size(cfg, images, len(train)), solver.MAX_EPOCHS
    if images < solver.MORE_EPOCHS_BELOW and epochs * images < solver.MAX_ITER * batch:
        epochs = round(epochs * math.sqrt(solver.MORE_EPOCHS_BELOW / images), 2)
    fitted = {"SOLVER.IMS_PER_BATCH": batch, "SOLVER.MAX_EPOCHS": epochs}
    steps = step_count(changed(cfg, fitted), images)
    if solver.MORE_EPOCHS_BELOW and cfg.DATALOADER.SAMPLER != "uniform":  # its epochs may repeat images
        fitted["SOLVER.MAX_ITER"] = steps
    if solver.MAX_WARMUP_SHARE:
        fitted["SOLVER.WARMUP_ITERS"] = min(solver.WARMUP_ITERS, int(solver.MAX_WARMUP_SHARE * steps))
    return changed(cfg, fitted | {rule: SCHEMA[rule].default for rule in RULE_OF.values()})


def _batch_size(cfg: Config, usable_images: int, all_images: int) -> int:
    """A batch that grows with the data keeps the number of steps, so that the rate and the weight decay carry over."""
    size, limit = cfg.SOLVER.IMS_PER_BATCH, cfg.SOLVER.LARGER_BATCH_ABOVE
    if size == -1:
        size, grown = _SMALLEST_BATCH, all_images / _STEPS_PER_EPOCH
    else:
        grown = size * usable_images / limit if limit else size
    return int(max(size, min(round(grown), _LARGEST_BATCH)))


def build_optimizer(cfg: Config, module: nn.Module) -> torch.optim.Optimizer:
    """Give the optimizer of the SOLVER settings, for the parameters of `module` that require a gradient.

    Any module inside may set the attributes `lr_factor` and `weight_decay_factor`. They multiply the solver's rate and
    decay for all its parameters, and the innermost module that sets one decides. The first group has the main rate.
    """
    solver = cfg.SOLVER
    rate = solver.BASE_LR * (solver.IMS_PER_BATCH if solver.OPTIMIZER == "SGD" else 1)
    trained = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    members: dict[tuple[bool, float, float], list[nn.Parameter]] = {(False, 1, 1): [], (True, 1, 1): []}
    for name, parameter in trained.items():
        kind = ("bias" in name, _factor(module, name, "lr_factor"), _factor(module, name, "weight_decay_factor"))
        members.setdefault(kind, []).append(parameter)
    groups = [
        {
            "params": parameters,
            "lr": rate * (solver.BIAS_LR_FACTOR if is_bias else 1) * lr_factor,
            "weight_decay": (solver.WEIGHT_DECAY_BIAS if is_bias else solver.WEIGHT_DECAY) * decay_factor,
        }
        for (is_bias, lr_factor, decay_factor), parameters in members.items()
    ]
    if solver.OPTIMIZER == "SGD":
        optimizer = torch.optim.SGD(groups, momentum=solver.MOMENTUM, fused=True)
        # Fused SGD makes these at its first step alone, and leaves them unfilled if float16 skips that step.
        optimizer.state.update({weight: {"momentum_buffer": torch.zeros_like(weight)} for weight in trained.values()})
        return optimizer
    return torch.optim.AdamW(groups, betas=(solver.MOMENTUM, 0.999), fused=True)


def _factor(root: nn.Module, parameter_name: str, attribute: str) -> float:
    """The attribute of the innermost module around the parameter that has it, or else 1."""
    path = parameter_name.split(".")
    for depth in reversed(range(len(path))):
        owner = root.get_submodule(".".join(path[:depth]))
        if (factor := getattr(owner, attribute, None)) is not None:
            if not (isinstance(factor, Real) and 0 <= float(factor) < math.inf):
                raise UserError(f"{type(owner).__name__}.{attribute} must be a number from 0 up, not {factor!r}")
            return float(factor)
    return 1


def step_count(cfg: Config, images: int) -> int:
    solver = cfg.SOLVER
    if not solver.MAX_EPOCHS:
        return int(solver.MAX_ITER)
    return int(min(solver.MAX_ITER, math.ceil(solver.MAX_EPOCHS * images / solver.IMS_PER_BATCH)))


def scaled_schedule(cfg: Config, factor: float) -> dict[str, Any]:
    """The settings of a schedule of the same shape, with `factor` times the steps."""
    solver = cfg.SOLVER
    return {
        "SOLVER.MAX_EPOCHS": factor * solver.MAX_EPOCHS,
        "SOLVER.MAX_ITER": math.ceil(factor * solver.MAX_ITER),
        "SOLVER.WARMUP_ITERS": math.ceil(factor * solver.WARMUP_ITERS),
        "SOLVER.VAL_PERIOD": math.ceil(factor * solver.VAL_PERIOD),
        "SOLVER.STEPS": [math.ceil(factor * step) for step in solver.STEPS],
    }


def build_schedule(cfg: Config, steps: int) -> Schedule:
    solver, plateau = cfg.SOLVER, cfg.SOLVER.SCHEDULE
    if 0 < steps <= solver.WARMUP_ITERS:
        logger.warning(
            "training ends after %d steps, inside its warm-up of %d, so the rate never reaches SOLVER.BASE_LR; "
            "lower SOLVER.WARMUP_ITERS, or raise SOLVER.MAX_ITER or SOLVER.MAX_EPOCHS",
            steps,
            solver.WARMUP_ITERS,
        )
    decays: dict[str, Decay] = {
        STEP_DECAY: StepDecay(solver.STEPS, solver.GAMMA),
        COSINE: CosineDecay(max(steps, 1)),
        PLATEAU: PlateauDecay(
            plateau.FACTOR, plateau.PATIENCE, plateau.THRESHOLD, plateau.COOLDOWN, plateau.MAX_DECAY_STEP
        ),
    }
    return Schedule(steps, solver.WARMUP_ITERS, solver.WARMUP_FACTOR, decays[solver.SCHEDULE.TYPE])
