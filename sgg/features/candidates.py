"""A pretrained detector's candidates for each photo: storing them once, and making any task's regions of them.

Regions are chosen on the host. A photo has few candidates, and each step of the choice would wait for a GPU.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.data.batch import Regions
from sgg.data.batching.loading import Loaded
from sgg.data.images import read_image
from sgg.data.scenes import Scenes
from sgg.errors import UserError
from sgg.features.sources import StoreLoader
from sgg.pretrained.detector import Candidates, PretrainedDetector, Selection
from sgg.transfers import HOST, to_host

CANDIDATES_KEPT = 128
_TO_TRAIN_ON = Selection(per_image=20, nms_iou=0.5, merge_iou=1)


@dataclass(frozen=True)
class CandidateExtractor:
    """Keeps the surest candidates: their `boxes`, their `scores` for every class, and their vectors as `objects`."""

    detector: Callable[[], PretrainedDetector]  # a finished store never calls it, and so loads no weights
    width: int

    def load(self, scenes: Scenes) -> Loaded:
        return {"pixels": torch.from_numpy(np.array(read_image(scenes.annotations, 0)))}

    def record(self, scenes: Scenes, loaded: Loaded) -> dict[str, Tensor]:
        detector = self.detector().to(loaded["pixels"].device)
        (found,) = detector.candidates([Image.fromarray(to_host(loaded["pixels"])[0].numpy())])
        count = len(found.boxes)
        shapes = [tuple(tensor.shape) for tensor in (found.boxes, found.scores, found.vectors)]
        expected = [(count, 4), (count, len(detector.classes)), (count, self.width)]
        if shapes != expected:
            raise UserError(f"the detector's boxes, scores and vectors have the shapes {shapes}, not {expected}")
        if ((found.scores < 0) | (found.scores > 1)).any():
            raise UserError("the detector gave a score that is not between 0 and 1")
        found = found.surest(CANDIDATES_KEPT)
        return {"boxes": found.boxes.float(), "scores": found.scores.half(), "objects": found.vectors.half()}

    def expected_bytes(self, split: Annotations) -> int:
        return len(split) * CANDIDATES_KEPT * (16 + 2 * len(split.vocabulary.classes) + 2 * self.width)


@dataclass(frozen=True)
class FromCandidates:
    """The regions that one of the functions below makes of the stored candidates."""

    load: StoreLoader
    choose: Callable[[Scenes, list[Candidates]], Regions]
    detects: bool

    pads = False

    def regions(self, scenes: Scenes, loaded: Loaded) -> Regions:
        return self.choose(scenes, _candidates(scenes, loaded)).to(loaded["boxes"].device)


def truth_among_detections(scenes: Scenes, candidates: list[Candidates]) -> Regions:
    """To train for SGDet: the annotated boxes, and the surest detections, which show the model what false ones are."""
    true, found = described(scenes, candidates), selected(scenes, candidates, _TO_TRAIN_ON)
    by_image = torch.cat([true.images, found.images]).argsort(stable=True)
    vectors = torch.cat([true.features["objects"].float(), found.features["objects"]])
    return Regions(
        counts=true.counts + found.counts,
        image_sizes=true.image_sizes,
        boxes=torch.cat([true.boxes, found.boxes])[by_image],
        labels=torch.cat([true.labels, found.labels])[by_image],
        features={"objects": vectors[by_image]},
    )


def selected(scenes: Scenes, candidates: list[Candidates], select: Selection) -> Regions:
    """The detections that `select` makes of them."""
    sizes = scenes.annotations.sizes
    found = list(map(select, candidates, sizes.tolist()))
    return Regions(
        counts=np.array([len(one.boxes) for one in found]),
        image_sizes=torch.as_tensor(sizes),
        boxes=torch.cat([one.boxes for one in found]),
        labels=torch.cat([one.labels for one in found]) + 1,
        scores=torch.cat([one.scores for one in found]),
        features={"objects": torch.cat([one.vectors for one in found])},
    )


def described(scenes: Scenes, candidates: list[Candidates]) -> Regions:
    """Given boxes, each with the vector of the candidate that overlaps it most, or zeros if none does."""
    regions = Regions.annotated(scenes.annotations, HOST)
    vectors = map(_nearest, candidates, regions.boxes.split(regions.counts.tolist()), regions.image_sizes)
    return replace(regions, features={"objects": torch.cat(list(vectors))})


def _nearest(found: Candidates, boxes: Tensor, size: Tensor) -> Tensor:
    if not len(found.boxes):
        return found.vectors.new_zeros(len(boxes), found.vectors.shape[1])
    overlaps, rows = box_ops.iou(boxes[:, None], box_ops.clip(found.boxes * box_ops.per_corner(size), size)).max(dim=1)
    return torch.where(overlaps[:, None] > 0, found.vectors[rows], 0)


def _candidates(scenes: Scenes, loaded: Loaded) -> list[Candidates]:
    """Each image's. A mirror image takes its photo's vectors, which saves a second pass of the detector."""
    counts, *arrays = to_host(*(loaded[name] for name in ("counts", "boxes", "scores", "objects")))
    parts, candidates = (array.split(counts.tolist()) for array in arrays), []
    for flipped, boxes, scores, vectors in zip(scenes.flipped, *parts, strict=True):
        if flipped:
            left, top, right, bottom = boxes.T
            boxes = torch.stack([1 - right, top, 1 - left, bottom], dim=1)
        candidates.append(Candidates(boxes, scores, vectors))
    return candidates
