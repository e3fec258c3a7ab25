"""The judge's verdict on labels and on any cleaner's proposals: their chances, and which changes are exported."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nice.changes import Changes, Kind
from nice.judge.chances import hedged, judge_labels, predictability, related_chances, swap_chances
from nice.judge.folds import HeldOut, Opinions
from nice.triplets import SeenTriplets, positions, triplet_numbers
from sgg.data.annotations import Origin
from sgg.ragged import rank_within

_DOUBTFUL = 0.5  # a label with less of a chance is shown for review, whatever the cleaner thinks of it
_PREDICTABLE = 0.4  # the least predictability of a predicate whose labels may change without a review
# The share of its labels that look like noise may be at most this many times that of all labels, plus a margin.
_NOISE_RATIO, _NOISE_MARGIN = 2, 0.02
_LEAST_NOISY_MISSES = 0.05  # the share of the models' misses that must look like noise, for any to be taken for it


@dataclass(frozen=True)
class Policy:
    """Which changes are exported."""

    min_chance: float
    max_growth: float  # additions of a predicate, as a share of its labels; at 0 no swap is exported either

    @property
    def min_drop_chance(self) -> float:
        """Removing a person's label, with nothing in its place, takes twice the certainty."""
        return (1 + self.min_chance) / 2


class Judge:
    """Of one training split, with its R labels. All ranks must ask it the same things in the same order."""

    def __init__(self, held_out: HeldOut, policy: Policy) -> None:
        self.split, self.held_out, self.policy = held_out.split, held_out, policy
        self.seen = SeenTriplets(self.split)
        labels = self.split.relations
        own = np.arange(len(labels)), labels.predicates - 1

        def read(said: Opinions, rows: np.ndarray) -> np.ndarray:
            return np.column_stack([said.log_odds, said.labels[np.arange(len(rows)), own[1][rows]], said.predicates])

        said = held_out.of_pairs(labels.pairs, read)
        self._log_odds, of_label, expected = said[:, 0].copy(), said[:, 1], said[:, 2:]
        swapped = self._swapped(self._log_odds + np.log(of_label))
        self.swapped = hedged(swapped)  # [R] the chance of swapped ends
        chances = judge_labels(expected, own[1])
        self.doubtful = chances[own] * (1 - swapped) < _DOUBTFUL  # [R] whether to show each label for review

        # A predicate that the models cannot predict looks just like noise, and so does a pair's rare second label.
        # There the models are only half believed, and nothing changes without a review.
        self._predictable = _are_predictable(expected, own[1], 1 - chances[own])
        # The models also fail badly on a few true labels. In clean data, those are most of what looks like noise.
        missed = self._predictable & (expected.argmax(axis=1) != own[1])
        self._is_noisy = (missed & (chances[own] < _DOUBTFUL)).sum() >= _LEAST_NOISY_MISSES * missed.sum()
        _, pair, sizes = np.unique(self.split.grid.cells(labels.pairs), return_inverse=True, return_counts=True)
        self._alone = sizes[pair] == 1
        belief = np.where(self._predictable & self._alone, 1, 0.5)
        chances *= belief[:, None]
        chances[own] += 1 - belief
        chances *= 1 - swapped[:, None]
        self.label_chances = hedged(chances[own])
        # [R, predicates] the chance that each is the right one. Column 0 is for no label at all.
        self.chances = np.column_stack([1 - self.label_chances, hedged(chances)])

    def _swapped(self, as_written: np.ndarray) -> np.ndarray:
        """`as_written` [R] are the log odds of each label. One whose reverse is labelled too is not suspected."""
        labels, cells = self.split.relations, self.split.grid.cells
        one_way = np.flatnonzero(~np.isin(cells(labels.pairs[:, ::-1]), cells(labels.pairs)))

        def read(said: Opinions, rows: np.ndarray) -> np.ndarray:
            return said.log_odds + np.log(said.labels[np.arange(len(rows)), labels.predicates[one_way[rows]] - 1])

        reverse = self.held_out.of_pairs(labels.pairs[one_way, ::-1], read, hide_reverse=True)
        chances = np.zeros(len(labels), np.float32)
        chances[one_way] = swap_chances(as_written[one_way] - reverse)
        # A model can be sure of a direction by accident, so people must also write these classes the other way round.
        forwards, backwards = (
            self.seen.times(ends, labels.predicates) for ends in (labels.pairs, labels.pairs[:, ::-1])
        )
        return np.minimum(chances, (backwards + 1) / (backwards + forwards + 2), dtype=np.float32)

    def addition_chances(self, said: Opinions) -> np.ndarray:
        """[M, predicates] the chance that each is right for an unlabelled pair. The background has none."""
        related = related_chances(said.log_odds, self._log_odds)
        return np.pad(related[:, None] * said.predicates, [(0, 0), (1, 0)])

    def decide(self, proposed: Changes) -> Changes:
        """The proposals with their chances and whether each is exported, and a doubt of each other unlikely label."""
        adds = proposed.kinds == Kind.MINED
        unlikely = np.setdiff1d(np.flatnonzero(self.doubtful), proposed.relations)
        own = self.split.relations.predicates[unlikely]
        doubts = Changes.of_labels(self.split, unlikely, own, "models that never saw this image find it unlikely")
        added = self._decide_additions(proposed[adds])
        return added + self._decide_labels(proposed[~adds] + doubts, added[added.exported])

    def _decide_labels(self, changes: Changes, added: Changes) -> Changes:
        """`added` are the exported additions."""
        rows, kinds, policy = changes.relations, changes.kinds, self.policy
        drops = kinds == Kind.DROPPED
        chances = np.where(kinds == Kind.DOUBTED, np.float32(np.nan), self.chances[rows, changes.new])
        likely = chances >= np.where(drops, policy.min_drop_chance, policy.min_chance)
        judged = replace(changes, chances=chances, old_chances=self.label_chances[rows], exported=likely)
        judged = _held_back(judged, ~self._predictable[rows], "the models cannot predict this predicate")

        turned = drops & np.isin(self._reverses[rows], triplet_numbers(self.split, added.pairs, added.new))
        half_swaps = drops & ~turned & (self.swapped[rows] > 1 - policy.min_drop_chance)
        judged = _held_back(judged, half_swaps, "its reverse may be right, and is not added")
        judged = _held_back(judged, ~turned & ~self._is_noisy, "so few labels look wrong that the models may be")
        return _held_back(judged, ~self._alone[rows] & ~turned, "the pair has several labels")

    def _decide_additions(self, added: Changes) -> Changes:
        def read(said: Opinions, rows: np.ndarray) -> np.ndarray:
            return self.addition_chances(said)[np.arange(len(rows)), added.new[rows]]

        policy, chances = self.policy, hedged(self.held_out.of_pairs(added.pairs, read))
        judged = replace(added, exported=chances >= policy.min_chance)
        judged = _held_back(judged, self.seen.times(added.pairs, added.new) == 0, "no person labelled such a triplet")
        if policy.max_growth:
            # The commonest predicates are the easiest to find, and would make the long tail longer still.
            places = rank_within(added.new, np.where(judged.exported, -chances, np.inf))
            full = places >= self.room(policy.max_growth)[added.new]
            judged = _held_back(judged, full, "its predicate has reached JUDGE.MAX_GROWTH")

        # A label that is turned round adds nothing to its predicate, and is as likely as the swap.
        rows = positions(self._reverses, triplet_numbers(self.split, added.pairs, added.new))
        swapped = np.where(rows >= 0, self.swapped[rows], 0)
        exported = judged.exported | ((swapped >= policy.min_drop_chance) & self._predictable[rows])
        reasons = np.where(exported, added.reasons, judged.reasons)
        judged = replace(added, chances=np.maximum(chances, swapped), exported=exported, reasons=reasons)
        # From classes and boxes, a pair that people found unrelated looks just like one that they overlooked.
        return judged if policy.max_growth else _held_back(judged, exported, "additions wait for a review")

    def room(self, growth: float) -> np.ndarray:
        """[predicates] the additions that make each grow by this share. Those of earlier cleanings count too."""
        labels, size = self.split.relations, len(self.split.vocabulary.predicates)
        is_mined = labels.origins == Origin.MINED
        mined, given = (np.bincount(labels.predicates[rows], minlength=size) for rows in (is_mined, ~is_mined))
        return (np.ceil(growth * given) - mined).clip(min=0)

    @cached_property
    def _reverses(self) -> np.ndarray:
        """[R] the triplet number of each label with its subject and object swapped."""
        labels = self.split.relations
        return triplet_numbers(self.split, labels.pairs[:, ::-1], labels.predicates)


def _are_predictable(expected: np.ndarray, labels: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """[R] whether the models can predict each label's predicate. `noise` [R] is the chance that the label is noise.

    A predicate may be plain on some pairs and show only in the pixels on others. Those then look like noise that
    falls on it far more than on the rest, and it counts as unpredictable.
    """
    shares = np.bincount(labels, noise)[labels] / np.bincount(labels)[labels]
    singled_out = shares > _NOISE_RATIO * noise.mean() + _NOISE_MARGIN
    return (predictability(expected, labels)[labels] >= _PREDICTABLE) & ~singled_out


def _held_back(changes: Changes, barred: np.ndarray, why: str) -> Changes:
    """The `barred` ones [C] are not exported. Those that would have been say why."""
    reasons = changes.reasons.copy()
    reasons[changes.exported & barred] += f"; held back, as {why}"
    return replace(changes, exported=changes.exported & ~barred, reasons=reasons)
