"""The causal model of TDE: another context that also runs on its mean input, under the causal head."""

import nicest
from nicest.build.registry import CONTEXTS
from nicest.build.relation import region_width
from nicest.config import HEAD, Config, Setting, Work, section
from nicest.config.schema import SHARE
from sgg.errors import UserError
from sgg.models.causal import CausalHead, Effect
from sgg.models.context import Context, ContextSizes
from sgg.models.heads import Head
from sgg.models.layers import FrequencyBias


def _counterfactual_contexts() -> list[str]:
    return [part.name for part in CONTEXTS.all() if part.takes("counterfactual")]


SETTINGS = section(
    f"{HEAD}.CAUSAL",
    CONTEXT_LAYER=Setting("motifs", "the context under the causal head", choices=_counterfactual_contexts),
    EFFECT_TYPE=Setting("none", "the effect that gives the scores", choices=list(Effect), read_by=Work.INFERENCE),
    EFFECT_STRENGTH=Setting(1.0, "the share of the counterfactual that it subtracts", SHARE, read_by=Work.INFERENCE),
    FUSION_TYPE=Setting("sum", "how the three branches' logits are joined", choices=("sum", "gate")),
    EFFECT_ANALYSIS=Setting(False, "keep the mean inputs that an effect needs"),
    SPATIAL_FOR_VISION=Setting(False, "the pair's boxes gate its context"),
    SEPARATE_SPATIAL=Setting(False, "online's box masks gate the context, instead of joining the union's features"),
)


@nicest.register_context("CausalAnalysisPredictor", SETTINGS)
def build_context(cfg: Config, sizes: ContextSizes) -> Context:
    causal = cfg.MODEL.ROI_RELATION_HEAD.CAUSAL
    context = CONTEXTS.build(causal.CONTEXT_LAYER, cfg, sizes, counterfactual=causal.EFFECT_ANALYSIS)
    context.own_head, context.separate_layout = "causal", causal.SEPARATE_SPATIAL
    return context


@nicest.register_head("causal", SETTINGS)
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
