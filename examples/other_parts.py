"""A head, an objective and a data set, each as small as it can be. docs/extending.md says how to choose them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

import nicest
from nicest import (
    Batch,
    Config,
    Context,
    Contextual,
    Head,
    Losses,
    Objective,
    Outputs,
    PairLoss,
    PairScores,
    Regions,
    mean_over_pairs,
    region_width,
)


@nicest.register_head("Bilinear")
class Bilinear(Head):
    """The product of the subject's, the object's and the pair's features."""

    def __init__(self, cfg: Config, context: Context, outputs: int) -> None:
        super().__init__()
        width = region_width(cfg)
        self.ends, self.classify = nn.Linear(context.width, 2 * width), nn.Linear(width, outputs)

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        subjects, objects = self.ends(contextual.edge_features).chunk(2, dim=1)
        features = subjects.index_select(0, pairs[:, 0]) * objects.index_select(0, pairs[:, 1]) * pair_vectors
        return PairScores(self.classify(features).float(), features)


class SquaredError(PairLoss):
    """A PairLoss takes NICE's soft labels with no more code."""

    def against(self, logits: Tensor, labels: Tensor) -> Tensor:
        return (logits.softmax(dim=1) - nn.functional.one_hot(labels, logits.shape[1])).square().sum(dim=1)


@nicest.register_objective("squared", settings={"SQUARED.SCALE": 1.0})
class Squared(Objective):
    def __init__(self, cfg: Config, predicate_counts: np.ndarray) -> None:
        super().__init__()
        self.error, self.scale = SquaredError(), cfg.SQUARED.SCALE

    def forward(self, outputs: Outputs, batch: Batch) -> Losses:
        return {
            "loss_squared": self.scale * mean_over_pairs(outputs.pairs, batch, lambda logits: self.error(logits, batch))
        }


@nicest.register_dataset("lines")
def read_lines(cfg: Config, folder: Path) -> dict[str, Any]:
    """classes.txt and predicates.txt have a name on each line, and each split's file an image."""

    def lines(name: str) -> list[str]:
        return (folder / name).read_text(encoding="utf-8").splitlines()

    splits = {split: list(map(json.loads, lines(f"{split}.jsonl"))) for split in ("train", "val", "test")}
    return {"classes": lines("classes.txt"), "predicates": lines("predicates.txt"), **splits}
