"""Boxes as input features."""

import torch
from torch import Tensor

from sgg import boxes as box_ops
from sgg.data.batch import Regions

BOX_FEATURES = 9
PAIR_FEATURES = 37
PAIR_BOX_FEATURES = 32


def box_geometry(regions: Regions) -> Tensor:
    """[N, 9] size, centre, corners and area, as shares of the image."""
    boxes, sizes = regions.boxes, regions.image_sizes[regions.images]
    sides = box_ops.sides(boxes) / sizes
    corners = boxes / box_ops.per_corner(sizes)
    return torch.cat([sides, box_ops.centres(boxes) / sizes, corners, sides.prod(dim=1, keepdim=True)], dim=1)


def pair_geometry(regions: Regions, pairs: Tensor) -> Tensor:
    """[P, 37] how the subject and the object lie to each other and in the image, each of about unit size."""
    subjects, objects = ends = _rows_by_column(regions.boxes, pairs.T)  # [2, P, 4]
    sides, image_sizes = box_ops.sides(ends), _rows_by_column(regions.image_sizes, regions.images[pairs[:, 0]])
    around = box_ops.sides(box_ops.union(subjects, objects))
    corner_shifts = (subjects - objects).chunk(2, dim=1)
    offset = box_ops.centres(subjects) - box_ops.centres(objects)
    covered = box_ops.shared_sides(subjects, objects) / sides
    of_each_end = [
        _asinh(offset / sides),
        torch.log(sides / image_sizes) / 2 + 1,
        4 * box_ops.centres(ends) / image_sizes - 2,
        2 * covered - 1,
        2 * covered[..., :1] * covered[..., 1:],
        torch.log(sides[..., :1] / sides[..., 1:]),
        *(_asinh(shift / sides) for shift in corner_shifts),
    ]
    of_both = [
        *(2 * shift / around for shift in corner_shifts),
        torch.log(sides[0] / sides[1]),
        4 * offset / image_sizes,
        4 * box_ops.iou(subjects, objects)[:, None],
    ]
    blocks = [block[end] for end in range(2) for block in of_each_end] + of_both
    return torch.cat([block.T for block in blocks]).T


def _rows_by_column(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]` with each column in one piece, since a CPU is slow at arithmetic on rows of two numbers."""
    return table.T[:, rows].movedim(0, -1)


def _asinh(values: Tensor) -> Tensor:
    """Several times as quick on a CPU as torch's own."""
    return (values.abs() + (values.square() + 1).sqrt()).log().copysign(values)


def pair_boxes(regions: Regions, pairs: Tensor) -> Tensor:
    """[P, 32] corners, centre and size of the subject, the object, their union and their intersection."""

    def described(boxes: Tensor) -> Tensor:
        return torch.cat([boxes, box_ops.centres(boxes), box_ops.sides(boxes)], dim=1)

    scale = regions.image_sizes.amax(dim=1, keepdim=True).clamp(min=100)[regions.images]
    subjects, objects = (described(regions.boxes) / scale)[pairs.T]
    # As in the reference, the +1 of these two boxes' sides is added after scaling, where it is a whole image.
    a, b = subjects[:, :4], objects[:, :4]
    shared = torch.cat([a[:, :2].maximum(b[:, :2]), a[:, 2:].minimum(b[:, 2:])], dim=1)
    meet = (shared[:, 2:] >= shared[:, :2]).all(dim=1, keepdim=True)
    return torch.cat([subjects, objects, described(box_ops.union(a, b)), described(shared) * meet], dim=1)
