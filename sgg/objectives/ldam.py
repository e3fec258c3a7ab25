"""Label-distribution-aware margins (Cao et al., 2019)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sgg.config import Config, Setting
from sgg.config.schema import NOT_NEGATIVE
from sgg.losses import PairLoss, with_background
from sgg.objectives import Objective, Supervised
from sgg.registry import register_objective

MARGIN = {
    "LOSS.LDAM_MARGIN": Setting(15.0, "the rarest predicate's margin in logits: 0.5 at a scale of 30", NOT_NEGATIVE)
}


class LDAM(PairLoss):
    """The true logit is lowered by a margin of count^(-1/4)."""

    margins: Tensor

    def __init__(self, counts: np.ndarray, largest: float, *, background_margin: bool = False) -> None:
        """The rarest predicate that occurs gets the `largest` margin."""
        super().__init__()
        rarest = counts[1:][counts[1:] > 0].min()
        margins = largest * (rarest / with_background(counts).clip(min=rarest)) ** 0.25
        if not background_margin:
            margins[0] = 0
        self.register_buffer("margins", torch.tensor(margins, dtype=torch.float32), persistent=False)

    def against(self, logits: Tensor, labels: Tensor) -> Tensor:
        lowered = logits.scatter_add(1, labels[:, None], -self.margins[labels, None])
        return functional.cross_entropy(lowered, labels, reduction="none")


@register_objective("ldam", MARGIN)
def ldam(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(LDAM(predicate_counts, cfg.LOSS.LDAM_MARGIN))
