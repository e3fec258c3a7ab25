"""FREQ (Zellers et al., 2018): the frequency bias alone. It looks at nothing, and has nothing to train."""

from torch import Tensor

from sgg.config import Config
from sgg.data.batch import Regions
from sgg.errors import UserError
from sgg.models.context import CLASS_NMS, Context, ContextSizes, Contextual, PairDescriber
from sgg.models.heads import Head, PairScores
from sgg.models.layers import FrequencyBias
from sgg.models.layers.labelling import classes_after_nms
from sgg.registry import register_context, register_head


class NoContext(Context):
    """Keeps the given classes, or the detector's."""

    width = input_width = 0
    reads_vectors = trains = False

    def __init__(self, nms_threshold: float) -> None:
        super().__init__()
        self.nms_threshold = nms_threshold

    def forward(self, vectors: Tensor, regions: Regions, describe_pairs: PairDescriber) -> Contextual:
        logits = regions.class_logits
        labels = regions.labels if logits is None else classes_after_nms(logits, regions, self.nms_threshold)
        return Contextual(vectors, vectors, labels, logits)


class FrequencyHead(Head):
    def __init__(self, bias: FrequencyBias) -> None:
        super().__init__()
        self.frequency = bias

    def forward(self, contextual: Contextual, regions: Regions, pairs: Tensor, pair_vectors: Tensor) -> PairScores:
        logits = self.frequency(contextual.labels, pairs)
        return PairScores(logits, logits)


@register_context("FrequencyPredictor", shares=[CLASS_NMS])
def build_context(cfg: Config, sizes: ContextSizes) -> Context:
    context = NoContext(cfg.TEST.RELATION.LATER_NMS_PREDICTION_THRES)
    context.own_head = "frequency"
    return context


@register_head("frequency")
def build_head(cfg: Config, context: Context, outputs: int, bias: FrequencyBias | None) -> Head:
    if not bias:
        raise UserError("FrequencyPredictor is the frequency bias alone, so it needs PREDICT_USE_BIAS True and no CAME")
    return FrequencyHead(bias)
