"""The focal loss (Lin et al., 2017), in which a pair counts less the better it is predicted."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sgg.config import Config, Setting
from sgg.config.schema import NOT_NEGATIVE
from sgg.losses import PairLoss
from sgg.objectives import Objective, Supervised
from sgg.registry import register_objective


class Focal(PairLoss):
    """-(1 - p)^gamma log p."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma

    def against(self, logits: Tensor, labels: Tensor) -> Tensor:
        cross_entropy = functional.cross_entropy(logits, labels, reduction="none")
        return (-torch.expm1(-cross_entropy)).clamp(min=1e-12) ** self.gamma * cross_entropy


@register_objective("focal", {"LOSS.FOCAL_GAMMA": Setting(2.0, "the focal loss's exponent", NOT_NEGATIVE)})
def focal(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(Focal(cfg.LOSS.FOCAL_GAMMA))
