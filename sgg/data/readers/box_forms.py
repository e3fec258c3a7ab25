"""The ways in which four numbers stand for a box, and refusing boxes that cannot be what they were read as."""

import logging
from dataclasses import dataclass

import numpy as np

from sgg import boxes as box_ops
from sgg.errors import UserError

SETTING = "DATASETS.BOX_FORMAT"
FILE_KEY = "box_format"  # with which a file declares its own
BOX_FORMATS = {"xywh": "x, y, width and height", "xyxy": "corners (x1, y1, x2, y2)", "cxcywh": "centre and size"}
CORNERS_ADVICE = "give corners (x1, y1, x2, y2) in the pixels of each image's listed size"
_EDGE_SLACK = 0.02  # of a side. In GQA and VRD, at most one box in a thousand reaches further

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BoxFormat:
    """That of a file in which any may be used. Unless one is `declared`, it is COCO's xywh."""

    declared: str = ""
    setting: str = SETTING  # where users declare it

    def __post_init__(self) -> None:
        if self.declared not in ("", *BOX_FORMATS):
            raise UserError(f"{self.setting} must be one of {', '.join(BOX_FORMATS)}, not {self.declared!r}")

    @property
    def name(self) -> str:
        return self.declared or "xywh"

    def of_file(self, document: dict[str, object]) -> "BoxFormat":
        """What a file says of itself counts for more than a setting, which may be meant for other files."""
        own = str(document.get(FILE_KEY))
        return BoxFormat(own, f'the file\'s "{FILE_KEY}"') if own in BOX_FORMATS else self

    def require_fit(self, boxes: np.ndarray, sizes: np.ndarray, source: object, most_outside: float = 1 / 2) -> None:
        """Check the corners `boxes` [N, 4] that `source` gave in this format, for images of these `sizes` [N, 2]."""
        misfits = _count_misfits(boxes, sizes)
        fault = f"{misfits:,} of {len(boxes):,} boxes pass the edge of their image"
        if not self.declared and (likely := _likelier_format(boxes, sizes, misfits)):
            raise UserError(
                f"{fault}, and seem to be {BOX_FORMATS[likely]}; set {self.setting} to {likely}, or to xywh if not"
            )
        others = " or ".join(name for name in BOX_FORMATS if name != self.name)
        advice = f"give {BOX_FORMATS[self.name]} in the pixels of each image's listed size"
        require_plausible(boxes, sizes, f"{advice}, or set {self.setting} to {others}", most_outside)
        if _are_over(1 / 10, misfits, boxes):
            logger.warning(
                "%s: %s, and are clipped. If they are not %s, set %s", source, fault, self.name, self.setting
            )


def _likelier_format(boxes: np.ndarray, sizes: np.ndarray, misfits: int) -> str | None:
    """The format that all but certainly was meant by `boxes` [N, 4], which were read as xywh and have `misfits`."""
    numbers = from_corners(boxes, "xywh")
    # Every far corner exceeds its x and y, but few true widths and heights do.
    is_ordered = is_inverted(numbers).sum() < len(boxes) / 50
    if _are_over(1 / 20, misfits, boxes) and is_ordered and _count_misfits(numbers, sizes) <= misfits / 2:
        return "xyxy"
    # True boxes may pass one edge, or all. They do not crowd the right and lower ones and shun the left and upper.
    past_both = min((boxes[:, 2:] > sizes).sum(axis=0))
    if past_both > 3 + len(boxes) / 10 and _count_misfits(to_corners(numbers, "cxcywh"), sizes) < misfits / 50:
        return "cxcywh"
    return None


def to_corners(numbers: np.ndarray, box_format: str) -> np.ndarray:
    """[N, 4] the boxes that `numbers` [N, 4] stand for."""
    if box_format == "xyxy":
        return numbers
    places, sides = numbers[:, :2], numbers[:, 2:]
    near = places if box_format == "xywh" else places - sides / 2
    return np.hstack([near, near + sides])


def from_corners(corners: np.ndarray, box_format: str) -> np.ndarray:
    if box_format == "xyxy":
        return corners
    near, sides = corners[:, :2], corners[:, 2:] - corners[:, :2]
    return np.hstack([near if box_format == "xywh" else near + sides / 2, sides])


def require_plausible(
    boxes: np.ndarray, sizes: np.ndarray, advice: str = CORNERS_ADVICE, most_outside: float = 1 / 2
) -> None:
    """Refuse `boxes` [N, 4] that cannot be right for images of these `sizes` [N, 2]."""
    if len(boxes) and 0 < boxes.max() <= 2 and sizes.min() > 16:
        raise UserError("no box reaches past 2 pixels; give boxes in pixels, not as shares of the image")
    for count, share, fault in (
        (is_inverted(boxes).sum(), 1 / 4, "have a negative width or height"),
        (count_outside(boxes, sizes), most_outside, "lie mostly outside their images"),
    ):
        if _are_over(share, count, boxes):
            raise UserError(f"{count:,} of {len(boxes):,} boxes {fault}; {advice}")


def is_inverted(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 0] > boxes[:, 2]) | (boxes[:, 1] > boxes[:, 3])


def count_outside(boxes: np.ndarray, sizes: np.ndarray) -> int:
    """How many boxes have their centre outside the image."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return int(((centres < 0) | (centres > sizes)).any(axis=1).sum())


def _count_misfits(boxes: np.ndarray, sizes: np.ndarray) -> int:
    """How many boxes reach well past the edge."""
    limits = box_ops.per_corner(sizes)
    slack = 1 + _EDGE_SLACK * limits
    return int(((boxes < -slack) | (boxes > limits + slack)).any(axis=1).sum())


def _are_over(share: float, count: int, boxes: np.ndarray) -> bool:
    """One odd box is a slip, however few there are."""
    return count > 1 + share * len(boxes)
