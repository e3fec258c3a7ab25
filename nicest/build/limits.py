"""Refusing a model that the machine cannot train, before the system would kill it without a word."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from operator import itemgetter
from pathlib import Path

import torch
from torch import nn

from sgg.errors import UserError
from sgg.models.layers import CountedPrior

# For each weight of a prior: itself, its gradient, the optimizer's state, and a copy that is being saved.
_BYTES_ON_CPU, _BYTES_BESIDE_A_GPU = 36, 28
_BYTES_OF_A_COUNT = 4


def require_memory_for_priors(model: nn.Module, predicate_count: int, device: torch.device) -> None:
    """Of all layers, only these grow with the square of the classes."""
    per_weight = _BYTES_ON_CPU if device.type == "cpu" else _BYTES_BESIDE_A_GPU
    footprints = [layer.footprint(predicate_count) for layer in model.modules() if isinstance(layer, CountedPrior)]
    sizes = [(one.weights * per_weight + one.counts * _BYTES_OF_A_COUNT, one) for one in footprints if one]
    needed, left = sum(size for size, _ in sizes), _memory_left()
    if sizes and needed > left:
        _, largest = max(sizes, key=itemgetter(0))
        raise UserError(
            f"{largest.description}, so training needs {needed / 1e9:.1f} GB, but {left / 1e9:.1f} GB are left; "
            f"{largest.remedy}"
        )


def _memory_left() -> int:
    """The bytes that this process may still take, under the tightest of its limits."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    page, mapped, resident, data = os.sysconf("SC_PAGE_SIZE"), 0, 0, 0
    with suppress(OSError):
        mapped, resident, _, _, _, data, _ = (page * int(n) for n in Path("/proc/self/statm").read_text().split())
    limits = [
        (page * os.sysconf("SC_PHYS_PAGES"), resident),
        (resource.getrlimit(resource.RLIMIT_AS)[0], mapped),
        (resource.getrlimit(resource.RLIMIT_DATA)[0], data),
    ]
    limits += [(limit, resident) for limit in _group_limits()]
    return min(limit - used for limit, used in limits if limit > 0)


def _group_limits() -> Iterator[int]:
    """Of the control groups that hold this process, such as a container's or a Slurm job's."""
    lines = []
    with suppress(OSError):
        lines = Path("/proc/self/cgroup").read_text().splitlines()
    for _, controller, name in (line.split(":", 2) for line in lines):
        group = Path(name.lstrip("/"))
        for folder, file in product([group, *group.parents], ("memory.max", "memory.limit_in_bytes")):
            with suppress(OSError, ValueError):  # it may have no limit
                yield int(Path("/sys/fs/cgroup", controller, folder, file).read_text())
