"""Every relation metric, from an evaluator that is fed batch by batch."""

from array import array
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sgg.config import Config
from sgg.data.annotations import Annotations
from sgg.data.statistics import Group, predicate_counts, triplet_types
from sgg.evaluation.box_precision import BoxPrecision
from sgg.evaluation.matching import HitRanks
from sgg.evaluation.metric import ParallelMetric
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.protocols import ScoringProtocol, ScoringRules
from sgg.evaluation.recalls import KS, Hits, at_each_k
from sgg.registry import register_metric
from sgg.tasks import Task

Metrics = dict[str, Any]

_UNDEFINED = np.full(len(KS), np.nan)


@dataclass(frozen=True)
class _Batch:
    images: int
    columns: dict[str, np.ndarray]  # one row for each true relation
    boxes: Any  # what BoxPrecision measured, if it is used


class Evaluator(ParallelMetric):
    """Compute every relation metric of a split. `add` each of its images once, in batches of any size.

    It keeps a few bytes for each true relation, and never the predictions.

    Args:
        task: That of the predictions.
        train: The training split, which decides which triplets are zero-shot.
        groups: [predicates] 0 for each head predicate, 1 for body and 2 for tail.
        iou_threshold: The overlap that a predicted box needs with a true one.
        relation_nms: As TEST.RELATION.NMS. 0 turns it off.
    """

    protocol = ScoringProtocol.VG

    def __init__(
        self, task: Task, train: Annotations, groups: np.ndarray, iou_threshold: float = 0.5, relation_nms: float = 0
    ) -> None:
        self.task, self.groups = task, groups
        self.rules = ScoringRules(task, iou_threshold, self.protocol, relation_nms)
        self.predicates = train.vocabulary.predicates
        self._commonest_first = np.argsort(-predicate_counts(train)[1:], kind="stable")
        self._knows_training = len(train.relations) > 0  # or else zero-shot recall is undefined
        self._train = train
        self._boxes = BoxPrecision(len(train.vocabulary.classes)) if task is Task.SGDET else None
        self._images = 0
        self._columns: dict[str, array[int]] = defaultdict(lambda: array("i"))  # one row for each true relation

    @cached_property
    def _seen(self) -> np.ndarray:
        """The training triplets. The last entry is none: it gives a search past the end something to find."""
        return np.append(np.unique(triplet_types(self._train)), np.iinfo(np.int64).max)

    def measure(self, truth: Annotations, predictions: Predictions) -> _Batch:
        types = triplet_types(truth)
        columns = {
            "image": truth.relation_images,
            "predicate": truth.relations.predicates,
            "zero-shot": (self._seen[np.searchsorted(self._seen, types)] != types) & self._knows_training,
            **self._rankings(HitRanks(truth, predictions, self.rules)),
        }
        return _Batch(len(truth), columns, self._boxes.measure(truth, predictions) if self._boxes else None)

    def record(self, measured: _Batch) -> None:
        columns = measured.columns | {"image": self._images + measured.columns["image"]}
        for name, values in columns.items():
            self._columns[name].extend(values.tolist())
        self._images += measured.images
        if self._boxes:
            self._boxes.record(measured.boxes)

    def metrics(self) -> Metrics:
        """Give the metrics of all that was added, in percent, with None where one is undefined."""
        hits, unconstrained = self._hits("graph constraint"), self._hits("no graph constraint")
        summary = _numbers(hits.summary())
        mean = summary.pop("Mean")
        return {
            **summary,
            **_numbers(at_each_k(self._other_recalls(hits, unconstrained))),
            "Mean": mean,
            "mAP": self._boxes.mean() if self._boxes else None,
            "per_group": self._per_group(hits),
            "per_rank": _per_rank(hits.recall_by_predicate()[self._commonest_first]) if len(hits.ranks) else None,
            "per_predicate": self._per_predicate(hits, unconstrained),
            "protocol": {
                "name": self.protocol.value,
                "task": self.task.value,
                "iou_threshold": self.rules.iou_threshold,
                "relation_nms": self.rules.relation_nms if self.rules.suppresses_relations else 0,
                "images": hits.image_count,
                "relations": len(hits.ranks),
            },
        }

    def _rankings(self, ranks: HitRanks) -> dict[str, np.ndarray]:
        """By the name of each ranking, [R] where it hits the batch's relations."""
        rankings = {
            "graph constraint": ranks.with_graph_constraint(),
            "no graph constraint": ranks.without_graph_constraint(),
        }
        if self.task is not Task.SGDET:
            rankings["annotated pairs"] = ranks.among_annotated_pairs()
        return rankings

    def _other_recalls(self, hits: Hits, unconstrained: Hits) -> dict[str, np.ndarray]:
        """[KS] of each."""
        zero_shot, annotated = self._column("zero-shot"), _UNDEFINED
        if self.task is not Task.SGDET:
            annotated = replace(self._hits("annotated pairs"), pooled=True).recall()
        return {
            "ng-R": unconstrained.recall(),
            "ng-mR": unconstrained.mean_recall(),
            "zR": hits.recall_by(zero_shot, 2)[1],
            "ng-zR": unconstrained.recall_by(zero_shot, 2)[1],
            "A": annotated,
        }

    def _per_group(self, hits: Hits) -> Metrics:
        recalls, report = hits.recall_by(self.groups[hits.predicates], len(Group)), {}
        for group in Group:
            members = self.groups[1:] == group
            values = at_each_k({"R": recalls[group], "mR": hits.mean_recall(among=members)})
            report[group.name.lower()] = {"predicates": int(members.sum()), **_numbers(values)}
        defined = recalls[~np.isnan(recalls[:, 0])]
        report["average"] = _numbers(at_each_k({"R": defined.mean(axis=0) if len(defined) else _UNDEFINED}))
        return report

    def _per_predicate(self, hits: Hits, unconstrained: Hits) -> Metrics:
        recalls, unconstrained_recalls = hits.recall_by_predicate(), unconstrained.recall_by_predicate()
        counts = np.bincount(hits.predicates, minlength=len(self.predicates))
        return {
            name: {
                "group": Group(self.groups[label]).name.lower(),
                "relations": int(counts[label]),
                **_numbers(at_each_k({"R": recalls[label - 1], "ng-R": unconstrained_recalls[label - 1]})),
            }
            for label, name in enumerate(self.predicates[1:], start=1)
        }

    def _hits(self, ranking: str) -> Hits:
        _, images = np.unique(self._column("image"), return_inverse=True)
        predicates, ranks = self._column("predicate"), self._column(ranking)
        return Hits(images, predicates, ranks, len(self.predicates) - 1, self.protocol.pooled)

    def _column(self, name: str) -> np.ndarray:
        return np.array(self._columns[name])


def protocol_name(metrics: Metrics) -> str:
    """The TEST.PROTOCOL of a result. Version 0.1.0 had VG's alone, and did not record it."""
    return metrics["protocol"].get("name", ScoringProtocol.VG.value)


def _per_rank(recalls: np.ndarray) -> Metrics:
    """CAME's report, from recalls [predicates, KS] with the commonest predicate first.

    Head and tail are 30% of them each: 15 of VG150's 50. var/m is the variance of the recalls over their mean.
    """
    recalls, ends = np.nan_to_num(recalls), round(0.3 * len(recalls))
    head, body, tail = np.split(recalls, [ends, len(recalls) - ends])
    report = {}
    for name, group in {"all": recalls, "head": head, "body": body, "tail": tail}.items():
        mean, variance = (group.mean(axis=0), group.var(axis=0)) if len(group) else (_UNDEFINED, _UNDEFINED)
        report[name] = _numbers(at_each_k({"mR": mean, "var/m": variance / np.where(mean > 0, mean, np.nan)}))
    return report


def _numbers(values: Mapping[str, np.ndarray]) -> Metrics:
    """As JSON holds them: NaN becomes None."""
    return {name: None if np.isnan(value) else float(value) for name, value in values.items()}


@register_metric("vg", is_protocol=True)
def build(cfg: Config, task: Task, train: Annotations, groups: np.ndarray) -> Evaluator:
    return Evaluator(task, train, groups, cfg.TEST.RELATION.IOU_THRESHOLD, cfg.TEST.RELATION.NMS)
