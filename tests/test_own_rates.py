"""A module's own learning rate and weight decay."""

import pytest
import torch
from torch import nn

from nicest.build.solver import build_optimizer
from nicest.config import load_config
from sgg.errors import UserError


def solver(optimizer):
    settings = {"OPTIMIZER": optimizer, "IMS_PER_BATCH": 1, "BASE_LR": 0.1, "WEIGHT_DECAY": 0.5, "BIAS_LR_FACTOR": 2}
    return load_config(None, [str(word) for key, value in settings.items() for word in (f"SOLVER.{key}", value)])


def ones():
    layer = nn.Linear(1, 1)
    for parameter in layer.parameters():
        nn.init.ones_(parameter)
    return layer


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_the_innermost_module_decides_each_factor(name):
    plain, slow, fast, undecayed = ones(), ones(), ones(), ones()
    part = nn.Sequential(slow, fast, undecayed)
    part.lr_factor, fast.lr_factor, undecayed.weight_decay_factor = 0.1, 3, 0
    model = nn.Sequential(part, plain)
    optimizer = build_optimizer(solver(name), model)
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    # With weights and gradients of 1, either optimizer's first step is the rate times one plus the decay.
    moves = [1 - parameter.item() for layer in (plain, slow, fast, undecayed) for parameter in layer.parameters()]
    assert moves == pytest.approx([0.15, 0.2, 0.015, 0.02, 0.45, 0.6, 0.01, 0.02], abs=1e-6)
    assert optimizer.param_groups[0]["lr"] == 0.1


@pytest.mark.parametrize("factor", [-1, "0.1", float("nan"), float("inf")])
def test_a_factor_that_is_no_rate_is_refused(factor):
    layer = ones()
    layer.lr_factor = factor
    with pytest.raises(UserError, match=r"Linear\.lr_factor must be a number from 0 up"):
        build_optimizer(solver("SGD"), layer)
