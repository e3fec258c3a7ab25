"""A head that compares each pair with a prototype of each predicate, made from its name, after Zheng et al., 2023.

nicest train_net --plugin examples/prototypes.py --config-file configs/demo.yaml \\
    MODEL.ROI_RELATION_HEAD.HEAD Prototypes TEXT_ENCODER sentence-transformers/all-MiniLM-L6-v2
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

import nicest
from nicest import (
    Batch,
    Config,
    Context,
    Contextual,
    Head,
    PairContext,
    PairScores,
    PredicateEmbedding,
    Regions,
    region_width,
)

SETTINGS = {"PROTOTYPES.APART": nicest.Setting(1.0, "weight of the loss that keeps prototypes apart", within=(0, 100))}


@nicest.register_head("Prototypes", SETTINGS)
class Prototypes(Head):
    def __init__(self, cfg: Config, context: Context, outputs: int) -> None:
        super().__init__()
        width, name_width = region_width(cfg), cfg.MODEL.ROI_RELATION_HEAD.EMBED_DIM
        self.apart = cfg.PROTOTYPES.APART
        self.names = PredicateEmbedding(outputs, name_width).requires_grad_(False)
        self.from_name, self.pair = nn.Linear(name_width, width), PairContext(context.width, width)
        self.sharpness = nn.Parameter(torch.tensor(10.0))

    def prototypes(self) -> Tensor:
        return normalize(self.from_name(self.names.weight).float())

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        features = normalize(self.pair(contextual, pairs) * pair_vectors)
        return PairScores(self.sharpness * (features @ self.prototypes().T).float(), features)

    def losses(self, scores: PairScores, batch: Batch) -> dict[str, Tensor]:
        prototypes = self.prototypes()
        return {"loss_apart": self.apart * (prototypes @ prototypes.T).triu(1).square().mean()}
