"""Neural Motifs (Zellers et al., 2018): LSTMs along the objects, from right to left and back."""

import torch
from torch import Tensor

from sgg.config import Config
from sgg.data.batch import Regions
from sgg.models.context import CLASS_NMS, Context, ContextSizes, TwoPassContext
from sgg.models.layers import normalised_position
from sgg.models.layers.forest import Forest, chains
from sgg.models.layers.labelling import LabelDecoder, classes_after_nms
from sgg.models.layers.recurrent import BiLSTM
from sgg.models.layers.reference import ReferenceLayers, Weights
from sgg.registry import register_context


class Motifs(TwoPassContext[Forest]):
    def __init__(
        self,
        sizes: ContextSizes,
        *,
        object_layers: int,
        edge_layers: int,
        dropout: float,
        nms_threshold: float,
        counterfactual: bool = False,
    ) -> None:
        super().__init__(sizes, counterfactual=counterfactual)
        self.nms_threshold = nms_threshold
        self.position = normalised_position()
        self.object_context = BiLSTM(sizes.described, sizes.width, object_layers, dropout)
        self.decoder = LabelDecoder(
            sizes.described + sizes.width, sizes.width, sizes.classes, sizes.embedding, dropout, samples=False
        )
        self.edge_context = BiLSTM(sizes.decoded, sizes.width, edge_layers, dropout)

    def lay_out(self, vectors: Tensor, class_vectors: Tensor, regions: Regions) -> tuple[Forest, dict[str, Tensor]]:
        return chains(regions, regions.boxes[:, 0] + regions.boxes[:, 2]), {}

    def decode(self, inputs: Tensor, regions: Regions, layout: Forest) -> tuple[Tensor, Tensor]:
        logits = self.decoder(inputs, regions, layout)
        return logits, self.decoder.teacher_forced(
            classes_after_nms(logits, regions, self.nms_threshold), regions.labels
        )


def _reorder_gates(weights: Weights) -> None:
    """In the reference's decoder the output gate is the fourth, and in HighwayLSTM it is the second."""
    for name in [name for name in weights if ".decoder.lstm." in name]:
        input_gate, forget, candidate, output, *rest = weights[name].chunk(6 if "from_input" in name else 5)
        weights[name] = torch.cat([input_gate, output, forget, candidate, *rest])


REFERENCE = ReferenceLayers(
    marker="context_layer.lin_obj_h.weight",
    renames={
        "context_layer.obj_ctx_rnn": "context.object_context.lstm",
        "context_layer.lin_obj_h": "context.object_context.merge",
        "context_layer.edge_ctx_rnn": "context.edge_context.lstm",
        "context_layer.lin_edge_h": "context.edge_context.merge",
        "context_layer.decoder_rnn.input_linearity": "context.decoder.lstm.from_input",
        "context_layer.decoder_rnn.state_linearity": "context.decoder.lstm.from_states.0",
    },
    convert=_reorder_gates,
)


@register_context("MotifPredictor", shares=[CLASS_NMS], reference=REFERENCE)
@register_context("motifs", shares=[CLASS_NMS])
def build(cfg: Config, sizes: ContextSizes, counterfactual: bool = False) -> Context:
    head = cfg.MODEL.ROI_RELATION_HEAD
    return Motifs(
        sizes,
        object_layers=head.CONTEXT_OBJ_LAYER,
        edge_layers=head.CONTEXT_REL_LAYER,
        dropout=head.CONTEXT_DROPOUT_RATE,
        nms_threshold=cfg.TEST.RELATION.LATER_NMS_PREDICTION_THRES,
        counterfactual=counterfactual,
    )
