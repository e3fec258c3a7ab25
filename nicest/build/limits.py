"""Refusing a model that the machine cannot train, before the system would kill it without a word."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

import torch
from torch import nn

from sgg.config import HEAD
from sgg.data.annotations import Vocabulary
from sgg.errors import UserError
from sgg.models.layers import CountedPrior, FrequencyBias

# For each weight of a prior: itself, its gradient, the optimizer's state, and a copy that is being saved.
_BYTES_ON_CPU, _BYTES_BESIDE_A_GPU = 36, 28
_BYTES_OF_A_COUNT = 4


def require_memory_for_priors(model: nn.Module, vocabulary: Vocabulary, predictor: str, device: torch.device) -> None:
    """Of all layers, only these grow with the square of the classes."""
    priors = [layer for layer in model.modules() if isinstance(layer, CountedPrior)]
    triplets = len(vocabulary.classes) ** 2 * len(vocabulary.predicates)
    weights = sum(weight.numel() for prior in priors for weight in prior.parameters())
    needed = weights * (_BYTES_ON_CPU if device.type == "cpu" else _BYTES_BESIDE_A_GPU)
    needed += triplets * _BYTES_OF_A_COUNT * any(prior.sums_triplets for prior in priors)
    if needed > (left := _memory_left()):
        has_bias = any(isinstance(prior, FrequencyBias) for prior in priors)
        raise UserError(
            f"{'the frequency bias' if has_bias else predictor} counts {triplets:,} entries (classes² x predicates), "
            f"so training needs {needed / 1e9:.1f} GB, but {left / 1e9:.1f} GB are left; "
            + (f"set {HEAD}.PREDICT_USE_BIAS False" if has_bias else "choose another PREDICTOR, or fewer classes")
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
