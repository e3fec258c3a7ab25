"""A GPU as a program sees it, on a CPU: it keeps the rules of a separate device, and lists each wait for it.

Tensors that are sent to DEVICE stay in the CPU's memory, but are marked, and so is all that is computed from them.
A marked tensor reports that device and is not `is_cpu`, so the code takes the paths that it takes on a GPU. As there,
it refuses `numpy()` and arithmetic with the host's tensors, draws other random numbers than the host, and gives the
types that CUDA's autocast gives. The kernels remain the CPU's.
"""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

DEVICE = torch.device("cpu", 1)  # a real tensor on a CPU never reports an index

_ROOT = Path(__file__).resolve().parents[1]
_PACKAGES = ("sgg", "nice", "nist", "nicest")
_marked: WeakSet[torch.UntypedStorage] = WeakSet()

_UPLOADS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
_TAKE_BOTH = {"lstm", "_has_compatible_shallow_copy_type", "__set__", "expand_as", "view_as"}
_NO_WAIT_ON_CUDA = {"one_hot"}  # only the CPU's kernel reads its input, to check it
_READS_RESULTS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_RANDOM = {
    *("rand", "rand_like", "randint", "randn", "randn_like", "randperm", "multinomial", "bernoulli", "dropout"),
    *("bernoulli_", "exponential_", "kaiming_uniform_", "normal_", "random_", "uniform_"),
}
# Where CUDA's autocast differs from the CPU's (ATen/autocast_mode.h), by the calls that reach those kernels.
_CAST_TO_FLOAT32 = {
    *("exp", "expm1", "log", "log1p", "log2", "log10", "pow", "__pow__", "__rpow__", "square", "softplus"),
    *("reciprocal", "__rdiv__", "rsqrt", "sum", "cumsum", "cumprod", "logsumexp", "softmax", "log_softmax"),
    *("norm", "linalg_vector_norm", "normalize", "cosine_similarity", "layer_norm", "group_norm", "interpolate"),
}
_CAST_TO_HALF = {"einsum", "mv", "gru_cell", "lstm_cell"}
_NOT_CAST = {"index_copy"}
_CASTABLE = {torch.float16, torch.bfloat16, torch.float32}


@contextmanager
def simulated_gpu() -> Iterator[None]:
    """Within the block, DEVICE is such a device."""
    with _simulating(_Placement()):
        yield


@contextmanager
def waits_listed() -> Iterator[list[str]]:
    """The same, with a list that gains the operation and the line of source at each wait. This is slower."""
    waits: list[str] = []
    placement = _Placement(waits)
    with _simulating(placement), _Kernels(placement):
        yield waits


@contextmanager
def _simulating(placement: "_Placement") -> Iterator[None]:
    group: Any = torch._C._group_tensors_by_device_and_dtype

    def by_reported_device(*arguments: Any) -> Any:
        """Optimizers and clipping read the gradients' device from these keys, which no mode sees being made."""
        return {(lists[0][0].device, dtype): (lists, rows) for (_, dtype), (lists, rows) in group(*arguments).items()}

    with placement, patch.object(torch._C, "_group_tensors_by_device_and_dtype", by_reported_device):
        yield


def _is_marked(tensor: Tensor) -> bool:
    tensor = _plain(tensor)
    return tensor.layout == torch.strided and tensor.untyped_storage() in _marked


def _plain(tensor: Tensor) -> Tensor:
    """A lazy layer's parameter answers no question itself. It takes its device from this empty tensor."""
    return tensor.data if torch.nn.parameter.is_lazy(tensor) else tensor


def _tensors(values: Any) -> Iterator[Tensor]:
    if isinstance(values, Tensor):
        yield values
    elif isinstance(values, list | tuple):
        for value in values:
            yield from _tensors(value)


def _mark(result: Any) -> Any:
    _marked.update(tensor.untyped_storage() for tensor in _tensors(result) if tensor.layout == torch.strided)
    return result


def _as_cuda_casts(func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Make a call under autocast."""
    name = func.__name__
    if name in _NOT_CAST:
        with torch.autocast("cpu", enabled=False):
            return func(*args, **kwargs)
    if name in _CAST_TO_FLOAT32 | _CAST_TO_HALF:
        dtype = torch.float32 if name in _CAST_TO_FLOAT32 else torch.get_autocast_dtype("cpu")
        args = tree_map_only(Tensor, lambda one: one.to(dtype) if one.dtype in _CASTABLE else one, args)
    return func(*args, **kwargs)


class _Placement(TorchFunctionMode):
    """Sees each call that the program makes, and knows where its results lie."""

    def __init__(self, waits: list[str] | None = None) -> None:
        super().__init__()
        self.waits = waits
        self.on_device = False  # the call that is now running

    def wait(self, cause: str) -> None:
        if self.waits is not None:
            ours = tuple(f"{_ROOT / package}/" for package in _PACKAGES)
            frames = traceback.extract_stack()
            frame = next((frame for frame in reversed(frames) if frame.filename.startswith(ours)), frames[0])
            self.waits.append(f"{cause} at {frame.filename.removeprefix(f'{_ROOT}/')}:{frame.lineno}")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("to", "cpu"):
            return self._moved(func, args, kwargs)
        inputs = list(_tensors([args, list(kwargs.values())]))
        on_host = [tensor for tensor in inputs if not _is_marked(tensor)]
        on_device = len(on_host) < len(inputs)
        if on_device:
            self._check(name, args, kwargs, on_host)
        if name in ("copy_", "__setitem__", "numpy") and (name == "numpy" or not _is_marked(args[0])):
            return func(*args, **kwargs)
        if kwargs.get("device") is not None:
            on_device = torch.device(kwargs["device"]) == DEVICE
        if not on_device:
            return func(*args, **kwargs)
        result = self._on_device(func, args, kwargs)
        if name in _UPLOADS and not (inputs and not on_host and name != "new_tensor"):
            self.wait(name)
            result = result.detach().clone()
        return _mark(result)

    def _on_device(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if func.__name__ in _RANDOM:
            torch.rand(1)  # puts the generator out of step with a run on the host
        self.on_device = func.__name__ not in _NO_WAIT_ON_CUDA
        try:
            return _as_cuda_casts(func, args, kwargs) if torch.is_autocast_enabled("cpu") else func(*args, **kwargs)
        finally:
            self.on_device = False

    def _attribute(self, getter: Any, tensor: Tensor) -> Any:
        name = getattr(getter.__self__, "__name__", "")
        if name not in ("device", "is_cpu", "grad") or not _is_marked(tensor):
            return getter(tensor)
        return _mark(getter(tensor)) if name == "grad" else {"device": DEVICE, "is_cpu": False}[name]

    def _moved(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        tensor, was_on_device = args[0], _is_marked(args[0])
        goes_to_device = was_on_device and func.__name__ == "to"
        for target in (*args[1:], *kwargs.values()):
            if isinstance(target, Tensor):
                goes_to_device = _is_marked(target)
            elif isinstance(target, str | torch.device):
                goes_to_device = torch.device(target) == DEVICE
        if was_on_device == goes_to_device:
            # Torch would copy it for the index alone.
            plain = [torch.device("cpu") if isinstance(one, torch.device) and one == DEVICE else one for one in args]
            result = func(*plain, **kwargs)
        else:
            result = func(*args, **kwargs).clone()
            if _plain(tensor).numel() and not (kwargs.get("non_blocking") or any(one is True for one in args)):
                self.wait("a blocking copy")
        return _mark(result) if goes_to_device else result

    def _check(self, name: str, args: Any, kwargs: Any, on_host: list[Tensor]) -> None:
        """Of a call that takes a tensor of the device, and perhaps some of the host's."""
        arrays = [tensor for tensor in on_host if tensor.ndim or name == "stack"]  # others take a lone number along
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert a tensor on the device to numpy")
        if name in ("numpy", "tolist") or (name == "copy_" and on_host and not kwargs.get("non_blocking")):
            self.wait(name)
        elif name in _INDEXING and not _is_marked(args[0]):
            if any(map(_is_marked, _tensors(args[1]))):
                raise RuntimeError("a tensor on the host is indexed by one on the device")
            self.wait(name)
        elif arrays and name not in {"copy_", *_INDEXING, *_TAKE_BOTH}:
            raise RuntimeError(f"{name} takes tensors on both the host and the device")


class _Kernels(TorchDispatchMode):
    """Sees the kernels that a call launches, those of a backward pass too."""

    def __init__(self, placement: _Placement) -> None:
        super().__init__()
        self.placement = placement

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.placement.on_device:
            return func(*args, **kwargs)
        if _waits(func, args, kwargs):
            self.placement.wait(func.overloadpacket.__name__)
        result = func(*args, **kwargs)
        # lift_fresh takes in a Python number or list, which is on the host, and so are its views.
        stays = func is torch.ops.aten.lift_fresh.default or (func.is_view and not _is_marked(args[0]))
        return result if stays else _mark(result)


def _waits(kernel: Any, args: Any, kwargs: Any) -> bool:
    name = kernel.overloadpacket.__name__
    if name in ("index", "index_put", "index_put_", "_index_put_impl_"):
        indices, values = list(_tensors(args[1])), list(_tensors(args[2:3]))
        has_mask = any(index.dtype == torch.bool for index in indices)
        if has_mask and len(indices) == 1 and values and not values[0].ndim and not _is_marked(values[0]):
            return False  # it becomes masked_fill
        return has_mask or not all(map(_is_marked, indices + values))
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    if name == "_local_scalar_dense":
        return _is_marked(args[0])
    return name in ("nms", "isin", "histc") or bool(_READS_RESULTS.intersection(kernel.tags))
