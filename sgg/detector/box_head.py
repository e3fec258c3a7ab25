"""The second stage: classifies proposals, refines their boxes and keeps the best."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg import boxes as box_ops
from sgg.detector.box_coder import BoxCoder
from sgg.detector.nms import nms_per_class, top_k_per_group
from sgg.detector.pooling import Pooler, TwoMLPHead
from sgg.transfers import to_device, to_host


@dataclass(frozen=True)
class DetectionRules:
    """Post-processing: a score threshold, NMS within each class, and limits on how many boxes are kept."""

    min_score: float
    nms_threshold: float
    per_class: int
    per_image: int
    one_per_proposal: bool


@dataclass(frozen=True)
class Detections:
    """N detections, in the order of their images. The last three fields are on the device, and the rest on the host."""

    images: Tensor  # [N]
    labels: Tensor  # [N]
    scores: Tensor  # [N]
    boxes: Tensor  # [N, 4]
    proposals: Tensor  # [N, 4] what each was made from
    vectors: Tensor  # [N, width] of the proposal
    class_logits: Tensor  # [N, classes]
    class_boxes: Tensor  # [N, classes, 4] where its box would be, were it of each class


class BoxHead(nn.Module):
    def __init__(
        self,
        pooler: Pooler,
        *,
        channels: int,
        width: int,
        class_count: int,
        class_agnostic: bool,
        coding_weights: Sequence[float],
    ) -> None:
        super().__init__()
        self.pooler, self.class_agnostic, self.box_coder = pooler, class_agnostic, BoxCoder(coding_weights)
        self.mlp = TwoMLPHead(channels * pooler.resolution**2, width)
        self.classify = nn.Linear(width, class_count)
        self.regress = nn.Linear(width, 4 * (2 if class_agnostic else class_count))
        for layer, spread in ((self.classify, 0.01), (self.regress, 0.001)):
            nn.init.normal_(layer.weight, std=spread)
            nn.init.zeros_(layer.bias)

    def describe(self, maps: Sequence[Tensor], boxes: Tensor, images: Tensor) -> Tensor:
        """[N, width] the fc7 features of boxes [N, 4] that lie in `images` [N]."""
        return self.mlp(self.pooler.own_level(maps, boxes, images))

    def losses(self, vectors: Tensor, proposals: Tensor, labels: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """For proposals with their true `labels` [N], 0 for background, and true boxes `targets` [N, 4]."""
        count, objects = max(len(labels), 1), (labels > 0).nonzero().squeeze(1)
        wanted = self.box_coder.encode(targets[objects], proposals[objects])
        box_loss = functional.smooth_l1_loss(self._offsets(vectors)[objects, labels[objects]], wanted, reduction="sum")
        class_loss = functional.cross_entropy(self.classify(vectors).float(), labels, reduction="sum")
        return {"loss_classifier": class_loss / count, "loss_box_reg": box_loss / count}

    def detect(
        self, maps: Sequence[Tensor], padded: Tensor, present: Tensor, image_sizes: Tensor, rules: DetectionRules
    ) -> Detections:
        """From each image's proposals [B, K, 4], of which some are `present` [B, K]."""
        # A CPU skips the padding. A GPU takes it along, since the host would have to wait to learn where it is.
        images, places = present.nonzero().T if present.is_cpu else _every_cell(present)
        proposals = padded[images, places]
        vectors = self.describe(maps, proposals, images)
        logits, offsets = self.classify(vectors).float(), self._offsets(vectors)

        def boxes_of(box_offsets: Tensor, rows: Tensor) -> Tensor:
            return box_ops.clip(self.box_coder.decode(box_offsets, proposals[rows]), image_sizes[images[rows]])

        probabilities = logits.softmax(dim=1)
        likely = (probabilities[:, 1:] > rules.min_score) & present[images, places][:, None]
        counts = images.new_zeros(len(padded)).index_add(0, images, likely.sum(dim=1)).tolist()
        rows, labels = _nonzero(likely, sum(counts))
        labels = labels + 1
        scores, boxes = probabilities[rows, labels], boxes_of(offsets[rows, labels], rows)
        kept = nms_per_class(boxes, scores, labels, counts, rules.nms_threshold)

        # The few that are left are ranked on the host, which needs them anyway.
        survivors = (rows, images[rows], labels, scores, boxes, proposals[rows])
        rows, owners, labels, scores, boxes, sources = to_host(*(values[kept] for values in survivors))
        kept = top_k_per_group(owners * logits.shape[1] + labels, scores, rules.per_class)
        if rules.one_per_proposal:
            kept = kept[top_k_per_group(rows[kept], scores[kept], 1)]
        kept = kept[top_k_per_group(owners[kept], scores[kept], rules.per_image).sort().values]

        rows = to_device(rows[kept], vectors.device)
        return Detections(
            images=owners[kept],
            labels=labels[kept],
            scores=scores[kept],
            boxes=boxes[kept],
            proposals=sources[kept],
            vectors=vectors[rows],
            class_logits=logits[rows],
            class_boxes=boxes_of(offsets[rows], rows[:, None]),
        )

    def _offsets(self, vectors: Tensor) -> Tensor:
        """[N, classes, 4]"""
        offsets = self.regress(vectors).float().unflatten(1, (-1, 4))
        return offsets[:, 1:].expand(-1, self.classify.out_features, -1) if self.class_agnostic else offsets


def _every_cell(table: Tensor) -> Tensor:
    """[2, cells] the row and the column of each."""
    return torch.cartesian_prod(*(torch.arange(side, device=table.device) for side in table.shape)).T


def _nonzero(mask: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The rows and columns of a mask's `count` true cells. Unlike `nonzero`, it does not wait for a GPU."""
    cells = torch.searchsorted(mask.flatten().cumsum(dim=0), torch.arange(count, device=mask.device), right=True)
    return cells // mask.shape[1], cells % mask.shape[1]
