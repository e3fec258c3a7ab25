"""The causal head (Tang et al., 2020): what a pair's context adds over a counterfactual one of mean features."""

import re
from enum import StrEnum

import torch
from torch import Tensor, nn

from sgg.config import HEAD, Config, Setting, Work, section
from sgg.config.schema import SHARE
from sgg.data.batch import Regions
from sgg.errors import UserError
from sgg.models.context import Context, ContextSizes, Contextual, region_width
from sgg.models.heads import Head, PairContext, PairScores
from sgg.models.layers import FrequencyBias, RunningMean, xavier_linear
from sgg.models.layers.geometry import PAIR_BOX_FEATURES, pair_boxes
from sgg.models.layers.reference import ReferenceLayers, Weights
from sgg.registry import CONTEXTS, register_context, register_head


class Effect(StrEnum):
    NONE = "none"
    TDE = "TDE"  # total direct effect, of the context
    NIE = "NIE"  # natural indirect effect, through the classes
    TE = "TE"  # total effect


SETTINGS = section(
    f"{HEAD}.CAUSAL",
    CONTEXT_LAYER=Setting("motifs", "the context under the causal head: motifs, vctree, vtranse or a plug-in"),
    EFFECT_TYPE=Setting("none", "the effect that gives the scores", choices=list(Effect), read_by=Work.INFERENCE),
    EFFECT_STRENGTH=Setting(1.0, "the share of the counterfactual that it subtracts", SHARE, read_by=Work.INFERENCE),
    FUSION_TYPE=Setting("sum", "how the three branches' logits are joined", choices=("sum", "gate")),
    EFFECT_ANALYSIS=Setting(False, "keep the mean inputs that an effect needs"),
    SPATIAL_FOR_VISION=Setting(False, "the pair's boxes gate its context"),
    SEPARATE_SPATIAL=Setting(False, "online's box masks gate the context, instead of joining the union's features"),
)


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


def _count_running_means(weights: Weights) -> None:
    """Ours count their updates. With a large count they go on as the slow moving averages that the reference's are."""
    has_separate_layout = "relation.encoder.layout_mlp.0.weight" in weights
    for name in [name for name in weights if re.search(r"\.mean_\w+\.value$", name)]:
        if has_separate_layout or "mean_layout" not in name:
            weights[name.removesuffix("value") + "updates"] = torch.tensor(10**9)


REFERENCE = ReferenceLayers(
    marker="vis_compress.weight",
    renames={
        "vis_compress": "head.from_look",
        "ctx_compress": "head.from_context",
        "ctx_gate_fc": "head.gate",
        "spt_emb": "head.spatial",
        "untreated_spt": "head.mean_boxes.value",
        "untreated_conv_spt": "head.mean_layout.value",
    },
    convert=_count_running_means,
)


@register_context("CausalAnalysisPredictor", SETTINGS)
def build_context(cfg: Config, sizes: ContextSizes) -> Context:
    causal = cfg.MODEL.ROI_RELATION_HEAD.CAUSAL
    usable = [part.name for part in CONTEXTS.all() if part.takes("counterfactual")]
    if causal.CONTEXT_LAYER not in usable:
        raise _needs(f"one of {', '.join(usable)} as {HEAD}.CAUSAL.CONTEXT_LAYER, not {causal.CONTEXT_LAYER!r}")
    context = CONTEXTS.build(causal.CONTEXT_LAYER, cfg, sizes, counterfactual=causal.EFFECT_ANALYSIS)
    context.own_head, context.separate_layout = "causal", causal.SEPARATE_SPATIAL
    return context


@register_head("causal", SETTINGS, reference=REFERENCE)
def build_head(cfg: Config, context: Context, outputs: int, bias: FrequencyBias | None) -> Head:
    head = cfg.MODEL.ROI_RELATION_HEAD
    causal, effect = head.CAUSAL, Effect(head.CAUSAL.EFFECT_TYPE)
    if context.own_head != "causal":
        raise _needs("to be the PREDICTOR, with HEAD empty")
    if region_width(cfg) != head.CONTEXT_POOLING_DIM:
        raise _needs("CONTEXT_POOLING_DIM equal to FEATURES.WIDTH or MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM")
    if cfg.CAME.ENABLED:
        raise _needs("CAME.ENABLED False, since each is a head")
    if not head.PREDICT_USE_VISION:
        raise _needs("PREDICT_USE_VISION True")
    if effect is not Effect.NONE and not causal.EFFECT_ANALYSIS:
        raise _needs("CAUSAL.EFFECT_ANALYSIS True for an EFFECT_TYPE")
    if effect is Effect.NIE and not bias:
        raise _needs("PREDICT_USE_BIAS True for NIE, which is the effect of that bias")
    return CausalHead(
        context,
        width=head.CONTEXT_POOLING_DIM,
        outputs=outputs,
        bias=bias,
        effect=effect,
        strength=causal.EFFECT_STRENGTH,
        gated=causal.FUSION_TYPE == "gate",
        spatial=causal.SPATIAL_FOR_VISION,
        separate_layout=context.separate_layout,
    )


def _needs(what: str) -> UserError:
    return UserError(f"CausalAnalysisPredictor needs {what}")
