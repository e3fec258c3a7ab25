"""Box mAP at IoU 0.5, the figure that the benchmark reports for a detector."""

from typing import Any

import numpy as np

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.evaluation.metric import ParallelMetric
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.triplets import greedy_assignment
from sgg.ragged import owners_of, rank_within, spans

_PER_IMAGE_AND_CLASS = 100  # COCO counts no more
_LEAST_IOU = 0.5


class BoxPrecision(ParallelMetric):
    """Boxes are matched as COCO does. Of each detection only its class, its score and whether it hit are kept."""

    def __init__(self, class_count: int) -> None:
        self._truths, self._images = np.zeros(class_count, np.int64), 0
        self._detections = [np.zeros((0, 3), np.float32)]  # class, score and whether it hit

    def measure(self, truth: Annotations, predictions: Predictions) -> tuple[np.ndarray, np.ndarray, int]:
        """The detections' rows, the true boxes' classes, and the number of images."""
        labels, scores, classes = predictions.labels, predictions.scores, len(self._truths)
        # A cell is one class in one image.
        true_cells = truth.object_images * classes + truth.labels
        cells = owners_of(predictions.object_counts) * classes + labels
        ranks = rank_within(cells, -scores)
        counted = (ranks < _PER_IMAGE_AND_CLASS) & (scores > 0)
        # In each cell the best detection chooses first, and of true boxes that it overlaps equally takes the last.
        rows = np.flatnonzero(counted)[np.argsort(ranks[counted], kind="stable")]
        true_rows = np.lexsort((-np.arange(len(true_cells)), true_cells))
        starts, ends = np.searchsorted(true_cells[true_rows], [cells[rows], cells[rows] + 1])
        true, found = spans(starts, ends - starts), owners_of(ends - starts)
        true_boxes, boxes = truth.clipped_boxes[true_rows[true]], predictions.boxes[rows[found]]
        overlaps = box_ops.iou(true_boxes.astype(float), boxes.astype(float))
        close = overlaps >= _LEAST_IOU
        hits = np.zeros(len(labels))
        hits[rows[greedy_assignment(np.stack([true, found], axis=1)[close], overlaps[close])[:, 1]]] = 1
        return np.stack([labels, scores, hits], axis=1)[counted].astype(np.float32), truth.labels, len(truth)

    def record(self, measured: tuple[np.ndarray, np.ndarray, int]) -> None:
        detections, true_labels, images = measured
        self._detections.append(detections)
        np.add.at(self._truths, true_labels, 1)
        self._images += images

    def metrics(self) -> dict[str, Any]:
        """Of a detector that is scored by itself."""
        return {"mAP": self.mean(), "protocol": {"task": "detection", "images": self._images}}

    def mean(self) -> float | None:
        """COCO's mean over the classes that occur of the precision at 101 recalls, in percent."""
        detections = np.concatenate(self._detections)
        labels, _, hits = detections[np.argsort(-detections[:, 1], kind="stable")].T
        precisions = []
        for label in np.flatnonzero(self._truths):
            found = np.cumsum(hits[labels == label], dtype=np.float64)
            envelope = np.maximum.accumulate(np.append(found / np.arange(1, len(found) + 1), 0)[::-1])[::-1]
            precisions.append(envelope[np.searchsorted(found / self._truths[label], np.linspace(0, 1, 101))])
        return 100 * float(np.mean(precisions)) if precisions else None
