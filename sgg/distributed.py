"""The processes that torchrun starts. Outside `process_group` there is one, and nothing here needs torch.

All ranks run the same program, so they must call these functions in the same order. Rank 0 alone writes files.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from sgg.errors import blame

if TYPE_CHECKING:
    import numpy as np

T = TypeVar("T")

_LONGEST_WAIT = timedelta(days=7)  # rank 0 may be waiting for another run's stage
_distributed: Any = None


@contextmanager
def process_group() -> Iterator[None]:
    """Work with the other processes, if there are any: through NCCL for tensors on GPUs, and gloo for all else."""
    global _distributed
    if os.environ.get("WORLD_SIZE", "1") == "1":
        yield
        return
    from torch import cuda, distributed

    with blame("the processes cannot join", RuntimeError):
        distributed.init_process_group("cpu:gloo,cuda:nccl" if cuda.is_available() else "gloo", timeout=_LONGEST_WAIT)
    _distributed = distributed
    try:
        yield
    finally:
        _distributed = None
    distributed.destroy_process_group()


def rank() -> int:
    return _distributed.get_rank() if _distributed else 0


def world_size() -> int:
    return _distributed.get_world_size() if _distributed else 1


def is_main() -> bool:
    return rank() == 0


def all_reduce(array: "np.ndarray") -> "np.ndarray":
    """The sum of every rank's array, on every rank. Unlike the others it pickles nothing, so it suits each step."""
    if not _distributed:
        return array
    import torch

    total = torch.tensor(array, device="cpu")
    _exchange("all_reduce", total)
    return total.numpy()


def all_gather(value: T) -> list[T]:
    """Every rank's value, on every rank."""
    values = [value] * world_size()
    _exchange("all_gather_object", values, value)
    return values


def gather(value: T) -> list[T]:
    """Every rank's value on rank 0, and none on the others."""
    values = [value] * world_size() if is_main() else []
    _exchange("gather_object", value, values or None)
    return values


def barrier() -> None:
    """Wait until every rank is here. It goes through the CPU, so it needs no device."""
    all_gather(None)


def on_main(work: Callable[..., T], *arguments: Any) -> T:
    """Rank 0 does the work, and all wait for its result."""
    results: list[Any] = [work(*arguments) if is_main() else None]
    _exchange("broadcast_object_list", results)
    return results[0]


def _exchange(collective: str, *arguments: object) -> None:
    if _distributed:
        with blame("another process has stopped", RuntimeError):
            getattr(_distributed, collective)(*arguments)
