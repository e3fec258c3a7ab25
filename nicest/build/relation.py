"""Builds contexts and heads."""

from collections.abc import Callable
from functools import partial

from nicest.config import Config
from nicest.plugins import CONTEXTS, HEADS
from sgg.data.annotations import Vocabulary
from sgg.errors import UserError
from sgg.models.causal import CausalHead, Effect
from sgg.models.context import Context, ContextSizes
from sgg.models.experts import ExpertsHead
from sgg.models.frequency import FrequencyHead, NoContext
from sgg.models.heads import BiasedHead, Head, PlainHead
from sgg.models.layers import FrequencyBias
from sgg.models.motifs import Motifs
from sgg.models.transformer import AttentionSizes, Transformer
from sgg.models.vctree import VCTree

HeadBuilder = Callable[[Config, Context, Vocabulary], Head]

CAUSAL, FREQ = "CausalAnalysisPredictor", "FrequencyPredictor"
_CONTEXT_OF_PREDICTOR = {"MotifPredictor": "motifs", "VCTreePredictor": "vctree", "TransformerPredictor": "transformer"}


def context_name(cfg: Config) -> str:
    head = cfg.MODEL.ROI_RELATION_HEAD
    return (_CONTEXT_OF_PREDICTOR | {CAUSAL: head.CAUSAL.CONTEXT_LAYER}).get(head.PREDICTOR, head.PREDICTOR)


def region_width(cfg: Config) -> int:
    """Of the region encoder's vectors. Online they come from copies of the detector's layers."""
    if cfg.FEATURES.WIDTH and cfg.FEATURES.MODE == "online":
        raise UserError("FEATURES.WIDTH needs FEATURES.MODE cached or none; online has the detector's own width")
    return int(cfg.FEATURES.WIDTH or cfg.MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM)


def separates_layout(cfg: Config) -> bool:
    return bool(cfg.MODEL.ROI_RELATION_HEAD.PREDICTOR == CAUSAL and cfg.MODEL.ROI_RELATION_HEAD.CAUSAL.SEPARATE_SPATIAL)


def build_context(cfg: Config, vocabulary: Vocabulary) -> Context:
    head, nms_threshold = cfg.MODEL.ROI_RELATION_HEAD, cfg.TEST.RELATION.LATER_NMS_PREDICTION_THRES
    sizes = ContextSizes(region_width(cfg), head.CONTEXT_HIDDEN_DIM, len(vocabulary.classes), head.EMBED_DIM)
    if head.PREDICTOR in CONTEXTS:
        context = CONTEXTS.build(head.PREDICTOR, cfg, sizes)
        if not (isinstance(context, Context) and hasattr(context, "width") and hasattr(context, "input_width")):
            raise UserError(
                f"{head.PREDICTOR} must be a Context that sets width and input_width; see docs/extending.md"
            )
        return context
    if head.PREDICTOR == FREQ:
        return NoContext(nms_threshold)
    if context_name(cfg) == "transformer":
        own = head.TRANSFORMER
        attention = AttentionSizes(own.NUM_HEAD, own.KEY_DIM, own.VAL_DIM, own.INNER_DIM, own.DROPOUT_RATE)
        return Transformer(
            sizes, attention, object_layers=own.OBJ_LAYER, edge_layers=own.REL_LAYER, nms_threshold=nms_threshold
        )

    recurrent = {
        "object_layers": head.CONTEXT_OBJ_LAYER,
        "edge_layers": head.CONTEXT_REL_LAYER,
        "dropout": head.CONTEXT_DROPOUT_RATE,
        "counterfactual": head.PREDICTOR == CAUSAL and head.CAUSAL.EFFECT_ANALYSIS,
    }
    if context_name(cfg) == "motifs":
        return Motifs(sizes, nms_threshold=nms_threshold, **recurrent)
    if sizes.width % 2:
        raise UserError("VCTree needs an even MODEL.ROI_RELATION_HEAD.CONTEXT_HIDDEN_DIM")
    return VCTree(sizes, **recurrent)


def build_head(cfg: Config, context: Context, vocabulary: Vocabulary) -> Head:
    head, predicates = cfg.MODEL.ROI_RELATION_HEAD, len(vocabulary.predicates)
    input_width, width, causal = region_width(cfg), head.CONTEXT_POOLING_DIM, head.CAUSAL
    bias = FrequencyBias(len(vocabulary.classes), predicates) if head.PREDICT_USE_BIAS else None
    if head.HEAD and head.PREDICTOR in (FREQ, CAUSAL):
        raise UserError(f"{head.PREDICTOR} is a head itself, so MODEL.ROI_RELATION_HEAD.HEAD must be empty")
    if head.PREDICTOR == FREQ:
        if not bias or cfg.CAME.ENABLED:
            raise UserError(f"{FREQ} is the frequency bias alone, so it needs PREDICT_USE_BIAS True and no CAME")
        return FrequencyHead(bias)
    if head.PREDICTOR != CAUSAL:
        plain = partial(
            PlainHead,
            context,
            input_width=input_width,
            width=width,
            outputs=predicates,
            use_vision=head.PREDICT_USE_VISION,
        )
        plugged = partial(HEADS.build, head.HEAD, cfg, context, predicates)
        if not cfg.CAME.ENABLED:
            return BiasedHead(plugged(), bias) if head.HEAD else plain(bias=bias)
        return ExpertsHead(
            context,
            plugged if head.HEAD else partial(plain, bias=None),
            experts=cfg.CAME.EXPERTS,
            outputs=predicates,
            bias=bias,
            expert_weighting=cfg.CAME.EXPERT_WEIGHTING,
            predicate_weighting=cfg.CAME.PREDICATE_WEIGHTING,
            gamma=cfg.CAME.GAMMA,
        )

    for broken, need in (
        (width != input_width, "CONTEXT_POOLING_DIM equal to FEATURES.WIDTH or MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM"),
        (cfg.CAME.ENABLED, "CAME.ENABLED False, since each is a head"),
        (not head.PREDICT_USE_VISION, "PREDICT_USE_VISION True"),
        (causal.EFFECT_TYPE != "none" and not causal.EFFECT_ANALYSIS, "CAUSAL.EFFECT_ANALYSIS True for an EFFECT_TYPE"),
        (causal.EFFECT_TYPE == "NIE" and not bias, "PREDICT_USE_BIAS True for NIE, which is the effect of that bias"),
        (causal.SEPARATE_SPATIAL and cfg.FEATURES.MODE != "online", "FEATURES.MODE online for CAUSAL.SEPARATE_SPATIAL"),
    ):
        if broken:
            raise UserError(f"{CAUSAL} needs {need}")
    return CausalHead(
        context,
        width=width,
        outputs=predicates,
        bias=bias,
        effect=Effect(causal.EFFECT_TYPE),
        gated=causal.FUSION_TYPE == "gate",
        spatial=causal.SPATIAL_FOR_VISION,
        separate_layout=causal.SEPARATE_SPATIAL,
    )
