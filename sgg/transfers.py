"""Copies between the host and a device.

A GPU works through a queue while the host fills it. A plain `.to(device)` or `.cpu()` makes the host wait until that
queue is empty, which leaves the GPU idle afterwards. These copies wait as seldom as they can. On a CPU they do nothing.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

HOST = torch.device("cpu")
_originals = WeakIdKeyDictionary()  # for each tensor that was sent to a device: the host's, and both their versions


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copy the host's values without waiting. They may not be changed in place afterwards, but the copy may."""
    original = values if isinstance(values, Tensor) else torch.as_tensor(values, device=HOST)
    if original.device == device:
        return original
    # Only page-locked memory is sure to be copied in the background.
    staged = original.pin_memory() if device.type == "cuda" and original.is_cpu else original
    copy = staged.to(device, non_blocking=True)
    if original.is_cpu and not (original.is_inference() or copy.is_inference()):  # those have no version
        _originals[copy] = original, (original._version, copy._version)
    return copy


def to_host(*tensors: Tensor) -> list[Tensor]:
    """Fetch the tensors with one wait for them all, or with none if they all are as `to_device` made them."""
    nearest = [_nearest(tensor).detach() for tensor in tensors]
    copies = [tensor.to(HOST, non_blocking=True) for tensor in nearest]
    remote = [tensor for tensor in nearest if not tensor.is_cpu]
    if remote:
        remote[0].new_zeros(()).item()  # it queues behind the copies, on any kind of device
    return copies


def _nearest(tensor: Tensor) -> Tensor:
    """The host's tensor that this is a copy of, unless either has been edited in place, which raises its version."""
    original, versions = _originals.get(tensor, (None, None))
    return original if original is not None and versions == (original._version, tensor._version) else tensor


def constant(values: Sequence[float], beside: Tensor) -> Tensor:
    """A small tensor on the device of another. It is copied there once and then shared, so it must not be changed."""
    return _constant(tuple(values), beside.device)


@cache
def _constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device)
