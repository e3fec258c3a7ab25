"""What every metric takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, TypeGuard

import numpy as np

from sgg.data.annotations import Annotations
from sgg.errors import UserError
from sgg.evaluation.predictions import Predictions


class Metric(Protocol):
    def add(self, truth: Annotations, predictions: Predictions) -> None:
        """Take in a batch of images. Each image of the split comes once."""

    def metrics(self) -> dict[str, Any]:
        """Give JSON values by name, with None for one that is undefined."""


class ParallelMetric(ABC):
    """A metric whose work the ranks share: each measures its own batches, and rank 0 records them all in order.

    A subclass writes `measure`, `record`, and `metrics()`, which gives JSON values by name.
    """

    @abstractmethod
    def measure(self, truth: Annotations, predictions: Predictions) -> Any:
        """Reduce a batch's annotations and predictions to something small that can be pickled. Change no state."""

    @abstractmethod
    def record(self, measured: Any) -> None:
        """Take in what `measure` gave for the split's next batch."""

    def add(self, truth: Annotations, predictions: Predictions) -> None:
        """Measure and record a batch in one process. A subclass that overrides it gets every batch on rank 0."""
        self.record(self.measure(truth, predictions))


class Combined(ParallelMetric):
    """Several metrics as one. Those that have only an `add` get each whole batch on rank 0."""

    def __init__(self, main: Metric, extras: Sequence[Metric]) -> None:
        self.main, self._extras = main, extras

    def measure(self, truth: Annotations, predictions: Predictions) -> list[Any]:
        return [
            metric.measure(truth, predictions) if _is_parallel(metric) else (truth, predictions)
            for metric in (self.main, *self._extras)
        ]

    def record(self, measured: list[Any]) -> None:
        for metric, own in zip((self.main, *self._extras), measured, strict=True):
            if _is_parallel(metric):
                metric.record(own)
            else:
                metric.add(*own)

    def metrics(self) -> dict[str, Any]:
        """The protocol lists the extra metrics that are single numbers, for tables to show."""
        combined, numbers = self.main.metrics(), []
        for metric in self._extras:
            for name, value in metric.metrics().items():
                if name in combined:
                    raise UserError(f"two metrics are named {name}")
                combined[name] = value.item() if isinstance(value, np.generic) else value
                if not isinstance(value, dict | list):
                    numbers.append(name)
        if numbers:
            combined["protocol"]["extra_metrics"] = numbers
        return combined


def _is_parallel(metric: object) -> TypeGuard[ParallelMetric]:
    """Not so if a subclass does more in an `add` of its own."""
    return isinstance(metric, ParallelMetric) and type(metric).add is ParallelMetric.add
