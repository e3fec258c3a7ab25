"""Builds the optimizer and the schedule from the SOLVER settings."""

import math
from numbers import Real
from typing import Any

import torch
from torch import nn

from nicest.config import Config, changed
from nicest.config.settings import COSINE, PLATEAU, STEP_DECAY
from sgg.engine.schedule import CosineDecay, Decay, PlateauDecay, Schedule, StepDecay
from sgg.errors import UserError

_STEPS_PER_EPOCH, _SMALLEST_BATCH, _LARGEST_BATCH = 80, 4, 1024


def with_batch_size(cfg: Config, training_images: int) -> Config:
    """Fill in a batch size of -1. With as many steps on any data, a recipe's rate and weight decay carry over."""
    if cfg.SOLVER.IMS_PER_BATCH > 0:
        return cfg
    size = min(max(round(training_images / _STEPS_PER_EPOCH), _SMALLEST_BATCH), _LARGEST_BATCH)
    return changed(cfg, {"SOLVER.IMS_PER_BATCH": size})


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
    decays: dict[str, Decay] = {
        STEP_DECAY: StepDecay(solver.STEPS, solver.GAMMA),
        COSINE: CosineDecay(steps),
        PLATEAU: PlateauDecay(
            plateau.FACTOR, plateau.PATIENCE, plateau.THRESHOLD, plateau.COOLDOWN, plateau.MAX_DECAY_STEP
        ),
    }
    return Schedule(steps, solver.WARMUP_ITERS, solver.WARMUP_FACTOR, decays[solver.SCHEDULE.TYPE])
