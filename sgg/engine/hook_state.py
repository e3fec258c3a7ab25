"""Saves and resumes a hook's plain attributes, which `state_dict` leaves out. Only known kinds of object are read."""

import io
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from sgg.config import Config
from sgg.config.schema import is_under

_CONTAINERS = {
    "builtins": "bool dict float frozenset int list range set slice str tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy._core.numeric": "_frombuffer",
    "numpy.random._pcg64": "PCG64",
    "numpy.random._pickle": "__bit_generator_ctor __generator_ctor",
    "numpy.random.bit_generator": "SeedSequence __pyx_unpickle_SeedSequence",
    "random": "Random",
    "torch": "Size device",
    "torch._C": "Generator",
}
_OF_BATCHES = ("sgg.data.annotations", "sgg.data.batch", "sgg.data.scenes", "sgg.ragged")
_OF_OUTPUTS = ("sgg.models", "sgg.engine.whole")
_NOT_PICKLED = (pickle.PickleError, TypeError, AttributeError, ValueError, RuntimeError)


class Attributes:
    """Where one refers to the config, or to a layer or weight of the model or the hook, it does so again afterwards."""

    def __init__(self, hook: nn.Module, cfg: Config, model: nn.Module) -> None:
        self._hook, self._cfg, self._model = hook, cfg, model
        self._at_start = {name: self._digest(value) for name, value in self._own().items() if not self._is_kept(value)}

    def state(self) -> dict[str, Any]:
        """`lost` names those that cannot be saved, and are no longer as the hook's constructor made them."""
        own = self._own()
        kept = {name: value for name, value in own.items() if self._is_kept(value)}
        lost = [name for name in own if name not in kept and self._digest(own[name]) != self._at_start.get(name)]
        return self._pickled(kept) | {"lost": lost}

    def restore(self, state: Mapping[str, Any]) -> None:
        vars(self._hook).update(self._unpickled(state))

    def _own(self) -> dict[str, Any]:
        of_any_module = vars(nn.Module())
        return {name: value for name, value in vars(self._hook).items() if name not in of_any_module}

    def _live(self) -> dict[str, Any]:
        live: dict[str, Any] = {"cfg": self._cfg}
        for prefix, module in (("hook", self._hook), ("model", self._model)):
            for named in (module.named_modules, module.named_parameters, module.named_buffers):
                live |= dict(named(prefix=prefix))
        return live

    def _is_kept(self, value: Any) -> bool:
        with suppress(*_NOT_PICKLED):
            self._unpickled(self._pickled(value))
            return True
        return False

    def _digest(self, value: Any) -> int | None:
        """None for what has no value to compare, such as an open file."""
        with suppress(*_NOT_PICKLED):
            state = self._pickled(value)
            contents = [one.cpu().flatten().contiguous().view(torch.uint8).numpy() for one in state["tensors"]]
            return hash((state["pickle"], *(hash(array.tobytes()) for array in contents)))
        return None

    def _pickled(self, value: Any) -> dict[str, Any]:
        live, buffer = self._live(), io.BytesIO()
        tensors: dict[int, tuple[int, Tensor]] = {}  # by id, each with its number
        names = {id(one): name for name, one in live.items()}
        views = {_place(one): name for name, one in live.items() if isinstance(one, Tensor)}

        class Pickler(pickle.Pickler):
            def persistent_id(self, one: Any) -> tuple[str, Any] | None:
                if id(one) in names:
                    return "live", names[id(one)]
                if isinstance(one, FunctionType) and "<" in one.__qualname__:  # a lambda, which pickle would stop at
                    return "function", one.__qualname__
                if not isinstance(one, Tensor):
                    return None
                if one.numel() and _place(one) in views:
                    return "view", views[_place(one)]
                return one.device.type, tensors.setdefault(id(one), (len(tensors), one))[0]

        Pickler(buffer).dump(value)
        saved = [one if one.is_leaf else one.detach() for _, one in tensors.values()]
        return {"pickle": buffer.getvalue(), "tensors": saved}

    def _unpickled(self, state: Mapping[str, Any]) -> Any:
        live, own_module = self._live(), type(self._hook).__module__
        device = next(self._model.parameters()).device

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, reference: tuple[str, Any]) -> Any:
                kind, key = reference
                if kind == "function":
                    raise pickle.UnpicklingError(f"{key} cannot be saved")
                if kind in ("live", "view"):
                    return live[key] if kind == "live" else live[key].detach()
                return state["tensors"][key].to("cpu" if kind == "cpu" else device)

            def find_class(self, module: str, name: str) -> Any:
                found = vars(sys.modules[module]).get(name) if module in sys.modules else None
                if name in _CONTAINERS.get(module, "").split() or _only_holds_state(found, own_module):
                    return super().find_class(module, name)
                raise pickle.UnpicklingError(f"{module}.{name} cannot be saved")

        return Unpickler(io.BytesIO(state["pickle"])).load()


def _only_holds_state(found: Any, own_module: str) -> bool:
    if not isinstance(found, type):
        return False
    trains = issubclass(found, torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler)
    return trains or is_under(found.__module__, own_module, *_OF_BATCHES, *_OF_OUTPUTS)


def _place(tensor: Tensor) -> object:
    """The same for a weight and its `detach()`."""
    is_plain = tensor.layout == torch.strided and not nn.parameter.is_lazy(tensor)
    return (tensor.data_ptr(), tensor.shape, tensor.stride()) if is_plain else id(tensor)
