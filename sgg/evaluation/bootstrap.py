"""Whether one model really leads another: a paired bootstrap over the test images, and over seeds."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.special import stdtrit

from sgg.evaluation.evaluator import Metrics, protocol_name
from sgg.evaluation.recalls import IN_THE_MEAN, Hits

RESAMPLES, _AT_ONCE = 2_000, 100
_MUST_AGREE = {"data": "other annotations", "task": "another task", "iou_threshold": "another IoU threshold"}
_GROUPS = ("head", "body", "tail")

Name = TypeVar("Name")


class Difference(NamedTuple):
    """How far one model lies above another, with the 95% interval."""

    gain: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """1 for a real lead, -1 for a real loss, and 0 if the interval as it is printed holds 0."""
        return (round(self.low, 1) > 0) - (round(self.high, 1) < 0)


class Comparison(Generic[Name]):
    """Models that were scored on the same images. All see the same resamples, so what they have in common cancels."""

    def __init__(self, models: Mapping[Name, Iterable[tuple[Hits, Metrics]]], metrics: Sequence[str]) -> None:
        """Each model has a test pass for each of the same seeds. `metrics` have dots between nested keys."""
        self.first = next(iter(models))
        self._by_seed: dict[Name, np.ndarray] = {}  # [metrics, seeds]
        self._places = {metric: place for place, metric in enumerate(metrics)}
        by_image = []
        for name, seeds in models.items():
            parts = [_parts_by_image(hits, scores, metrics) for hits, scores in seeds]
            self._by_seed[name] = np.stack([part.sum(axis=1) for part in parts], axis=1)
            by_image.append(sum(parts) / len(parts))
        errors = _resampled_errors(vstack(by_image, format="csr"))
        self._errors = dict(zip(models, np.split(errors, len(models)), strict=True))  # [metrics, RESAMPLES]

    def difference(self, metric: str, model: Name, other: Name) -> Difference | None:
        """Of `model` from `other`. None for a metric that is undefined, or that the hits do not determine."""
        if (place := self._places.get(metric)) is None:
            return None
        gains = self._by_seed[model][place] - self._by_seed[other][place]
        if np.isnan(gains).any():
            return None
        errors = self._errors[model][place] - self._errors[other][place]
        if len(gains) > 1:  # resampling so few seeds would understate their spread, so they add Student's t
            errors = errors + _students_t(len(gains) - 1) * gains.std(ddof=1) / np.sqrt(len(gains))
        low, high = np.clip(gains.mean() + np.percentile(errors, [2.5, 97.5]), -100, 100)  # percentages differ no more
        return Difference(float(gains.mean()), float(low), float(high))

    def leaders(self, metric: str) -> list[Name]:
        """The best model and any that it does not lead, if they lead the first. The first must lead all the others."""

        def leads(model: Name, other: Name) -> bool:
            difference = self.difference(metric, model, other)
            return bool(difference and difference.sign > 0)

        gains = {name: one.gain for name in self._by_seed if (one := self.difference(metric, name, self.first))}
        best = max(gains, key=gains.__getitem__, default=self.first)
        front = [name for name in gains if not leads(best, name)]
        if front == [self.first] and len(gains) > 1:
            return front
        return [name for name in front if leads(name, self.first)]


def why_unpaired(metrics: Metrics, base: Metrics) -> str | None:
    """What one result was scored with, if that keeps it from being compared with the other."""
    if protocol_name(metrics) != protocol_name(base):
        return "another protocol"
    return next((what for key, what in _MUST_AGREE.items() if metrics["protocol"][key] != base["protocol"][key]), None)


def _resampled_errors(parts: csr_array) -> np.ndarray:
    """[rows, RESAMPLES] how far each resample of the images moves the sums of `parts` [rows, images].

    An image keeps the weight that it has in the whole split. Computing mR anew would count 0 for each rare predicate
    that a resample lacks, and give intervals that are too narrow.
    """
    rng, count = np.random.default_rng(0), parts.shape[1]
    errors = []
    for _ in range(RESAMPLES // _AT_ONCE):
        copies = [np.bincount(drawn, minlength=count) for drawn in rng.integers(count, size=(_AT_ONCE, count))]
        errors.append(parts @ (np.stack(copies, axis=1) - 1.0))
    return np.hstack(errors)


@cache
def _students_t(degrees_of_freedom: int) -> np.ndarray:
    """[RESAMPLES] evenly spaced quantiles, whose tails are truer than those of as many random draws."""
    return stdtrit(degrees_of_freedom, (np.arange(RESAMPLES) + 0.5) / RESAMPLES)


def _parts_by_image(hits: Hits, scores: Metrics, metrics: Sequence[str]) -> csr_array:
    """[metrics, images] what each image adds to each metric. The row of one that has no such parts holds a NaN."""
    parts = _Parts(hits, scores)

    def rows() -> Iterator[csr_array]:
        for metric in metrics:
            of_relations = parts.of(metric)
            row = [np.nan] if of_relations is None else np.bincount(hits.images, of_relations)
            yield csr_array(np.pad(row, (0, hits.image_count - len(row)))[None])

    return vstack(list(rows()), format="csr")


class _Parts:
    """Splits a metric into what each true relation adds to it."""

    def __init__(self, hits: Hits, scores: Metrics) -> None:
        self._hits, predicates = hits, scores["per_predicate"]
        self._labels = {name: label for label, name in enumerate(predicates, start=1)}
        groups = np.array([_GROUPS.index(predicate["group"]) for predicate in predicates.values()])
        self._groups, self._group_sizes = groups[hits.predicates - 1], np.bincount(groups, minlength=len(_GROUPS))
        self._in_all = hits.shares(np.zeros_like(hits.predicates), 1)
        self._in_group = hits.shares(self._groups, len(_GROUPS))
        self._in_predicate = hits.shares(hits.predicates - 1, hits.predicate_count)

    def of(self, metric: str) -> np.ndarray | None:
        """[R], whose sum is the metric."""
        if metric == "Mean":
            return np.mean([self.of(name) for name in IN_THE_MEAN], axis=0)  # type: ignore[arg-type]
        if not (match := re.fullmatch(r"(.+)@(20|50|100)", metric, re.DOTALL)):
            return None
        found = 100 * (self._hits.ranks < int(match[2]))
        if match[1] == "F":  # by its gradient, with which the parts of a harmonic mean also sum to it
            recall, mean_recall = found * self._in_all, found * self._in_predicate / self._hits.predicate_count
            r, m = recall.sum(), mean_recall.sum()
            return 2 * (m**2 * recall + r**2 * mean_recall) / max((r + m) ** 2, 1e-12)
        shares = self._shares(match[1])
        return found * shares if shares is not None and shares.any() else None

    def _shares(self, recall: str) -> np.ndarray | None:
        match recall.split("."):
            case ["R"]:
                return self._in_all
            case ["mR"] | ["per_rank", "all", "mR"]:
                return self._in_predicate / self._hits.predicate_count
            case ["per_group", "average", "R"]:
                return self._in_group / len(np.unique(self._groups))
            case ["per_group", group, "R"] if group in _GROUPS:
                return self._in_group * (self._groups == _GROUPS.index(group))
            case ["per_group", group, "mR"] if group in _GROUPS:
                return self._in_predicate * (self._groups == _GROUPS.index(group)) / self._group_sizes[self._groups]
            case ["per_predicate", *name, "R"]:
                return self._in_predicate * (self._hits.predicates == self._labels.get(".".join(name)))
        return None
