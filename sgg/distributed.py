"""The processes that torchrun starts. Outside `process_group` there is one, and nothing here needs torch.

All ranks run the same program, so they must call these functions in the same order. Rank 0 alone writes files.
"""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from sgg.errors import UserError, blame
from sgg.process.watchdog import Watchdog, stall_seconds

if TYPE_CHECKING:
    import numpy as np
    from torch.distributed import ProcessGroup

T = TypeVar("T")

_LONGEST_WAIT = timedelta(days=7)  # rank 0 may be waiting for work that another run is caching
_AFTER_THE_WATCHDOG = timedelta(minutes=5)


@dataclass(frozen=True)
class _World:
    host_group: "ProcessGroup"  # gloo, for the functions here; torch's default group carries the gradients
    watchdog: Watchdog


_world: _World | None = None


@contextmanager
def process_group() -> Iterator[None]:
    """Work with the other processes, if there are any: through NCCL for tensors on GPUs, and gloo for all else.

    Both groups must be freed before Python exits, since that alone ends their threads. A gloo thread that lets go of
    its last tensor too late asks a dying interpreter for the GIL, which aborts the process.
    """
    global _world
    if os.environ.get("WORLD_SIZE", "1") == "1":
        yield
        return
    import torch.distributed.nn  # if DDP imported it later, its default arguments would hold the group for ever

    with blame("the processes cannot join", RuntimeError):
        _world = _join()
    try:
        with _world.watchdog, _lost_peers_blamed():
            yield
            barrier()  # a rank that left early would look stalled
    finally:
        torch.distributed.destroy_process_group(_world.host_group)
        _world = None
    # After a failure the default group stays, since NCCL would wait for the other ranks. Its last work is long past.
    gc.collect()  # frees DDP, which holds it
    torch.distributed.destroy_process_group()


def join_until_exit() -> None:
    """For a program that may train several times: torch cannot make its group twice in one job."""
    if not _world and os.environ.get("WORLD_SIZE", "1") != "1":
        group = process_group()
        group.__enter__()
        atexit.register(_leave, group)


def _leave(group: AbstractContextManager[None]) -> None:
    error = getattr(sys, "last_value", None)  # the one that ended the program, after which no rank waits for another
    group.__exit__(type(error) if error else None, error, None)


@contextmanager
def _lost_peers_blamed() -> Iterator[None]:
    """For torch's own collectives, such as DDP's in a backward pass. Only its text tells gloo's error from a bug."""
    from torch.distributed import DistError

    try:
        yield
    except RuntimeError as error:
        if isinstance(error, DistError) or "gloo/transport" in str(error):
            raise UserError(f"another process has stopped, or cannot be reached: {error}") from error
        raise


def _join() -> _World:
    from torch import cuda, distributed

    seconds = stall_seconds()
    timeout = timedelta(seconds=seconds) + _AFTER_THE_WATCHDOG
    distributed.init_process_group("cpu:gloo,cuda:nccl" if cuda.is_available() else "gloo", timeout=timeout)
    store = distributed.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=timeout)
    watchdog = Watchdog(store, distributed.get_rank(), distributed.get_world_size(), seconds)
    host_group = distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT)
    assert isinstance(host_group, distributed.ProcessGroup), "every rank is a member"
    return _World(host_group, watchdog)


def rank() -> int:
    return _world.host_group.rank() if _world else 0


def world_size() -> int:
    return _world.host_group.size() if _world else 1


def is_main() -> bool:
    return rank() == 0


def all_reduce(array: "np.ndarray") -> "np.ndarray":
    """The sum of every rank's array, on every rank. Unlike the others it pickles nothing, so it suits each step."""
    if not _world:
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
    _exchange("barrier")


def on_main(work: Callable[..., T], *arguments: Any) -> T:
    """Rank 0 does the work, and all wait for its result."""
    results: list[Any] = [work(*arguments) if is_main() else None]
    _exchange("broadcast_object_list", results, 0)
    return results[0]


@contextmanager
def watched(task: str) -> Iterator[None]:
    """For work that takes seconds, such as a step. A rank that stays in it for minutes is named, and the job ends."""
    if not _world or _world.watchdog.task:
        yield
        return
    watchdog = _world.watchdog
    watchdog.task = task
    try:
        yield
    finally:
        watchdog.task = ""


def arrive() -> None:
    """Call it before a collective of torch's own, so that the ranks that wait in it are not taken for the late one."""
    if _world:
        _world.watchdog.arrivals += 1


def _exchange(collective: str, *arguments: object) -> None:
    if _world:
        from torch import distributed

        arrive()
        with watched("an exchange with the other ranks"), blame("another process has stopped", RuntimeError):
            getattr(distributed, collective)(*arguments, group=_world.host_group)
