"""Box mAP at IoU 0.5, the figure that the benchmark reports for a detector."""

import io
from contextlib import redirect_stdout

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.evaluation.metric import ParallelMetric
from sgg.evaluation.predictions import Predictions
from sgg.ragged import owners_of, rank_within

_PER_IMAGE_AND_CLASS = 100  # COCO counts no more


class BoxPrecision(ParallelMetric):
    """pycocotools matches each batch. Of each detection only its class, its score and whether it hit are kept."""

    def __init__(self, class_count: int) -> None:
        self._truths = np.zeros(class_count, np.int64)
        self._detections = [np.zeros((0, 3), np.float32)]  # class, score and whether it hit

    def measure(self, truth: Annotations, predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
        """The detections' rows, and the true boxes' classes."""
        labels, scores, classes = predictions.labels, predictions.scores, len(self._truths)
        # A cell is one class in one image.
        true_cells = truth.object_images * classes + truth.labels
        cells = owners_of(predictions.object_counts) * classes + labels
        counted = rank_within(cells, -scores) < _PER_IMAGE_AND_CLASS
        # Most detections have no true box of their class in their image, and need no matching.
        rows = np.flatnonzero(counted & np.isin(cells, true_cells))
        with redirect_stdout(io.StringIO()):
            true = _as_coco(true_cells, truth.clipped_boxes, np.ones(len(true_cells)))
            matcher = COCOeval(true, _as_coco(cells[rows], predictions.boxes[rows], scores[rows]), "bbox")
            matcher.params.imgIds, matcher.params.catIds = np.unique(cells[rows]).tolist(), [1]
            matcher.params.iouThrs, matcher.params.areaRng = np.array([0.5]), [[0, np.inf]]
            matcher.evaluate()
        hits = np.zeros(len(labels))
        for cell in matcher.evalImgs:
            hits[rows[np.array(cell["dtIds"]) - 1]] = cell["dtMatches"][0] > 0
        return np.stack([labels, scores, hits], axis=1)[counted].astype(np.float32), truth.labels

    def record(self, measured: tuple[np.ndarray, np.ndarray]) -> None:
        detections, true_labels = measured
        self._detections.append(detections)
        np.add.at(self._truths, true_labels, 1)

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


def _as_coco(cells: np.ndarray, boxes: np.ndarray, scores: np.ndarray) -> COCO:
    """Each cell poses as an image with one category, so that pycocotools visits no empty cell."""
    extents = np.concatenate([boxes[:, :2], box_ops.sides(boxes)], axis=1)
    rows = zip(cells.tolist(), extents.tolist(), scores.tolist(), strict=True)
    collection = COCO()
    collection.dataset["categories"] = []
    collection.dataset["annotations"] = [
        {"id": number, "image_id": cell, "bbox": box, "category_id": 1, "score": score, "area": 1, "iscrowd": 0}
        for number, (cell, box, score) in enumerate(rows, start=1)
    ]
    collection.createIndex()
    return collection
