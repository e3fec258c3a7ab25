"""How many annotated objects a file's boxes find. A misread file finds few, so commands print the share."""

from dataclasses import dataclass

import numpy as np

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.ragged import pairs_within

_MATCH_IOU = 0.5
_PAIRS_AT_ONCE = 2**19  # of an annotated and a found box


@dataclass
class MatchedObjects:
    annotated: int = 0
    by_box: int = 0
    by_box_and_class: int = 0

    def add(self, truth: Annotations, counts: np.ndarray, boxes: np.ndarray, labels: np.ndarray) -> None:
        """Count the objects of `truth`, whose images have `counts` [I] of the found `boxes` [N, 4] and `labels` [N]."""
        self.annotated += len(truth.labels)
        objects = np.arange(len(truth.labels))
        for block in np.array_split(objects, counts[truth.object_images].sum() // _PAIRS_AT_ONCE + 1):
            places, found = pairs_within(truth.object_images[block], counts)
            true = block[places]
            clipped = box_ops.clip(boxes[found], truth.sizes[truth.object_images[true]])
            with np.errstate(all="ignore"):  # a misread box may have a negative area
                close = box_ops.iou(truth.clipped_boxes[true], clipped) >= _MATCH_IOU
            self.by_box += len(np.unique(true[close]))
            self.by_box_and_class += len(np.unique(true[close & (truth.labels[true] == labels[found])]))

    def __str__(self) -> str:
        by_box, by_both = (count / max(self.annotated, 1) for count in (self.by_box, self.by_box_and_class))
        return f"{by_both:.1%} of the {self.annotated:,} annotated objects ({by_box:.1%} if classes are ignored)"
