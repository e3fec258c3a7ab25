"""Running a whole model over a split, and checking what it says."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar

import numpy as np
import torch
from torch import Tensor

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations, Vocabulary
from sgg.data.batch import Regions
from sgg.data.batching.loading import Loaded, over_split
from sgg.data.batching.order import FileOrder
from sgg.data.readers.validation import MAX_SCORE
from sgg.data.scenes import Scenes
from sgg.engine.whole.model import Images, WholeModel
from sgg.errors import UserError, blame
from sgg.evaluation.predictions import Predictions
from sgg.features.sources import RegionSource
from sgg.process.runtime import Runtime
from sgg.ragged import owners_of
from sgg.tasks import Task
from sgg.transfers import to_host

T = TypeVar("T")

_ARRAYS = ("boxes", "labels", "scores", "pairs", "predicate_scores")
_ROUNDING = 0.01  # of an image's side: bfloat16 moves a corner by less


def predictions_of(graphs: Iterable[Mapping[str, Tensor]]) -> Predictions:
    """Join the graphs of some images into the Predictions that `WholeModel.predict` gives.

    Args:
        graphs: For each image, five tensors by name, on any device. `boxes` [N, 4] are corners, `labels` [N] are
            classes from 1, and `scores` [N] run from 0 to 1. `pairs` [P, 2] are each pair's subject and object, as rows
            of `boxes`, with no pair twice. `predicate_scores` [P, predicates] are probabilities, background first.
    """
    parts = []
    for graph in graphs:
        if missing := [name for name in _ARRAYS if not torch.is_tensor(graph.get(name))]:
            raise UserError(f"an image's graph needs a tensor under {missing[0]!r}")
        tensors = to_host(
            *(graph[name].float() if graph[name].is_floating_point() else graph[name] for name in _ARRAYS)
        )
        counts = (np.array(graph[name].shape[:1]) for name in ("boxes", "pairs"))
        parts.append(Predictions(*counts, *(tensor.numpy() for tensor in tensors)))
        _require_shapes(parts[-1], parts[0].predicate_scores.shape[-1])
    return Predictions.join(parts)


@dataclass(frozen=True)
class WholeInference:
    """A whole model, with the source of one split's pixels."""

    model: WholeModel
    source: RegionSource
    task: Task
    runtime: Runtime
    require_overlap: bool  # of the detections in a pair

    def predict(self, split: Annotations) -> Iterator[tuple[Annotations, Predictions]]:
        """Batch by batch, on rank 0: the images' annotations, and the model's graphs in their original pixels."""
        return self.measure(split, lambda truth, predictions: (truth, predictions))

    def measure(self, split: Annotations, measure: Callable[[Annotations, Predictions], T]) -> Iterator[T]:
        """As `predict`, but the rank that predicts a batch calls `measure` on it, and only that result travels."""

        def work(scenes: Scenes, loaded: Loaded) -> T:
            return measure(scenes.annotations, self._predict(scenes.annotations, self.source.regions(scenes, loaded)))

        self.model.eval()
        needs_padding = len(np.unique(split.sizes, axis=0)) > 1  # which would move the results
        order = FileOrder(split, 1 if needs_padding else self.runtime.test_batch_size)
        return over_split(order, self.source.load, work, self.runtime, "predicting")

    def store_pairs(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError(f"{type(self.model).__name__} is a whole model, which cannot be asked to score chosen pairs")

    def _predict(self, truth: Annotations, regions: Regions) -> Predictions:
        with torch.no_grad(), self.runtime.autocast():
            found = self.model.predict(Images.of(regions, self.task))
        sizes, given_boxes = (tensor.numpy() for tensor in to_host(regions.image_sizes, regions.boxes))
        with blame(f"{type(self.model).__name__}.predict"):
            found = _checked(found, sizes, truth.vocabulary)
            if self.task is not Task.SGDET:
                _require_given(found, truth, given_boxes, sizes, self.task)
        if self.task is Task.SGDET:
            owners = owners_of(found.object_counts)
            boxes = found.boxes * box_ops.per_corner(truth.sizes / sizes)[owners]
            found = replace(found, boxes=box_ops.clip(boxes, truth.sizes[owners]))
        else:
            scores = np.ones_like(found.scores) if self.task is Task.PREDCLS else found.scores
            found = replace(found, boxes=truth.clipped_boxes, scores=scores)
        return self._in_order(found)

    def _in_order(self, found: Predictions) -> Predictions:
        """With the pairs that are scored, in the order of a predictions file, so that ties rank as they do there."""
        rows = np.lexsort(found.pair_rows.T[::-1])
        if self.task is Task.SGDET and self.require_overlap:
            rows = rows[box_ops.intersection(*found.boxes[found.pair_rows[rows].T]) > 0]
        counts = np.bincount(found.pair_images[rows], minlength=len(found.pair_counts))
        return replace(
            found, pair_counts=counts, pairs=found.pairs[rows], predicate_scores=found.predicate_scores[rows]
        )


def _checked(found: Predictions, sizes: np.ndarray, vocabulary: Vocabulary) -> Predictions:
    """Of images of these `sizes` [B, 2], in the types that the metrics take."""
    if not (isinstance(found, Predictions) and all(isinstance(getattr(found, name), np.ndarray) for name in _ARRAYS)):
        raise UserError("it must give Predictions of numpy arrays; nicest.predictions_of builds them from tensors")
    if not len(found.object_counts) == len(found.pair_counts) == len(sizes):
        raise UserError(f"it gave {len(found.object_counts)} graphs for {len(sizes)} images")
    _require_shapes(found, len(vocabulary.predicates))
    if broken := [name for name in _ARRAYS if not np.isfinite(getattr(found, name)).all()]:
        raise UserError(f"{broken[0]} are not finite: the weights are damaged, or DTYPE overflows")
    for name in ("scores", "predicate_scores"):
        if not _is_within(getattr(found, name), 0, MAX_SCORE):
            raise UserError(f"{name} must run from 0 to 1; give probabilities, not logits")
    if (found.labels % 1).any() or not _is_within(found.labels, 1, len(vocabulary.classes) - 1):
        raise UserError(f"labels must be whole numbers from 1 to {len(vocabulary.classes) - 1}; 0 is the background")
    if (found.pairs % 1).any() or not _is_within(found.pairs, 0, found.object_counts[found.pair_images, None] - 1):
        raise UserError("pairs must be rows of their own image's boxes, counted from 0")
    if len(np.unique(found.pair_rows, axis=0)) < len(found.pairs):
        raise UserError("pairs lists a pair twice; join the rows of its predicate_scores")
    types = dict.fromkeys(_ARRAYS, np.float32) | dict.fromkeys(("labels", "pairs"), np.int64)
    found = replace(found, **{name: getattr(found, name).astype(kind, copy=False) for name, kind in types.items()})
    _require_corners(found.boxes, sizes[owners_of(found.object_counts)])
    return found


def _require_shapes(found: Predictions, predicates: int) -> None:
    objects, pairs = int(found.object_counts.sum()), int(found.pair_counts.sum())
    for name, shape in zip(_ARRAYS, ([objects, 4], [objects], [objects], [pairs, 2], [pairs, predicates]), strict=True):
        if (own := list(getattr(found, name).shape)) != shape:
            columns = "; the background has the first column" if name == "predicate_scores" else ""
            raise UserError(f"{name} has the shape {own}, but {objects} boxes and {pairs} pairs need {shape}{columns}")


def _require_corners(boxes: np.ndarray, sizes: np.ndarray) -> None:
    """`sizes` [N, 2] are those of each box's image."""
    limits = box_ops.per_corner(sizes)
    if not _is_within(boxes, -_ROUNDING * limits, (1 + _ROUNDING) * limits):
        raise UserError("a box reaches past its image; give corners in the pixels of images.sizes, clipped to them")
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise UserError("a box ends before it starts; give corners (x1, y1, x2, y2), not a width and a height")
    if 0 < boxes.max(initial=0) <= 1 < sizes.min():
        raise UserError("every box lies within one pixel; give corners in pixels, not as shares of images.sizes")


def _require_given(found: Predictions, truth: Annotations, boxes: np.ndarray, sizes: np.ndarray, task: Task) -> None:
    """`boxes` and `sizes` are those that the model was given."""
    slack = _ROUNDING * box_ops.per_corner(sizes)[truth.object_images]
    if not np.array_equal(found.object_counts, truth.object_counts) or (np.abs(found.boxes - boxes) > slack).any():
        raise UserError(f"under {task} it must give back images.boxes, in their order")
    if task is Task.PREDCLS and not np.array_equal(found.labels, truth.labels):
        raise UserError(f"under {task} it must give back images.labels, in their order")


def _is_within(values: np.ndarray, least: float | np.ndarray, most: float | np.ndarray) -> bool:
    return bool(((values >= least) & (values <= most)).all())
