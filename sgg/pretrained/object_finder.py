"""Finding the objects of any photo with a pretrained detector, with scores that mean the same in every photo.

Its Selection is made for a graph that people read. A test pass takes the config's instead, which is tuned for recall.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL.Image import Image
from scipy.special import expit, logit

from sgg import boxes as box_ops
from sgg.data.photos import Objects
from sgg.pretrained.class_names import Renamed
from sgg.pretrained.detector import Detections, PretrainedDetector, Selection, weights_by_count
from sgg.pretrained.loading import load_detector
from sgg.pretrained.owl import Owl
from sgg.process.runtime import Runtime

# Of the features that `uncalibrated` gives, for OWL-ViT B/32. benchmarks/object_scores.py fits them.
OWL_WEIGHTS = (2.13, 1.66, -1.53, 0.25)

_IMAGE_SIZE = 512  # under half the work of OWL-ViT's own 768
_SELECTION = Selection(per_image=40, min_score=0.01)
_MOST_INSIDE = 0.8  # of the smaller of two boxes of one class, for them to be two objects
_LEAST_CHANCE = 0.15
_MANY_CLASSES = 50  # nearly every photo holds some of so many
_LEVEL_FLOOR, _LEVEL_FLOOR_OF_FEW = -3.7, -2.0
_PRIOR_POWER, _LEAST_COUNT = 0.3, 60  # of a class's boxes


class ObjectFinder:
    def __init__(
        self,
        detector: str | PretrainedDetector,
        classes: Sequence[Sequence[str]],
        runtime: Runtime,
        counts: Sequence[int] = (),
        others: Sequence[str] = (),
    ) -> None:
        """Each of `classes` is a list of names. The detector is asked for them all, and the first is the one given.

        OWL is quick to see rare things, such as a rabbit in a bird. `counts` of the classes' boxes in some data set
        weigh its scores towards the common ones. It is also asked for `others`, only to tell each photo's level.
        """
        wanted = {name for names in classes for name in names}
        every = [*classes, *([name] for name in others if name not in wanted)]
        every_name = [name for names in every for name in names]  # a detector that is given has just these
        asked = load_detector(detector, every_name, image_size=_IMAGE_SIZE) if isinstance(detector, str) else detector
        places = [place for place, names in enumerate(every) for _ in names]
        self._detector = Renamed(asked, [names[0] for names in every], places).to(runtime.device)
        self._is_owl, self._runtime = any(isinstance(part, Owl) for part in asked.modules()), runtime
        weights = torch.ones(len(every), device=runtime.device)
        if self._is_owl and counts:
            weights[: len(classes)] = weights_by_count(weights.new_tensor(counts).clamp(min=_LEAST_COUNT), _PRIOR_POWER)
        is_wanted = torch.arange(len(every), device=runtime.device) < len(classes)
        self._of_every = replace(_SELECTION, class_weights=weights)
        self._of_wanted = replace(_SELECTION, class_weights=weights * is_wanted)

    def __call__(self, photos: Sequence[Image]) -> list[Objects]:
        """Each photo's likely objects, surest first. OWL's scores become chances that the box and class are right."""
        likely = []
        for found, features in self.uncalibrated(photos):
            if self._is_owl:
                # The fit knows only photos that hold the class. The square stands for the doubt that this one does.
                found = replace(found, scores=expit(features @ OWL_WEIGHTS) ** 2)
            order = np.argsort(-found.scores, kind="stable")
            likely.append(found[order[found.scores[order] >= _LEAST_CHANCE]])
        return likely

    def uncalibrated(self, photos: Sequence[Image]) -> Iterator[tuple[Objects, np.ndarray]]:
        """Each photo's objects, and [N, 4]: one, each score's logit, the photo's level, and each box's log area share.

        OWL's scores rise and fall together from photo to photo. The level, the mean of the five best logits, tells
        how far. It has a floor, or a photo that holds none of the classes would have its noise lifted.
        """
        with torch.no_grad(), self._runtime.autocast():
            proposed = self._detector.candidates(photos)
        floor = _LEVEL_FLOOR if len(self._detector.classes) >= _MANY_CLASSES else _LEVEL_FLOOR_OF_FEW
        for photo, candidates in zip(photos, proposed, strict=True):
            found = self._objects(self._of_wanted(candidates, photo.size))
            best = self._objects(self._of_every(candidates, photo.size)).scores[:5]
            level = max(logit(best).mean(), floor) if len(best) else floor
            shares = box_ops.area(found.boxes) / np.prod(photo.size)
            yield found, np.stack(np.broadcast_arrays(1, logit(found.scores), level, np.log(shares)), axis=1)

    def _objects(self, chosen: Detections) -> Objects:
        boxes, labels, scores = (tensor.cpu().numpy() for tensor in (chosen.boxes, chosen.labels, chosen.scores))
        names = np.array(self._detector.classes, object)[labels]
        objects = Objects(boxes.astype(float), names, scores.astype(float).clip(max=1 - 1e-7))
        return objects[~_nests_with_a_surer_box(boxes, labels)]


def _nests_with_a_surer_box(boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[N] of boxes that come surest first. NMS misses these: a part of an object, or a box around a group."""
    areas = box_ops.area(boxes)
    inside = box_ops.intersection(boxes[:, None], boxes[None]) / np.minimum(areas[:, None], areas[None])
    return np.tril((inside > _MOST_INSIDE) & (labels[:, None] == labels[None]), -1).any(axis=1)
