"""Choosing the pairs that a training step learns from."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from sgg import boxes as box_ops
from sgg.config import Config
from sgg.data.annotations import Annotations, Origin, Relations
from sgg.ragged import offsets_of, owners_of, rank_within, rows_of, spans


class PerImageRNG:
    """Draw uniform numbers from one stream for each image, so that they do not depend on how a step is cut.

    A sampler is handed one, and must use no other source of randomness if a run is to resume exactly.
    """

    def __init__(self, *seed: int, places: Iterable[int]) -> None:
        self._streams = [np.random.default_rng([*seed, 1, place]) for place in places]

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Draw [K] numbers from 0 to 1, given each one's image [K], such as `truth.relation_images`."""
        counts, draws = np.bincount(images, minlength=len(self._streams)), np.empty(len(images))
        rolls = [stream.random(count) for stream, count in zip(self._streams, counts, strict=True)]
        draws[np.argsort(images, kind="stable")] = np.concatenate(rolls)
        return draws


def pick_one_label(split: Annotations, draws: np.ndarray) -> np.ndarray:
    """Rows of the relations: for each labelled pair, the label with the lowest of `draws` [R]."""
    shuffled = np.argsort(draws)
    _, first = np.unique(split.grid.cells(split.relations.pairs[shuffled]), return_index=True)
    return shuffled[first]


def unlabelled_pairs(split: Annotations) -> np.ndarray:
    """List [P, 2] the ordered pairs of two objects of one image that have no label, in the order of the images."""
    pairs = split.grid.pairs
    free = pairs[:, 0] != pairs[:, 1]
    free[split.grid.cells(split.relations.pairs)] = False
    return pairs[free]


@dataclass(frozen=True)
class PairSampler:
    """Draw the images and pairs that a model trains on.

    A subclass resamples by overriding `epoch`, `labelled` or both. `pair_limits(cfg)` gives the arguments below.

    Attributes:
        pairs_per_image: The most pairs that a step takes of one image.
        labelled_share: The largest share of those that may have a label.
        with_background: Fill the rest with unlabelled pairs.
        match_iou: The IoU above which a detection stands for a true object of its class.
        pairs_per_relation: The most pairs of detections that stand for one true relation.
        require_overlap: Of detections, take only pairs whose boxes overlap.
        all_labels: Give a pair a row for each of its labels, and not for one that is drawn.
    """

    pairs_per_image: int = 1024
    labelled_share: float = 0.25
    with_background: bool = True
    match_iou: float = 0.5
    pairs_per_relation: int = 4
    require_overlap: bool = False
    _: KW_ONLY
    all_labels: bool = False

    def epoch(self, images: np.ndarray) -> np.ndarray:
        """Give the images that an epoch visits, from the rows of those with relations. One may come several times."""
        return images

    def labelled(self, truth: Annotations, rng: PerImageRNG) -> Relations:
        """Choose the labels that a step learns from: by default one for each pair, or all under `all_labels`.

        Args:
            truth: The annotations of a microbatch's images.
            rng: The random numbers of those images.

        Returns:
            Rows of `truth.relations`. A pair that is left out takes no part in the step, not even as background.
        """
        if self.all_labels:
            return truth.relations
        return truth.relations[pick_one_label(truth, rng(truth.relation_images))]

    def __call__(self, truth: Annotations, rng: PerImageRNG) -> tuple[Relations, np.ndarray]:
        """Give the pairs to train on, with predicate 0 for unlabelled ones, and all pairs [R, 2] that have a label."""
        labelled = self.labelled(truth, rng)
        return self._fill(truth, labelled, unlabelled_pairs(truth), rng), labelled.pairs

    def among_detections(
        self, truth: Annotations, detected: Annotations, rng: PerImageRNG
    ) -> tuple[Relations, np.ndarray]:
        """Draw pairs of detected objects, which take the relations of the true ones that match by class and IoU."""
        relations = self.labelled(truth, rng)
        left_out = ~np.isin(truth.grid.cells(truth.relations.pairs), truth.grid.cells(relations.pairs))
        relations += replace(truth.relations[left_out], origins=np.full(left_out.sum(), Origin.DROPPED, np.int8))
        if self.require_overlap:
            relations = relations[box_ops.touch(*truth.boxes[relations.pairs.T])]
        rows, pairs, fits = _matching_pairs(truth, relations, detected, self.match_iou)
        matched = replace(relations[rows], pairs=pairs)

        background = unlabelled_pairs(detected.with_relations(matched))
        background = background[(detected.labels[background] > 0).all(axis=1)]
        if self.require_overlap:
            overlaps = box_ops.iou(*detected.boxes[background.T])
            background = background[(overlaps > 0) & (overlaps < 1)]

        # Exponential races draw without replacement, in proportion to how well both boxes fit.
        distinct = pairs[:, 0] != pairs[:, 1]
        firsts, race = self._drawn_together(np.hstack([relations.pairs[rows], pairs]))
        arrivals = -np.log1p(-rng(detected.object_images[pairs[firsts, 0]]))[race] / fits
        labelled = matched[distinct][rank_within(rows[distinct], arrivals[distinct]) < self.pairs_per_relation]
        return self._fill(detected, labelled, background, rng), pairs

    def row_weights(self, sampled: Relations) -> np.ndarray:
        """[P] for the rows that were drawn. Those of one pair share its weight of 1."""
        _, pair = self._drawn_together(sampled.pairs)
        return 1 / np.bincount(pair)[pair]

    def _drawn_together(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Group rows [R, ...]: each group's first row, and [R] each row's group. Only `all_labels` joins equal ones."""
        if not self.all_labels:
            return np.arange(len(keys)), np.arange(len(keys))
        _, firsts, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return firsts, groups

    def _fill(self, objects: Annotations, labelled: Relations, background: np.ndarray, rng: PerImageRNG) -> Relations:
        """Labelled pairs up to their share of each image's budget, then background pairs."""

        def at_most(pairs: np.ndarray, limits: np.ndarray) -> np.ndarray:
            images = objects.object_images[pairs[:, 0]]
            return rank_within(images, rng(images)) < limits[images]

        labelled = labelled[labelled.origins != Origin.DROPPED]
        quota = max(int(self.pairs_per_image * self.labelled_share), 1)
        firsts, pair = self._drawn_together(labelled.pairs)
        pairs = labelled.pairs[firsts]
        kept = at_most(pairs, np.full(len(objects), quota))
        labelled = labelled[kept[pair]]
        if not self.with_background:
            return labelled
        used = np.bincount(objects.object_images[pairs[kept, 0]], minlength=len(objects))
        background = background[at_most(background, self.pairs_per_image - used)]
        return labelled + Relations.hard(background, np.zeros(len(background)))


def _matching_pairs(
    truth: Annotations, relations: Relations, detected: Annotations, min_iou: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every pair of detections [M, 2] that matches a relation, after that relation's row [M] and before its fit [M]."""
    true = owners_of(detected.object_counts[truth.object_images])
    found = rows_of(detected.object_offsets, truth.object_images)
    # IoU with the +1 depends on the scale, so it is taken in the detections' own frame.
    scaled = truth.clipped_boxes * box_ops.per_corner(detected.sizes / truth.sizes)[truth.object_images]
    ious = box_ops.iou(scaled[true], detected.boxes[found])
    matching = (ious > min_iou) & (truth.labels[true] == detected.labels[found])
    found, ious = found[matching], ious[matching]

    match_counts = np.bincount(true[matching], minlength=len(truth.labels))
    counts, starts = match_counts[relations.pairs], offsets_of(match_counts)[relations.pairs]
    combinations = counts.prod(axis=1)
    rows = owners_of(combinations)
    ends = starts[rows] + np.stack(np.divmod(spans(np.zeros_like(combinations), combinations), counts[rows, 1]), axis=1)
    return rows, found[ends], ious[ends].prod(axis=1)


def pair_limits(cfg: Config) -> dict[str, Any]:
    """Give the keyword arguments that a `PairSampler` takes from the config."""
    head = cfg.MODEL.ROI_RELATION_HEAD
    return {
        "pairs_per_image": head.BATCH_SIZE_PER_IMAGE,
        "labelled_share": head.POSITIVE_FRACTION,
        "all_labels": cfg.DATALOADER.ALL_LABELS,
        "match_iou": cfg.MODEL.ROI_HEADS.FG_IOU_THRESHOLD,
        "pairs_per_relation": head.NUM_SAMPLE_PER_GT_REL,
        "require_overlap": head.REQUIRE_BOX_OVERLAP,
    }
