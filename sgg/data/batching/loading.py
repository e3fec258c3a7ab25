"""Sharing a step's or a split's images among the ranks, and loading them ahead of time."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from torch import Tensor

from sgg import distributed
from sgg.data.batching.order import FileOrder, TrainingOrder
from sgg.data.scenes import Scenes
from sgg.process.progress import progress
from sgg.process.runtime import Runtime

Loaded = dict[str, Tensor]
Loader = Callable[[Scenes], Loaded]
T = TypeVar("T")


@dataclass(frozen=True)
class Microbatch:
    """The images of a training step that one rank takes in one pass."""

    scenes: Scenes
    loaded: Loaded
    places: np.ndarray  # in the step's batch
    share: float  # of that batch


def training_microbatches(
    order: TrainingOrder, steps: Iterable[int], load: Loader, runtime: Runtime
) -> Iterator[list[Microbatch]]:
    """This rank's parts of each step. With more ranks than images, the spare ones take a stand-in that has no share."""
    size = order.batch_size
    passes = math.ceil(size / distributed.world_size() / (runtime.microbatch_size or size))
    own = np.array_split(np.arange(size), passes * distributed.world_size())[
        distributed.rank() :: distributed.world_size()
    ]
    shares = [(places, len(places) / size) for places in own if len(places)] or [(np.arange(1), 0.0)]

    def read(step: int) -> list[Microbatch]:
        drawn = [(order(step, places), places, share) for places, share in shares]
        return [Microbatch(scenes, runtime.pin_memory(load(scenes)), places, share) for scenes, places, share in drawn]

    for parts in _prefetched(read, steps, runtime.workers):
        yield [replace(part, loaded=runtime.to_device(part.loaded)) for part in parts]


def over_split(
    order: FileOrder, load: Loader, work: Callable[[Scenes, Loaded], T], runtime: Runtime, title: str
) -> Iterator[T]:
    """`work` on every batch, with the ranks taking turns. Rank 0 gets the results in order, and the others none."""

    def read(step: int) -> tuple[Scenes, Loaded]:
        scenes = order(step)
        return scenes, runtime.pin_memory(load(scenes))

    own = _prefetched(read, order.steps[distributed.rank() :: distributed.world_size()], runtime.workers)
    for _ in progress(order.steps[:: distributed.world_size()], title):
        with distributed.watched(f"a batch of {title}"):
            results = [work(scenes, runtime.to_device(loaded)) for scenes, loaded in islice(own, 1)]
        yield from chain.from_iterable(distributed.gather(results))


def _prefetched(read: Callable[[int], T], steps: Iterable[int], workers: int) -> Iterator[T]:
    """Threads and not processes: decoding releases the GIL, and no signal to the job can kill a loader in mid-step."""
    if not workers:
        yield from map(read, steps)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[T]] = deque()
    try:
        for step in steps:
            pending.append(pool.submit(read, step))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
