"""Box mAP at IoU 0.5, the figure that the benchmark reports for a detector."""

import io
from contextlib import redirect_stdout

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.evaluation.predictions import Predictions
from sgg.ragged import owners_of


class BoxPrecision:
    """pycocotools matches each batch. Only a score and a verdict are kept of each detection, not its records."""

    def __init__(self, class_count: int) -> None:
        self._truths = np.zeros(class_count, np.int64)
        self._detections = [np.zeros((0, 3), np.float32)]  # class, score and whether it hit

    def add(self, truth: Annotations, predictions: Predictions) -> None:
        with redirect_stdout(io.StringIO()):
            true = _as_coco(truth.object_images, truth.clipped_boxes, truth.labels, np.ones(len(truth.labels)))
            found = _as_coco(
                owners_of(predictions.object_counts), predictions.boxes, predictions.labels, predictions.scores
            )
            matcher = COCOeval(true, found, "bbox")
            matcher.params.imgIds = list(range(len(truth)))
            matcher.params.catIds = np.unique(predictions.labels).tolist()
            matcher.params.iouThrs, matcher.params.areaRng = np.array([0.5]), [[0, np.inf]]
            matcher.evaluate()
        rows = [
            (cell["category_id"], score, match > 0)
            for cell in matcher.evalImgs
            if cell
            for score, match in zip(cell["dtScores"], cell["dtMatches"][0], strict=True)
        ]
        self._detections.append(np.array(rows, np.float32).reshape(-1, 3))
        np.add.at(self._truths, truth.labels, 1)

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


def _as_coco(images: np.ndarray, boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> COCO:
    extents = np.concatenate([boxes[:, :2], box_ops.sides(boxes)], axis=1)
    rows = zip(images.tolist(), extents.tolist(), labels.tolist(), scores.tolist(), strict=True)
    collection = COCO()
    collection.dataset["categories"] = []
    collection.dataset["annotations"] = [
        {"id": number, "image_id": image, "bbox": box, "category_id": label, "score": score, "area": 1, "iscrowd": 0}
        for number, (image, box, label, score) in enumerate(rows, start=1)
    ]
    collection.createIndex()
    return collection
