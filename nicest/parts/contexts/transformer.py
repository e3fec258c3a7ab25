"""The Transformer context."""

import nicest
from nicest.build.relation import CLASS_NMS
from nicest.config import HEAD, Config, Setting, section
from nicest.config.schema import SHARE, WIDTH
from sgg.models.context import Context, ContextSizes
from sgg.models.transformer import AttentionSizes, Transformer

SETTINGS = section(
    f"{HEAD}.TRANSFORMER",
    OBJ_LAYER=Setting(4, "layers of the object context", WIDTH),
    REL_LAYER=Setting(2, "layers of the edge context", WIDTH),
    NUM_HEAD=Setting(8, "attention heads", WIDTH, binds=True),
    KEY_DIM=Setting(64, "width of each head's keys", WIDTH),
    VAL_DIM=Setting(64, "width of each head's values", WIDTH),
    INNER_DIM=Setting(2048, "width of the feed-forward layers", WIDTH),
    DROPOUT_RATE=Setting(0.1, "dropout in every layer", SHARE),
)


@nicest.register_context("TransformerPredictor", SETTINGS, shares=[CLASS_NMS])
def build(cfg: Config, sizes: ContextSizes) -> Context:
    own = cfg.MODEL.ROI_RELATION_HEAD.TRANSFORMER
    return Transformer(
        sizes,
        AttentionSizes(own.NUM_HEAD, own.KEY_DIM, own.VAL_DIM, own.INNER_DIM, own.DROPOUT_RATE),
        object_layers=own.OBJ_LAYER,
        edge_layers=own.REL_LAYER,
        nms_threshold=cfg.TEST.RELATION.LATER_NMS_PREDICTION_THRES,
    )
