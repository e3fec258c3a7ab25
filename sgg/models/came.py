"""CAME (Zhou et al., 2022): a mixture of experts, weighed by the scene and by each pair."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from sgg.config import Config, Setting, section
from sgg.config.schema import NOT_NEGATIVE
from sgg.data.batch import Batch, Regions
from sgg.errors import UserError
from sgg.models.context import Context, Contextual
from sgg.models.heads import Head, Mixture, PairScores
from sgg.models.layers import FrequencyBias, SafeBatchNorm1d, saved_under
from sgg.registry import register_head

SETTINGS = section(
    "CAME",
    EXPERTS=Setting(3, "how many experts there are", (2, 4)),
    EXPERT_WEIGHTING=Setting(True, "each image weighs the experts (EW)"),
    GATE_WIDTH=Setting(1024, "width of the first layer of EW's MLP; the second is half as wide", (2, 2**16)),
    BALANCE=Setting(0.0, "weight of a loss that keeps EW from collapsing onto one expert", NOT_NEGATIVE),
    PREDICATE_WEIGHTING=Setting(True, "each pair weighs the experts (PW)"),
    GAMMA=Setting(0.25, "sharpness of PW's weights", NOT_NEGATIVE, binds=True),
)


class ExpertsHead(Head):
    def __init__(
        self,
        context: Context,
        make_expert: Callable[[], Head],
        *,
        experts: int,
        outputs: int,
        bias: FrequencyBias | None,
        expert_weighting: bool,
        predicate_weighting: bool,
        gamma: float,
        gate_width: int = 1024,
        balance: float = 0,
    ) -> None:
        """`make_expert` gives one copy of the layers after the edge context. All copies share the frequency `bias`.

        `balance` weighs a loss that holds EW's beta near to even.
        """
        super().__init__()
        self.experts = nn.ModuleList(make_expert() for _ in range(experts))
        self.frequency, self.gamma, self.balance = bias, gamma, balance
        self.image_gate = self.pair_gate = None
        saved_under(self, image_gate="scene_judge", pair_gate="pair_judge")
        if expert_weighting:
            wide, narrow = gate_width, gate_width // 2
            layers = (nn.Linear(context.input_width, wide), nn.ReLU(), nn.Linear(wide, narrow), nn.ReLU())
            self.image_gate = nn.Sequential(*layers, nn.Linear(narrow, experts))
        if predicate_weighting:
            votes = nn.Sequential(nn.Linear(outputs, experts), SafeBatchNorm1d(experts, momentum=0.1))
            scorer = make_expert()
            scorer.drop_branches()
            self.pair_gate = nn.ModuleDict({"scorer": scorer, "votes": votes})

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        bias = self.frequency(contextual.labels, pairs) if self.frequency else 0
        opinions = [expert(contextual, regions, pairs, pair_vectors) for expert in self.experts]
        logits = torch.stack([opinion.logits + bias for opinion in opinions], dim=1)
        if self.pair_gate:
            votes = self.pair_gate["votes"](
                self.pair_gate["scorer"](contextual, regions, pairs, pair_vectors).logits + bias
            )
            logits = logits * (self.gamma * votes.float()).softmax(dim=1)[:, :, None]  # PW's r

        weights = torch.full_like(logits[:, :, 0], 1 / len(self.experts))
        if self.image_gate and len(regions):
            weights = scene_weights(self.image_gate(contextual.edge_inputs).float(), regions)[
                regions.images[pairs[:, 0]]
            ]
        features = torch.stack([opinion.features for opinion in opinions]).mean(dim=0)
        branches = {f"{name}_{n}": own for n, opinion in enumerate(opinions) for name, own in opinion.branches.items()}
        extras = {name: torch.stack([one.extras[name] for one in opinions]).mean(dim=0) for name in opinions[0].extras}
        return PairScores(
            (weights[:, :, None] * logits).sum(dim=1), features, branches, extras, Mixture(logits, weights, opinions)
        )

    def losses(self, scores: PairScores, batch: Batch) -> dict[str, Tensor]:
        """The mean of the experts' own losses, and the one that balances them."""
        assert scores.mixture
        heads = [expert for expert in self.experts if isinstance(expert, Head)]
        each = [head.losses(own, batch) for head, own in zip(heads, scores.mixture.experts, strict=True)]
        losses = {name: torch.stack([own[name] for own in each]).mean() for name in each[0]}
        if self.image_gate and self.balance:
            losses["loss_balance"] = self.balance * batch.pair_mean(imbalance(scores.mixture.weights))
        return losses


def imbalance(weights: Tensor) -> Tensor:
    """[P] KL(even || beta), from `weights` [P, experts].

    CAME's loss is linear in beta, so it is least with all weight on the expert that is ahead, and the others then stop
    learning. This grows without bound as any weight nears 0.
    """
    return -(weights.shape[1] * weights).clamp(min=1e-30).log().mean(dim=1)


def scene_weights(votes: Tensor, regions: Regions) -> Tensor:
    """EW: [B, experts] beta, from each object's `votes` [N, experts].

    The authors average over the whole batch, which ties a prediction to its batch mates. Each image has its own here.
    """
    return (regions.pad(votes).sum(dim=1) / regions.present.sum(dim=1, keepdim=True).clamp(min=1)).softmax(dim=1)


@register_head("came", SETTINGS)
def build(
    cfg: Config,
    context: Context,
    outputs: int,
    bias: FrequencyBias | None,
    make_expert: Callable[[], Head] | None = None,
) -> Head:
    if not make_expert:
        raise UserError("CAME.ENABLED True chooses the mixture of experts, and HEAD then names its experts")
    return ExpertsHead(
        context,
        make_expert,
        experts=cfg.CAME.EXPERTS,
        outputs=outputs,
        bias=bias,
        expert_weighting=cfg.CAME.EXPERT_WEIGHTING,
        predicate_weighting=cfg.CAME.PREDICATE_WEIGHTING,
        gamma=cfg.CAME.GAMMA,
        gate_width=cfg.CAME.GATE_WIDTH,
        balance=cfg.CAME.BALANCE,
    )
