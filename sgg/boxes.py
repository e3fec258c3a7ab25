"""Box arithmetic, for numpy arrays and tensors alike.

A box is its corners (x1, y1, x2, y2) in pixels, in the last dimension. Both corners lie inside it, so its width is
x2 - x1 + 1, as in the published benchmark. An image size is (width, height). Arguments broadcast.
"""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")


def sides(boxes: Array) -> Array:
    """[..., 2] width and height."""
    return boxes[..., 2:] - boxes[..., :2] + 1


def centres(boxes: Array) -> Array:
    return boxes[..., :2] + sides(boxes) / 2


def area(boxes: Array) -> Array:
    extent = sides(boxes)
    return extent[..., 0] * extent[..., 1]


def shared_sides(a: Array, b: Array) -> Array:
    """[..., 2] width and height of the intersection, 0 along an axis on which the boxes are apart."""
    return (a[..., 2:].clip(max=b[..., 2:]) - a[..., :2].clip(min=b[..., :2]) + 1).clip(min=0)


def intersection(a: Array, b: Array) -> Array:
    extent = shared_sides(a, b)
    return extent[..., 0] * extent[..., 1]


def touch(a: Array, b: Array) -> Array:
    """Whether the boxes overlap or meet. Unlike an intersection above 0, this holds at every scale or at none."""
    extent = shared_sides(a, b)
    return (extent[..., 0] >= 1) & (extent[..., 1] >= 1)


def iou(a: Array, b: Array) -> Array:
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared)


def union(a: Array, b: Array) -> Array:
    """The smallest box around both."""
    around = a.clip(max=b)
    around[..., 2:] = a[..., 2:].clip(min=b[..., 2:])
    return around


def per_corner(xy: Array) -> Array:
    """(x, y) -> (x, y, x, y), to scale or bound a box by a size."""
    return np.tile(xy, 2) if isinstance(xy, np.ndarray) else xy.tile((2,))


def clip(boxes: Array, image_sizes: Array) -> Array:
    return boxes.clip(min=0).clip(max=per_corner(image_sizes) - 1)
