"""Every relation metric, from running sums."""

from typing import Any

import numpy as np

from sgg.data.annotations import Annotations
from sgg.data.statistics import Group, predicate_counts, triplet_types
from sgg.evaluation.box_precision import BoxPrecision
from sgg.evaluation.matching import HitRanks
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.recalls import KS, harmonic_mean
from sgg.tasks import Task

Metrics = dict[str, Any]


class _Recall:
    """Recall at each K for some kinds of relation, each averaged over the images that have that kind."""

    def __init__(self, kinds: int) -> None:
        self.totals = np.zeros((kinds, len(KS)))
        self.images = np.zeros(kinds, np.int64)

    def add(self, ranks: np.ndarray, images: np.ndarray, kinds: np.ndarray) -> None:
        cells, cell, sizes = np.unique(images * len(self.images) + kinds, return_inverse=True, return_counts=True)
        np.add.at(self.totals, kinds, (ranks[:, None] < KS) / sizes[cell, None])
        np.add.at(self.images, cells % len(self.images), 1)

    def percent(self) -> np.ndarray:
        """[kinds, KS], NaN for a kind that no image had."""
        return 100 * self.totals / np.where(self.images, self.images, np.nan)[:, None]


class Evaluator:
    """Feed it every image of a split once, in batches of any size. It keeps sums, never predictions."""

    def __init__(self, task: Task, train: Annotations, groups: np.ndarray, iou_threshold: float = 0.5) -> None:
        """`train` decides which triplets are zero-shot, and `groups` [predicates] holds each predicate's Group."""
        self.task, self.groups, self.iou_threshold = task, groups, iou_threshold
        self.predicates = train.vocabulary.predicates
        self._by_rank = 1 + np.argsort(-predicate_counts(train)[1:], kind="stable")
        self._seen = np.append(np.unique(triplet_types(train)), np.iinfo(np.int64).max)
        kinds = {"all": 1, "predicate": len(self.predicates), "unseen": 2, "group": len(Group)}
        self._recalls = {(prefix, by): _Recall(count) for prefix in ("", "ng-") for by, count in kinds.items()}
        self._boxes = BoxPrecision(len(train.vocabulary.classes)) if task is Task.SGDET else None
        self._accurate = np.zeros(len(KS), np.int64)
        self._relations = np.zeros(len(self.predicates), np.int64)

    def add(self, truth: Annotations, predictions: Predictions) -> None:
        hits = HitRanks(truth, predictions, self.task, self.iou_threshold)
        ranks = {"": hits.constrained(), "ng-": hits.unconstrained()}
        predicates, types = truth.relations.predicates, triplet_types(truth)
        kinds = {
            "all": np.zeros_like(predicates),
            "predicate": predicates,
            "unseen": (self._seen[np.searchsorted(self._seen, types)] != types).astype(np.int64),
            "group": self.groups[predicates],
        }
        for (prefix, by), recall in self._recalls.items():
            recall.add(ranks[prefix], truth.relation_images, kinds[by])
        if self.task is not Task.SGDET:
            self._accurate += (hits.annotated()[:, None] < KS).sum(axis=0)
        np.add.at(self._relations, predicates, 1)
        if self._boxes:
            self._boxes.add(truth, predictions)

    def metrics(self) -> Metrics:
        """The metrics in percent, None where one is undefined."""
        percent = {key: recall.percent() for key, recall in self._recalls.items()}
        relations = int(self._relations.sum())
        undefined = np.full(len(KS), np.nan)

        def mean_recall(prefix: str, among: np.ndarray) -> np.ndarray:
            """A predicate that the split lacks counts 0, as in the reference."""
            recalls = percent[prefix, "predicate"][1:][among[1:]]
            return np.nan_to_num(recalls).mean(axis=0) if relations and len(recalls) else undefined

        everything = np.ones(len(self.predicates), dtype=bool)
        recall, mean = percent["", "all"][0], mean_recall("", everything)
        overall = _at_each_k(
            {
                "R": recall,
                "mR": mean,
                "F": harmonic_mean(recall, mean),
                "ng-R": percent["ng-", "all"][0],
                "ng-mR": mean_recall("ng-", everything),
                "zR": percent["", "unseen"][1],
                "ng-zR": percent["ng-", "unseen"][1],
                "A": 100 * self._accurate / relations if relations and self.task is not Task.SGDET else undefined,
            }
        )
        per_predicate = {
            name: {
                "group": Group(self.groups[label]).name.lower(),
                "relations": int(self._relations[label]),
                **_at_each_k({"R": percent["", "predicate"][label], "ng-R": percent["ng-", "predicate"][label]}),
            }
            for label, name in enumerate(self.predicates[1:], start=1)
        }
        per_group = {
            group.name.lower(): {
                "predicates": int((self.groups[1:] == group).sum()),
                **_at_each_k({"R": percent["", "group"][group], "mR": mean_recall("", self.groups == group)}),
            }
            for group in Group
        }
        of_groups = percent["", "group"][~np.isnan(percent["", "group"][:, 0])]
        per_group["average"] = _at_each_k({"R": of_groups.mean(axis=0) if len(of_groups) else undefined})
        protocol = {
            "task": self.task.value,
            "iou_threshold": self.iou_threshold,
            "images": int(self._recalls["", "all"].images[0]),
            "relations": relations,
        }
        summary = _number(np.mean([recall[1:], mean[1:]]))
        return {
            **overall,
            "Mean": summary,
            "mAP": self._boxes and self._boxes.mean(),
            "per_group": per_group,
            "per_rank": _rank_report(np.nan_to_num(percent["", "predicate"][self._by_rank])) if relations else None,
            "per_predicate": per_predicate,
            "protocol": protocol,
        }


class DetectorEvaluator:
    """Box mAP alone."""

    def __init__(self, class_count: int) -> None:
        self._boxes, self._images = BoxPrecision(class_count), 0

    def add(self, truth: Annotations, predictions: Predictions) -> None:
        self._boxes.add(truth, predictions)
        self._images += len(truth)

    def metrics(self) -> Metrics:
        return {"mAP": self._boxes.mean(), "protocol": {"task": "detection", "images": self._images}}


def _rank_report(recalls: np.ndarray) -> Metrics:
    """CAME's report, from recalls [predicates, KS] with the commonest predicate first.

    Head and tail are 30% of them each: 15 of VG150's 50. var/m is the variance of the recalls over their mean.
    """
    ends = round(0.3 * len(recalls))
    groups = dict(zip(("head", "body", "tail"), np.split(recalls, [ends, len(recalls) - ends]), strict=True))
    report = {}
    for name, group in {"all": recalls, **groups}.items():
        mean, variance = (group.mean(axis=0), group.var(axis=0)) if len(group) else np.full((2, len(KS)), np.nan)
        report[name] = _at_each_k({"mR": mean, "var/m": variance / np.where(mean > 0, mean, np.nan)})
    return report


def _at_each_k(values: dict[str, np.ndarray]) -> Metrics:
    return {f"{name}@{k}": _number(value) for name, row in values.items() for k, value in zip(KS, row, strict=True)}


def _number(value: float | np.floating) -> float | None:
    return None if np.isnan(value) else float(value)
