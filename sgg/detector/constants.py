"""Small tensors that are copied to their device once, since each copy would make the host wait for a GPU."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor


def constant(values: Sequence[float], beside: Tensor) -> Tensor:
    """On the device of another tensor. It is shared, so it must not be changed."""
    return _constant(tuple(values), beside.device)


@cache
def _constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device)
