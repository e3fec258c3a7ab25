"""Dropout that is quick on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVELS = 2**16


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    """A CPU draws its random numbers one by one, which takes longer than a small layer. So each serves four values."""
    kept_levels = round((1 - rate) * _LEVELS)
    if not (training and values.is_cpu and 0 < kept_levels < _LEVELS):
        return functional.dropout(values, rate, training)
    bits = values.new_empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    draws = bits.view(torch.int16)[: values.numel()].view(values.shape)
    kept = (draws < kept_levels - _LEVELS // 2).to(values.dtype)
    return values * kept.mul_(_LEVELS / kept_levels)


class Dropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p, self.training)
