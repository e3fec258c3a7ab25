"""What the judge knows of a pair: its boxes, its rivals and the labels around it, but never its own labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from scipy import sparse

from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.data.batch import Regions
from sgg.models.layers.geometry import PAIR_FEATURES, pair_geometry
from sgg.ragged import offsets_of, rank_within

ROLES = 5  # ways in which another label can touch a pair
MEASURES = PAIR_FEATURES + 12 + ROLES + 1  # geometry, rivals, labels in each role, and labels in the image
_PAIRS_PER_CHUNK = 100_000
_VISUAL_WIDTH, _VISUAL_SAMPLES = 32, 10_000


@dataclass(frozen=True)
class Clues:
    """Of M pairs."""

    pairs: np.ndarray  # [M, 2] rows of the whole split's objects
    measures: np.ndarray  # [M, MEASURES]
    neighbours: sparse.csr_array  # [M, ROLES * predicates] the other labels on its subject and its object

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.pairs[rows], self.measures[rows], self.neighbours[rows])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.pairs for part in parts]),
            np.concatenate([part.measures for part in parts]),
            sparse.vstack([part.neighbours for part in parts], format="csr"),
        )


@dataclass(frozen=True)
class Chunk:
    """Consecutive images of a split, whose pairs fit in memory together."""

    images: Annotations
    first_object: int  # its row in the whole split

    def holds(self, pairs: np.ndarray) -> np.ndarray:
        """[M] which of the whole split's pairs [M, 2] are here."""
        return (pairs[:, 0] >= self.first_object) & (pairs[:, 0] < self.first_object + len(self.images.labels))

    def layouts(self, pairs: np.ndarray) -> np.ndarray:
        """[M, ...] how the boxes of the whole split's `pairs` [M, 2] lie, to each other and among their rivals."""
        images, own = self.images, pairs - self.first_object
        geometry = pair_geometry(Regions.annotated(images, torch.device("cpu")), torch.from_numpy(own)).numpy()
        return np.column_stack([geometry, _among_rivals(images)[images.grid.cells(own)]]).astype(np.float32)

    def clues(self, pairs: np.ndarray, *, blind: bool = False) -> Clues:
        """Of the whole split's `pairs` [M, 2].

        `blind` hides the reverse pair's labels and the predicates of all others. One person wrote an image's labels,
        so they vouch for each other's mistakes.
        """
        roles, in_image = _labels_around(self.images, pairs - self.first_object, hide_reverse=blind)
        counts = np.column_stack([*(role.sum(axis=1) for role in roles), in_image])
        measures = np.column_stack([self.layouts(pairs), np.log1p(counts)])
        neighbours = sparse.hstack(roles, format="csr").sqrt()
        return Clues(pairs, measures.astype(np.float32), neighbours * 0 if blind else neighbours)


def chunks_of(split: Annotations) -> Iterator[Chunk]:
    _, starts = np.unique(offsets_of(split.grid.cell_counts)[:-1] // _PAIRS_PER_CHUNK, return_index=True)
    for start, end in pairwise([*starts, len(split)]):
        yield Chunk(split.select(np.arange(start, end)), int(split.object_offsets[start]))


def _labels_around(
    images: Annotations, pairs: np.ndarray, hide_reverse: bool
) -> tuple[list[sparse.csr_array], np.ndarray]:
    """Counts [M, predicates] of other pairs' labels in each role, and [M] of all other labels in the image."""
    grid, relations, predicates = images.grid, images.relations, len(images.vocabulary.predicates)

    def counted(rows: np.ndarray, size: int) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(rows), np.float32), (rows, relations.predicates)), (size, predicates))

    on_cell = counted(grid.cells(relations.pairs), grid.size)
    as_subject, as_object = (counted(ends, len(images.labels)) for ends in relations.pairs.T)
    own, reverse = on_cell[grid.cells(pairs)], on_cell[grid.cells(pairs[:, ::-1])]
    subjects, objects = pairs.T
    # A box that is related to itself is its own reverse.
    shown = (subjects != objects) & (not hide_reverse)
    shown_reverse = sparse.diags_array(shown.astype(np.float32), format="csr") @ reverse
    roles = [
        as_subject[subjects] - own,
        as_object[objects] - own,
        as_object[subjects] - reverse,
        as_subject[objects] - reverse,
        shown_reverse,
    ]
    in_image = images.relation_counts[images.object_images[subjects]] - own.sum(axis=1)
    return roles, in_image - reverse.sum(axis=1) * (subjects != objects)


def _among_rivals(images: Annotations) -> np.ndarray:
    """[cells, 12] how close a pair's boxes are, against other pairs that share one. A shirt has but one wearer."""
    subjects, objects = images.grid.pairs.T
    a, b = images.clipped_boxes[subjects], images.clipped_boxes[objects]
    covered = box_ops.intersection(a, b) / np.minimum(box_ops.area(a), box_ops.area(b))
    apart = np.linalg.norm((box_ops.centres(a) - box_ops.centres(b)) / box_ops.sides(box_ops.union(a, b)), axis=1)
    closeness = np.where(subjects == objects, -2, box_ops.iou(a, b) + covered - apart)

    places = np.argsort(np.argsort(-closeness, kind="stable"))  # without ties, which are slow to rank
    classes, columns = len(images.vocabulary.classes), []
    alike = subjects * classes + images.labels[objects], objects * classes + images.labels[subjects]
    for shared in (subjects, objects, *alike):
        _, groups, sizes = np.unique(shared, return_inverse=True, return_counts=True)
        closest = np.full(len(sizes), -np.inf)
        np.maximum.at(closest, groups, closeness)
        columns += [np.log1p(rank_within(groups, places)), closest[groups] - closeness, np.log(sizes[groups]) / 2]
    return np.column_stack(columns)


def principal_components(vectors_of: Callable[[int], np.ndarray], batches: range, count: int) -> np.ndarray:
    """[count, at most 32] of the objects' visual vectors, which are read a batch at a time. They have unit size."""
    sample = torch.from_numpy(np.concatenate([vectors_of(batch) for batch in batches[:: count // _VISUAL_SAMPLES + 1]]))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        _, spreads, directions = torch.pca_lowrank(sample, min(_VISUAL_WIDTH, *sample.shape), niter=4)
    scale = (spreads.square().mean() / len(sample)).sqrt().clamp(min=1e-12)
    mean, projection = sample.mean(dim=0).numpy(), (directions / scale).numpy()
    return np.concatenate([(vectors_of(batch) - mean) @ projection for batch in batches])
