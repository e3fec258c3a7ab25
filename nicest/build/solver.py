"""Builds the optimizer and the schedule from the SOLVER settings."""

import math

import torch
from torch import nn

from nicest.config import Config
from sgg.engine.schedule import CosineDecay, Decay, PlateauDecay, Schedule, StepDecay

PLATEAU = "WarmupReduceLROnPlateau"


def build_optimizer(cfg: Config, module: nn.Module) -> torch.optim.Optimizer:
    solver = cfg.SOLVER
    rate = solver.BASE_LR * (solver.IMS_PER_BATCH if solver.OPTIMIZER == "SGD" else 1)
    trained = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    weights = [parameter for name, parameter in trained.items() if "bias" not in name]
    biases = [parameter for name, parameter in trained.items() if "bias" in name]
    groups = [
        {"params": weights, "lr": rate, "weight_decay": solver.WEIGHT_DECAY},
        {"params": biases, "lr": rate * solver.BIAS_LR_FACTOR, "weight_decay": solver.WEIGHT_DECAY_BIAS},
    ]
    if solver.OPTIMIZER == "SGD":
        return torch.optim.SGD(groups, momentum=solver.MOMENTUM)
    return torch.optim.AdamW(groups, betas=(solver.MOMENTUM, 0.999), fused=True)


def build_schedule(cfg: Config, images: int) -> Schedule:
    solver, plateau = cfg.SOLVER, cfg.SOLVER.SCHEDULE
    steps = solver.MAX_ITER
    if solver.MAX_EPOCHS:
        steps = min(steps, math.ceil(solver.MAX_EPOCHS * images / solver.IMS_PER_BATCH))
    decays: dict[str, Decay] = {
        "WarmupMultiStepLR": StepDecay(solver.STEPS, solver.GAMMA),
        "WarmupCosineLR": CosineDecay(steps),
        PLATEAU: PlateauDecay(
            plateau.FACTOR, plateau.PATIENCE, plateau.THRESHOLD, plateau.COOLDOWN, plateau.MAX_DECAY_STEP
        ),
    }
    return Schedule(steps, solver.WARMUP_ITERS, solver.WARMUP_FACTOR, decays[solver.SCHEDULE.TYPE])
