"""Linear layers and attention that are quick on any CPU.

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
_TOKEN_COUNTS = range(400, 4097)  # torch's own attention is quicker on fewer, and takes far less memory on more
_USES_BEFORE_PACKING = 4  # a packed weight saves a tenth of each use, and making it takes as long as two

_uses = WeakTensorKeyDictionary()
_packed_weights = WeakTensorKeyDictionary()  # not on the modules: oneDNN's tensors can be neither copied nor saved


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.numel() >= _LEAST_WEIGHTS and _suits_onednn(rows):
        return functional.linear(rows.to_mkldnn(), weight, bias).to_dense()
    return functional.linear(rows, weight, bias)


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


def frozen_products() -> AbstractContextManager[Any]:
    """Within it, any model's frozen linear layers and attention go to oneDNN where that pays."""
    return _FrozenProducts() if PREFERS_ONEDNN else nullcontext()


class _FrozenProducts(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is functional.linear:
            function = _frozen_linear
        elif function is functional.scaled_dot_product_attention:
            function = _frozen_attention
        return function(*args, **kwargs or {})


def _frozen_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A weight in steady use is packed once. The arguments have torch's names, since a model may pass them so."""
    needs_gradient = any(tensor is not None and tensor.requires_grad for tensor in (input, weight, bias))
    shows_changes = isinstance(weight, nn.Parameter) and not weight.is_inference()
    if needs_gradient or not shows_changes or not _suits_onednn(input):
        return functional.linear(input, weight, bias)
    _uses[weight] = _uses.get(weight, 0) + 1
    if _uses[weight] <= _USES_BEFORE_PACKING:
        return _onednn_linear(input, weight.contiguous(), bias)
    state = weight.data_ptr(), weight._version  # loading a checkpoint changes it
    if weight not in _packed_weights or _packed_weights[weight][0] != state:
        _packed_weights[weight] = state, torch.ops.mkldnn._reorder_linear_weight(weight, input.shape[:-1].numel())
    return _onednn_linear(input, _packed_weights[weight][1], bias)


def _frozen_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """Head by head, so that the scores of one stay in the processor's cache."""
    is_plain = attn_mask is None and not dropout_p and not is_causal and query.shape == key.shape == value.shape
    needs_gradient = query.requires_grad or key.requires_grad or value.requires_grad
    if needs_gradient or not is_plain or query.shape[-2] not in _TOKEN_COUNTS or not _suits_onednn(query):
        return functional.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)
    scale = query.shape[-1] ** -0.5 if options.get("scale") is None else options["scale"]
    # A head's keys and values serve as the weights of two linear layers. oneDNN is quickest on transposed weights,
    # and hundreds of times slower on those with gaps between their rows.
    parts = query * scale, key.mT, value
    heads = zip(*(part.contiguous().view(-1, *part.shape[-2:]) for part in parts), strict=True)
    mixed = [_onednn_linear(_onednn_linear(queries, keys.T).softmax(1), values.T) for queries, keys, values in heads]
    return torch.empty_like(query).copy_(torch.stack(mixed).view(query.shape))  # models view it in the query's layout


def _onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _suits_onednn(rows: Tensor) -> bool:
    is_cpu_float32 = rows.is_cpu and rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return PREFERS_ONEDNN and is_cpu_float32 and rows.shape[:-1].numel() >= _LEAST_ROWS


def kaiming_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = Linear(inputs, outputs)
    nn.init.kaiming_uniform_(layer.weight, a=1)
    nn.init.zeros_(layer.bias)
    return layer
