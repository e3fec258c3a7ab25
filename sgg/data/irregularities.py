"""What is odd in a split, though a run can use it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count

import numpy as np

from sgg.data.annotations import Annotations
from sgg.data.images import read_image
from sgg.errors import UserError
from sgg.process.progress import progress


def irregular_annotations(split: Annotations) -> Iterator[tuple[str, np.ndarray]]:
    """Each kind with what a run does about it, and the image of each case."""
    boxes, sizes, relations = split.boxes, split.sizes[split.object_images], split.relations
    outside = ((boxes[:, :2] >= sizes) | (boxes[:, 2:] < 0)).any(axis=1)
    past_edge = ((boxes[:, :2] < 0) | (boxes[:, 2:] > sizes)).any(axis=1)
    cells = split.grid.cells(relations.pairs)
    _, distinct = np.unique(cells * len(split.vocabulary.predicates) + relations.predicates, return_index=True)
    _, first, labels = np.unique(cells[distinct], return_index=True, return_counts=True)
    yield "boxes past the image's edge (clipped)", split.object_images[past_edge]
    yield "boxes wholly outside the image (kept, on its edge)", split.object_images[outside]
    yield "boxes of no width or height (kept)", split.object_images[(boxes[:, :2] == boxes[:, 2:]).any(axis=1)]
    yield (
        "images with a box of negative width or height (corners put in order)",
        np.flatnonzero(np.isin(split.image_ids, split.mended)),
    )
    yield "objects related to themselves (kept)", split.relation_images[np.equal(*relations.pairs.T)]
    yield (
        "pairs with several predicates (one is drawn at each visit)",
        split.relation_images[distinct[first[labels > 1]]],
    )
    yield "extra copies of a triplet (they count in recall)", np.delete(split.relation_images, distinct)
    yield (
        "images without relations (left out of relation training and recall)",
        np.flatnonzero(split.relation_counts == 0),
    )
    yield "images without boxes (left out of training)", np.flatnonzero(split.object_counts == 0)


def inspect_images(split: Annotations) -> tuple[list[str], np.ndarray]:
    """Why each unreadable image is so, and the images whose files are not of their listed size."""

    def size_of(image: int) -> tuple[int, int] | str:
        try:
            return read_image(split, image).size
        except UserError as error:
            return f"image {split.image_ids[image]}: {error}"

    with ThreadPoolExecutor(cpu_count()) as pool:
        sizes = list(progress(pool.map(size_of, range(len(split))), "checking images", len(split)))
    resized = [
        isinstance(size, tuple) and size != tuple(listed) for size, listed in zip(sizes, split.sizes, strict=True)
    ]
    return [size for size in sizes if isinstance(size, str)], np.flatnonzero(resized)
