"""The `result` of one annotation in Label Studio: regions in percent of the upright photo, and arrows between them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sgg.errors import UserError

_ENDS = {"right": [("from_id", "to_id")], "left": [("to_id", "from_id")]}  # subject and object, by an arrow's direction
_ENDS["bi"] = _ENDS["right"] + _ENDS["left"]
_DRAWN = {"x", "points", "rle"}  # a region's value has one of these, and a choice for the whole photo has none


@dataclass(frozen=True)
class Labelling:
    size: tuple[float, ...]  # of the photo, or () if no region says it
    boxes: dict[str, tuple[str, list[float]]]  # by region: its class, and x, y, width and height in pixels
    triplets: list[tuple[str, str, str]]  # the subject's region, the predicate and the object's region

    @classmethod
    def of(cls, results: list[dict[str, Any]], left_out: Counter[str]) -> Self:
        """It counts what is `left_out`. A region may have several results: its shape, its class, a comment."""
        size: tuple[float, ...] = ()
        shapes: dict[str, list[float] | None] = {}
        names: dict[str, list[str]] = {}
        drawn = [result for result in results if _DRAWN & result.get("value", {}).keys()]
        if len({(result.get("to_name"), result.get("item_index") or 0) for result in drawn}) > 1:
            raise UserError("it has regions on several photos; give each photo a task of its own")
        for number, result in enumerate(drawn):
            region, value = str(result.get("id", number)), result["value"]
            size = result["original_width"], result["original_height"]
            shapes[region] = shapes.get(region) or _enclosing_box(value, np.array(size, float) / 100)
            names.setdefault(region, [])
            if result["type"].endswith("labels"):  # rectanglelabels, or labels beside a rectangle, and so on
                names[region] += _listed(value.get(result["type"]))
        boxes = {region: (names[region][0], box) for region, box in shapes.items() if box and names[region]}
        left_out += Counter({"regions that are no box or have no class": len(shapes) - len(boxes)})
        left_out += Counter({"further classes of a box": sum(len(set(names[region])) - 1 for region in boxes)})

        triplets = []
        for arrow in (result for result in results if result.get("type") == "relation"):
            if (direction := arrow.get("direction", "right")) not in _ENDS:
                raise UserError(f"a relation has the direction {direction!r}, which is none of {', '.join(_ENDS)}")
            pairs = [(str(arrow[subject]), str(arrow[object_])) for subject, object_ in _ENDS[direction]]
            if not boxes.keys() >= set(pairs[0]):
                left_out["relations of such regions"] += 1
            elif not (predicates := _listed(arrow.get("labels"))):
                left_out["relations without a predicate"] += 1
            else:
                triplets += [(subject, name, object_) for subject, object_ in pairs for name in predicates]
        return cls(size, boxes, list(dict.fromkeys(triplets)))


def _listed(names: object) -> list[str]:
    return [str(name) for name in names] if isinstance(names, list) else [str(names)] if names else []


def _enclosing_box(value: dict[str, Any], pixels_per_percent: np.ndarray) -> list[float] | None:
    """Of a rectangle, an ellipse or a polygon. A rectangle turns clockwise around its top left corner."""
    angle = np.radians(float(value.get("rotation") or 0))
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])

    def pixels(*keys: str) -> np.ndarray:
        return np.array([float(value[key]) for key in keys]) * pixels_per_percent

    if "points" in value:
        points = np.array(value["points"], float).reshape(-1, 2) * pixels_per_percent
    elif "radiusX" in value:
        points = pixels("x", "y") + np.outer([-1, 1], np.hypot(*(pixels("radiusX", "radiusY")[:, None] * axes)))
    elif "height" in value:
        points = pixels("x", "y") + np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * pixels("width", "height") @ axes
    else:
        return None
    return [round(float(number), 2) for number in (*points.min(axis=0), *np.ptp(points, axis=0))]
