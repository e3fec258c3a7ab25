"""The causal head (Tang et al., 2020): what a pair's context adds over a counterfactual one of mean features."""

from enum import StrEnum

from torch import Tensor, nn

from sgg.data.batch import Regions
from sgg.models.context import Context, Contextual
from sgg.models.geometry import PAIR_BOX_FEATURES, pair_boxes
from sgg.models.heads import Head, PairContext, PairScores
from sgg.models.layers import FrequencyBias, RunningMean, xavier_linear


class Effect(StrEnum):
    NONE = "none"
    TDE = "TDE"  # total direct effect, of the context
    NIE = "NIE"  # natural indirect effect, through the classes
    TE = "TE"  # total effect


class CausalHead(Head):
    """Three branches give logits: from the pair's visual features, its context, and its classes."""

    def __init__(
        self,
        context: Context,
        *,
        width: int,
        outputs: int,
        bias: FrequencyBias | None,
        effect: Effect,
        gated: bool,
        spatial: bool,
        separate_layout: bool,
        strength: float = 1,
    ) -> None:
        """With `separate_layout`, half of a pair's vector is visual, and half is a layout that gates its context.

        An effect subtracts `strength` times the counterfactual logits.
        """
        super().__init__()
        self.effect, self.strength = effect, strength
        of_context = context.pair_layers(width)
        self.pair = of_context or PairContext(context.width, width)
        self.rectify = nn.Identity() if of_context else nn.ReLU()
        self.from_look, self.from_context = xavier_linear(width, outputs), xavier_linear(width, outputs)
        if of_context:  # as in the reference, a translation is classified by its direction alone
            self.from_context.register_parameter("bias", None)
        self.gate = xavier_linear(width, outputs) if gated else None
        self.frequency = bias
        layers = (
            xavier_linear(PAIR_BOX_FEATURES, context.width),
            nn.ReLU(),
            xavier_linear(context.width, width),
            nn.ReLU(),
        )
        self.spatial = nn.Sequential(*layers) if spatial else None
        self.mean_boxes = RunningMean(PAIR_BOX_FEATURES)
        self.mean_layout = RunningMean(width) if separate_layout else None

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        scale = mean_scale = regions.boxes.new_ones(())
        if self.mean_layout:
            pair_vectors, scale = pair_vectors.chunk(2, dim=1)
            mean_scale = self.mean_layout(scale)
        if self.spatial:
            boxes = pair_boxes(regions, pairs)
            scale, mean_scale = scale * self.spatial(boxes), mean_scale * self.spatial(self.mean_boxes(boxes).clone())
        visual, context = self.from_look(pair_vectors).float(), self.rectify(self.pair(contextual, pairs)) * scale

        if self.effect is Effect.NONE or contextual.counterfactual is None:
            classes = self.frequency(contextual.labels, pairs) if self.frequency else None
            branches = {"auxiliary_ctx": self.from_context(context).float()} if self.training else {}
            if self.training and not self.gate:
                branches["auxiliary_vis"] = visual
                if classes is not None:
                    branches["auxiliary_frq"] = classes
            return PairScores(self._fuse(visual, context, classes), context, branches)

        counterfactual = contextual.counterfactual
        mean_context = self.rectify(self.pair(counterfactual, pairs)) * mean_scale
        classes = self._expected_bias(contextual, regions, pairs)
        factual = self._fuse(visual, mean_context if self.effect is Effect.NIE else context, classes)
        mean_classes = classes if self.effect is Effect.TDE else self._expected_bias(counterfactual, regions, pairs)
        return PairScores(factual - self.strength * self._fuse(visual, mean_context, mean_classes), context)

    def _expected_bias(self, contextual: Contextual, regions: Regions, pairs: Tensor) -> Tensor | None:
        if not self.frequency:
            return None
        if contextual.class_logits is None:
            return self.frequency(contextual.labels, pairs)
        return self.frequency.expected(contextual.class_logits, regions, pairs).float()

    def _fuse(self, visual: Tensor, context: Tensor, classes: Tensor | None) -> Tensor:
        others = visual if classes is None else visual + classes
        logits = self.from_context(context).float()
        return logits * (others + self.gate(context)).sigmoid() if self.gate else logits + others
