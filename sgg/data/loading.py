"""Which images each step sees, and loading them ahead of time."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Generic, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from sgg.data.annotations import Annotations
from sgg.data.scenes import Scenes, take_scenes

Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class TrainingOrder:
    """Shuffles the usable images once an epoch. A step's scenes depend on the seed and the step alone."""

    split: Annotations
    batch_size: int
    flip: bool
    seed: int

    @cached_property
    def usable(self) -> np.ndarray:
        return np.flatnonzero(self.split.relation_counts)

    def __call__(self, step: int) -> Scenes:
        epochs, places = np.divmod(np.arange(self.batch_size) + step * self.batch_size, len(self.usable))
        draws = [_shuffled(len(self.usable), self.seed, int(e))[place] for e, place in zip(epochs, places, strict=True)]
        # Each image is drawn with a coin in its lowest bit.
        images, coins = np.divmod(draws, 2)
        return take_scenes(self.split, self.usable[images], (coins == 1) & self.flip)


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    rng = np.random.default_rng([seed, epoch])
    return 2 * rng.permutation(count) + rng.integers(2, size=count)


@dataclass(frozen=True)
class FileOrder:
    """Every image from `start` on, in the split's order."""

    split: Annotations
    batch_size: int
    flip: bool = False
    start: int = 0

    @property
    def steps(self) -> range:
        return range(-((self.start - len(self.split)) // self.batch_size))

    def __call__(self, step: int) -> Scenes:
        first = self.start + step * self.batch_size
        return take_scenes(self.split, np.arange(first, min(first + self.batch_size, len(self.split))), self.flip)


@dataclass(frozen=True)
class _Steps(Dataset, Generic[Loaded]):
    order: Callable[[int], Scenes]
    load: Callable[[Scenes], Loaded]

    def __getitem__(self, step: int) -> tuple[Scenes, Loaded]:
        scenes = self.order(step)
        return scenes, self.load(scenes)


def prefetch(
    order: Callable[[int], Scenes],
    steps: Sequence[int],
    load: Callable[[Scenes], Loaded],
    workers: int,
    device: torch.device,
) -> Iterator[tuple[Scenes, Loaded]]:
    """Each step's scenes with what `load` reads for them, prepared by `workers` processes."""
    loader = DataLoader(
        _Steps(order, load),
        batch_size=None,
        sampler=steps,
        num_workers=min(workers, os.cpu_count() or 1),
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # leaves the global one alone
    )
    return iter(loader)
