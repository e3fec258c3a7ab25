"""Giving a detector's classes the names that a data set has for them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from PIL.Image import Image
from torch import Tensor

from sgg.errors import UserError
from sgg.pretrained.detector import Candidates, PretrainedDetector

# COCO's and PASCAL's names, then what scene graph data sets call the same thing. No rule on words could tell that a
# "dining table" is a table while a "hot dog" is no dog.
_OTHER_NAMES = {
    "aeroplane": ("airplane", "plane"),
    "airplane": ("plane", "aeroplane"),
    "backpack": ("bag",),
    "baseball bat": ("bat",),
    "baseball glove": ("glove",),
    "bicycle": ("bike",),
    "cell phone": ("phone", "cellphone"),
    "couch": ("sofa",),
    "dining table": ("table",),
    "diningtable": ("dining table", "table"),
    "donut": ("doughnut",),
    "eye glasses": ("glasses",),
    "fire hydrant": ("hydrant",),
    "handbag": ("purse", "bag"),
    "motorbike": ("motorcycle",),
    "motorcycle": ("motorbike",),
    "potted plant": ("plant",),
    "pottedplant": ("potted plant", "plant"),
    "refrigerator": ("fridge",),
    "skis": ("ski",),
    "sofa": ("couch",),
    "sports ball": ("ball",),
    "stop sign": ("sign",),
    "street sign": ("sign",),
    "suitcase": ("luggage",),
    "teddy bear": ("bear",),
    "tennis racket": ("racket",),
    "tv": ("television", "monitor", "screen"),
    "tvmonitor": ("tv", "television", "monitor", "screen"),
    "wine glass": ("glass",),
}


class Renamed(PretrainedDetector):
    """A detector under other class names. A class that several of its own stand for gets the best of their scores.

    Args:
        inner: The detector.
        classes: The new names, without the background.
        places: For each of the detector's classes, its place in `classes` or None, as `match_names` gives them.
    """

    def __init__(self, inner: PretrainedDetector, classes: Sequence[str], places: Sequence[int | None]) -> None:
        super().__init__(classes)
        self.inner = inner
        matched = [(column, place) for column, place in enumerate(places) if place is not None]
        self.matched: Tensor  # [2, M]
        self.register_buffer("matched", torch.tensor(matched).T, persistent=False)

    def candidates(self, photos: Sequence[Image]) -> list[Candidates]:
        return [replace(found, scores=self._ours(found.scores)) for found in self.inner.candidates(photos)]

    def _ours(self, scores: Tensor) -> Tensor:
        columns, places = self.matched
        ours = scores.new_zeros(len(scores), len(self.classes))
        return ours.scatter_reduce(1, places.expand(len(scores), -1), scores[:, columns], "amax")


def match_names(theirs: Sequence[str], ours: Sequence[str], given: Mapping[str, str]) -> list[int | None]:
    """Match a detector's class names with a data set's, whatever their case, and by synonyms of COCO's and PASCAL's.

    Args:
        theirs: The detector's names.
        ours: The data set's.
        given: Matches that override those, from their name to ours, or to "" to leave a class out.

    Returns:
        The place in `ours` of each of `theirs`, or None.
    """
    places = {_plain(name): place for place, name in enumerate(ours)}
    chosen = {_plain(their): _plain(our) for their, our in given.items()}
    for their, our in given.items():
        if _plain(their) not in map(_plain, theirs):
            raise UserError(f"the detector has no class {their!r} to map")
        if our and _plain(our) not in places:
            raise UserError(f"{their!r} is mapped to {our!r}, which is none of the data's classes")

    def place_of(name: str) -> int | None:
        plain = _plain(name)
        if plain in chosen:
            return places.get(chosen[plain])
        if name in ours:  # even if another of ours differs from it only in case
            return ours.index(name)
        return next((places[other] for other in (plain, *_OTHER_NAMES.get(plain, ())) if other in places), None)

    return [place_of(name) for name in theirs]


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
