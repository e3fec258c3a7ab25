"""Which images each step sees, and loading them ahead of time."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from sgg.data.annotations import Annotations
from sgg.data.scenes import Scenes, take_scenes
from sgg.engine.runtime import Runtime
from sgg.errors import UserError

Loaded = dict[str, torch.Tensor]
Loader = Callable[[Scenes], Loaded]


@dataclass(frozen=True)
class TrainingOrder:
    """Shuffles the usable images once an epoch. A step's scenes depend on the seed and the step alone."""

    split: Annotations
    usable: np.ndarray  # the images to draw from
    batch_size: int
    flip: bool
    seed: int

    def __call__(self, step: int) -> Scenes:
        epochs, places = np.divmod(np.arange(self.batch_size) + step * self.batch_size, len(self.usable))
        visits = zip(epochs.tolist(), places, strict=True)
        images, coins = np.array([_epoch(len(self.usable), self.seed, epoch)[place] for epoch, place in visits]).T
        return take_scenes(self.split, self.usable[images], (coins == 1) & self.flip)


@lru_cache(maxsize=2)
def _epoch(count: int, seed: int, epoch: int) -> np.ndarray:
    """[count, 2] the image of each visit, and a coin that flips it."""
    rng = np.random.default_rng([seed, epoch])
    return np.stack([rng.permutation(count), rng.integers(2, size=count)], axis=1)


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
class _Steps(Dataset):
    order: Callable[[int], Scenes]
    load: Loader

    def __getitem__(self, step: int) -> tuple[Scenes, Loaded | str]:
        scenes = self.order(step)
        try:
            return scenes, self.load(scenes)
        except UserError as error:  # a loader process would bury its message in a traceback
            return scenes, str(error)


def prefetch(
    order: Callable[[int], Scenes], steps: Sequence[int], load: Loader, runtime: Runtime
) -> Iterator[tuple[Scenes, Loaded]]:
    """Each step's scenes with what `load` reads for them, prepared by loader processes and moved to the device."""
    loader = DataLoader(
        _Steps(order, load),
        batch_size=None,
        sampler=steps,
        num_workers=min(runtime.workers, os.cpu_count() or 1),
        pin_memory=runtime.device.type == "cuda",
        generator=torch.Generator(),  # leaves the global one alone
    )
    for scenes, loaded in loader:
        if isinstance(loaded, str):
            raise UserError(loaded)
        yield scenes, {name: tensor.to(runtime.device, non_blocking=True) for name, tensor in loaded.items()}


def with_progress(order: FileOrder, load: Loader, runtime: Runtime, title: str) -> Iterable[tuple[Scenes, Loaded]]:
    """One pass over a split, under a progress bar."""
    return tqdm(prefetch(order, order.steps, load, runtime), title, len(order.steps), leave=False, disable=None)
