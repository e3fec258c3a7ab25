"""Builds the context and the head that a config names."""

from collections.abc import Callable
from functools import partial

from nicest.config import HEAD, Config
from sgg.data.annotations import Vocabulary
from sgg.errors import UserError
from sgg.models.context import Context, ContextSizes, region_width
from sgg.models.heads import BiasedHead, Head
from sgg.models.layers import FrequencyBias
from sgg.registry import CONTEXTS, HEADS
from sgg.tasks import Task

HeadBuilder = Callable[[Config, Context, Vocabulary], Head]


def task_of(cfg: Config) -> Task:
    head = cfg.MODEL.ROI_RELATION_HEAD
    if head.USE_GT_BOX:
        return Task.PREDCLS if head.USE_GT_OBJECT_LABEL else Task.SGCLS
    if head.USE_GT_OBJECT_LABEL:
        raise UserError(f"{HEAD}.USE_GT_BOX False asks for SGDet, which needs USE_GT_OBJECT_LABEL False too")
    return Task.SGDET


def build_context(cfg: Config, vocabulary: Vocabulary) -> Context:
    head = cfg.MODEL.ROI_RELATION_HEAD
    sizes = ContextSizes(region_width(cfg), head.CONTEXT_HIDDEN_DIM, len(vocabulary.classes), head.EMBED_DIM)
    context = CONTEXTS.build(head.PREDICTOR, cfg, sizes, vocabulary=vocabulary)
    if not (isinstance(context, Context) and hasattr(context, "width") and hasattr(context, "input_width")):
        raise UserError(f"{head.PREDICTOR} must be a Context that sets width and input_width; see docs/extending.md")
    return context


def head_is_wrapper(cfg: Config) -> bool:
    name = cfg.MODEL.ROI_RELATION_HEAD.HEAD
    return bool(name) and HEADS[name].takes("inner")


def build_head(cfg: Config, context: Context, vocabulary: Vocabulary) -> Head:
    """The chosen head. One that asks for `inner` is built around the head that an empty HEAD gives."""
    settings, usual = cfg.MODEL.ROI_RELATION_HEAD, context.own_head or "plain"
    if head_is_wrapper(cfg):
        inner = _scoring_head(usual, cfg, context, vocabulary)
        return HEADS.build(settings.HEAD, cfg, context, len(vocabulary.predicates), vocabulary=vocabulary, inner=inner)
    if settings.HEAD and context.own_head:
        raise UserError(f"{settings.PREDICTOR} is a head itself, so {HEAD}.HEAD must be empty")
    return _scoring_head(settings.HEAD or usual, cfg, context, vocabulary)


def _scoring_head(name: str, cfg: Config, context: Context, vocabulary: Vocabulary) -> Head:
    """The named head with the frequency bias, or CAME's mixture of copies of it."""
    settings, outputs = cfg.MODEL.ROI_RELATION_HEAD, len(vocabulary.predicates)
    bias = FrequencyBias(len(vocabulary.classes), outputs) if settings.PREDICT_USE_BIAS else None
    build = partial(HEADS.build, name, cfg, context, outputs, vocabulary=vocabulary)
    if cfg.CAME.ENABLED:
        return HEADS.build("came", cfg, context, outputs, bias=bias, make_expert=partial(build, bias=None))
    return build(bias=bias) if HEADS[name].takes("bias") else BiasedHead(build(), bias)
