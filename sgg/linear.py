"""Linear layers that are quick on any CPU.

torch's default, MKL, does not use AVX-512 on AMD processors, and so takes twice as long there as oneDNN. Without
AVX-512 it is as quick on large products, and quicker on small ones.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

PREFERS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_LEAST_WEIGHTS, _LEAST_ROWS = 2**18, 64  # below these, converting costs more than it saves

_packed_weights = WeakTensorKeyDictionary()  # not on the modules: oneDNN's tensors can be neither copied nor saved


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.numel() >= _LEAST_WEIGHTS and _suits_onednn(rows):
        return functional.linear(rows.to_mkldnn(), weight, bias).to_dense()
    return functional.linear(rows, weight, bias)


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


def frozen_linears() -> AbstractContextManager[Any]:
    """Within it, any model's frozen linear layers go to oneDNN where that pays, and each weight is converted once."""
    return _FrozenLinears() if PREFERS_ONEDNN else nullcontext()


class _FrozenLinears(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return (_frozen_linear if function is functional.linear else function)(*args, **kwargs or {})


def _frozen_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Its arguments are named as torch's are, since a model may pass them by name."""
    needs_gradient = any(tensor is not None and tensor.requires_grad for tensor in (input, weight, bias))
    shows_changes = isinstance(weight, nn.Parameter) and not weight.is_inference()
    if needs_gradient or not shows_changes or not _suits_onednn(input):
        return functional.linear(input, weight, bias)
    state = weight.data_ptr(), weight._version  # loading a checkpoint changes it
    if weight not in _packed_weights or _packed_weights[weight][0] != state:
        _packed_weights[weight] = state, torch.ops.mkldnn._reorder_linear_weight(weight, input.shape[:-1].numel())
    return torch.ops.mkldnn._linear_pointwise(input, _packed_weights[weight][1], bias, "none", [], "")


def _suits_onednn(rows: Tensor) -> bool:
    is_cpu_float32 = rows.is_cpu and rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return PREFERS_ONEDNN and is_cpu_float32 and rows.shape[:-1].numel() >= _LEAST_ROWS
