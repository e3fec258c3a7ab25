"""VRD's protocol (Lu et al., 2016), under the usual keys."""

import numpy as np

from sgg.config import Config
from sgg.data.annotations import Annotations
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.matching import HitRanks
from sgg.evaluation.protocols import ScoringProtocol
from sgg.evaluation.recalls import Hits
from sgg.registry import register_metric
from sgg.tasks import Task


class VRDEvaluator(Evaluator):
    """Recall is pooled over all true triplets, and a prediction hits at most one of them.

    `R@K` is then relationship detection at k = 1, `ng-R@K` is that at any k, and `A@K` is predicate detection.
    `phrase-R@K` is added: phrase detection at k = 1.
    """

    protocol = ScoringProtocol.VRD

    def _rankings(self, ranks: HitRanks) -> dict[str, np.ndarray]:
        return super()._rankings(ranks) | {"phrases": ranks.with_graph_constraint(phrases=True)}

    def _other_recalls(self, hits: Hits, unconstrained: Hits) -> dict[str, np.ndarray]:
        return super()._other_recalls(hits, unconstrained) | {"phrase-R": self._hits("phrases").recall()}


@register_metric("vrd", is_protocol=True)
def build(cfg: Config, task: Task, train: Annotations, groups: np.ndarray) -> VRDEvaluator:
    return VRDEvaluator(task, train, groups, cfg.TEST.RELATION.IOU_THRESHOLD, cfg.TEST.RELATION.NMS)
