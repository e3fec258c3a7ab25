"""The two published ways to count recall, and the other rules of scoring."""

from dataclasses import dataclass
from enum import StrEnum

from sgg.tasks import Task


class ScoringProtocol(StrEnum):
    VG = "vg"  # Scene-Graph-Benchmark's, for Visual Genome and GQA
    VRD = "vrd"  # Lu et al., 2016

    @property
    def pooled(self) -> bool:
        """Whether recall is the share of all the split's relations, and not a mean over its images."""
        return self is ScoringProtocol.VRD

    @property
    def one_to_one(self) -> bool:
        """Whether a predicted triplet hits at most one true relation, and not every one that it matches."""
        return self is ScoringProtocol.VRD


@dataclass(frozen=True)
class ScoringRules:
    """All that decides whether and where a prediction hits a true relation."""

    task: Task
    iou_threshold: float = 0.5
    protocol: ScoringProtocol = ScoringProtocol.VG
    relation_nms: float = 0  # above 0, the IoU at which that NMS acts under the graph constraint

    @property
    def suppresses_relations(self) -> bool:
        """Relation NMS acts on given boxes alone."""
        return self.relation_nms > 0 and self.task is not Task.SGDET
