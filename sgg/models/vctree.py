"""VCTree (Tang et al., 2019): LSTMs over a tree that joins the objects likeliest to be related."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg import boxes as box_ops
from sgg.config import HEAD, Config
from sgg.data.batch import Batch, Regions
from sgg.data.statistics import LabelCounts
from sgg.errors import UserError
from sgg.models.context import Context, ContextSizes, Contextual, TwoPassContext
from sgg.models.layers import CountedPrior, SafeBatchNorm1d, normalised_position, xavier_linear
from sgg.models.layers.forest import Forest, spanning_trees
from sgg.models.layers.geometry import BOX_FEATURES, box_geometry
from sgg.models.layers.labelling import LabelDecoder, likeliest_classes
from sgg.models.layers.recurrent import BiTreeLSTM, HighwayLSTM
from sgg.models.layers.reference import ReferenceLayers, Weights
from sgg.registry import register_context

_CUE_WIDTH = 128
_OVERLAP_FEATURES = 6
_AREA_UNIT = 1024**2


def overlap_geometry(regions: Regions) -> Tensor:
    """[N, 6] how much each box overlaps the boxes of its image, itself included, and its area."""
    own, mates = regions.boxes[:, None], regions.pad(regions.boxes)[regions.images]
    present = regions.present[regions.images]
    shared = box_ops.intersection(own, mates) * present
    count = (shared > 0).sum(dim=1)
    area = shared.sum(dim=1) / _AREA_UNIT
    iou = (shared / (box_ops.area(own) + box_ops.area(mates) - shared + 1e-9)).sum(dim=1)
    # This one area has no +1 in the reference.
    own_area = (box_ops.sides(regions.boxes) - 1).prod(dim=1) / _AREA_UNIT
    return torch.stack([count, area, iou, area / (count + 1e-9), iou / (count + 1e-9), own_area], dim=1)


class LinkScorer(CountedPrior):
    """How likely two objects are to be related: a prior on their classes, gated by visual features and geometry."""

    sums_triplets = True

    def __init__(self, sizes: ContextSizes) -> None:
        super().__init__()
        self.class_prior = nn.Parameter(torch.zeros(sizes.classes, sizes.classes))
        self.look, self.kind = xavier_linear(sizes.inputs, _CUE_WIDTH), xavier_linear(sizes.embedding, _CUE_WIDTH)
        self.box, self.overlap = (
            nn.Sequential(nn.Linear(features, _CUE_WIDTH), SafeBatchNorm1d(_CUE_WIDTH), nn.ReLU())
            for features in (BOX_FEATURES, _OVERLAP_FEATURES)
        )
        self.mix = xavier_linear(4 * _CUE_WIDTH, sizes.width)
        self.as_child, self.as_parent = xavier_linear(sizes.width, sizes.width), xavier_linear(sizes.width, sizes.width)
        self.gate = nn.Linear(3 * sizes.width + 1, 1)

    def start_from(self, counts: LabelCounts) -> None:
        by_classes = torch.from_numpy(counts.frequency_bias).sum(dim=2)
        self.class_prior.data.copy_(by_classes + by_classes.T)

    def forward(self, vectors: Tensor, class_vectors: Tensor, regions: Regions) -> Tensor:
        """[B, n, n] logits for each image's (parent, child)."""
        cues = [self.look(vectors.detach()), self.kind(class_vectors.detach())]
        cues += [self.box(box_geometry(regions)), self.overlap(overlap_geometry(regions))]
        mixed = self.mix(torch.cat(cues, dim=1)).relu()
        children, parents = (regions.pad(layer(mixed).relu().float()) for layer in (self.as_child, self.as_parent))
        if regions.class_logits is None:
            classes = functional.one_hot(regions.labels, len(self.class_prior)).float()
        else:
            classes = regions.class_logits.detach().softmax(dim=1)

        # The prior runs to hundreds, so half precision would blur the tree.
        with torch.autocast(vectors.device.type, enabled=False):
            prior = regions.pad(classes @ self.class_prior) @ regions.pad(classes).mT
            # The gate is linear in [child * parent, child, parent, prior], so no tensor of pairs by width is needed.
            both, child, parent, of_prior = self.gate.weight[0].split(children.shape[2])
            gate = (parents * both + child) @ children.mT + (parents @ parent)[:, :, None] + of_prior * prior
            return (gate + self.gate.bias).sigmoid() * prior


class VCTree(TwoPassContext[Forest]):
    rectified_roles = True

    def __init__(
        self, sizes: ContextSizes, *, object_layers: int, edge_layers: int, dropout: float, counterfactual: bool = False
    ) -> None:
        super().__init__(sizes, counterfactual=counterfactual)
        self.position = normalised_position()
        self.links = LinkScorer(sizes)
        self.object_context = BiTreeLSTM(sizes.described, sizes.width, object_layers, dropout)
        self.decoder = LabelDecoder(
            sizes.described + sizes.width, sizes.width, sizes.classes, sizes.embedding, dropout, samples=True
        )
        self.edge_context = BiTreeLSTM(sizes.decoded, sizes.width, edge_layers, dropout)
        for lstm in self.modules():
            if isinstance(lstm, HighwayLSTM):
                lstm.init_orthogonal()

    def lay_out(self, vectors: Tensor, class_vectors: Tensor, regions: Regions) -> tuple[Forest, dict[str, Tensor]]:
        links = self.links(vectors, class_vectors, regions)
        return spanning_trees(regions, links.sigmoid().nan_to_num()), {"links": links}

    def decode(self, inputs: Tensor, regions: Regions, layout: Forest) -> tuple[Tensor, Tensor]:
        logits = self.decoder(inputs, regions, layout)
        return logits, likeliest_classes(logits)

    def losses(self, contextual: Contextual, batch: Batch) -> dict[str, Tensor]:
        """The structure loss: whether two objects are related either way, averaged within each image."""
        regions, links = batch.regions, contextual.extras["links"]
        related, one = torch.zeros_like(links), links.new_ones(())  # copying a Python number would wait for a GPU
        related[regions.images[batch.related[:, 0]], *regions.places[batch.related.T]] = one
        cells = regions.present[:, :, None] & regions.present[:, None]
        errors = (
            functional.binary_cross_entropy_with_logits(links, related.maximum(related.mT), reduction="none") * cells
        )
        return {"binary_loss": (errors.sum(dim=(1, 2)) / cells.sum(dim=(1, 2)).clamp(min=1)).mean()}


def _join_highways(weights: Weights) -> None:
    """A tree LSTM's highway projection `px` joins its gates' layer, as in HighwayLSTM. The prior becomes a square."""
    for name in list(weights):
        gates = name.replace(".px.", ".from_input.")
        if gates != name and gates in weights:
            weights[gates] = torch.cat([weights[gates], weights.pop(name)])
        elif name.endswith("class_prior"):
            weights[name] = weights[name].view(round(weights[name].numel() ** 0.5), -1)


REFERENCE = ReferenceLayers(
    marker="context_layer.bi_freq_prior.weight",
    renames={
        "context_layer.bi_freq_prior.weight": "context.links.class_prior",
        "context_layer.box_embed": "context.links.box",
        "context_layer.overlap_embed": "context.links.overlap",
        "context_layer.obj_reduce": "context.links.look",
        "context_layer.emb_reduce": "context.links.kind",
        "context_layer.score_pre": "context.links.mix",
        "context_layer.score_sub": "context.links.as_child",
        "context_layer.score_obj": "context.links.as_parent",
        "context_layer.vision_prior": "context.links.gate",
    },
    patterns=[
        (r"^obj_ctx_rnn", "object_context"),
        (r"^edge_ctx_rnn", "edge_context"),
        (r"^decoder_rnn\.decoderLSTM", "decoder.lstm"),
        (r"multi_layer_lstm\.(\d+)\.treeLSTM_foreward\.treeLSTM", r"upward.\1"),
        (r"multi_layer_lstm\.(\d+)\.treeLSTM_backward\.treeLSTM", r"downward.\1"),
        (r"\.ioff?ux", ".from_input"),
        (r"\.(iofuh|ioffuh_left)", ".from_states.0"),
        (r"\.ioffuh_right", ".from_states.1"),
    ],
    convert=_join_highways,
)


@register_context("VCTreePredictor", reference=REFERENCE)
@register_context("vctree")
def build(cfg: Config, sizes: ContextSizes, counterfactual: bool = False) -> Context:
    if sizes.width % 2:
        raise UserError(f"VCTree needs an even {HEAD}.CONTEXT_HIDDEN_DIM")
    head = cfg.MODEL.ROI_RELATION_HEAD
    return VCTree(
        sizes,
        object_layers=head.CONTEXT_OBJ_LAYER,
        edge_layers=head.CONTEXT_REL_LAYER,
        dropout=head.CONTEXT_DROPOUT_RATE,
        counterfactual=counterfactual,
    )
