"""The judge's verdict on labels and on any cleaner's proposals: their chances, and which changes are exported."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nice.changes import Changes, Kind
from nice.judge.chances import judge_labels, related_chances, swap_chances
from nice.judge.folds import HeldOut, Opinions
from nice.triplets import SeenTriplets, positions, triplet_numbers
from sgg.data.annotations import Origin
from sgg.ragged import rank_within

DOUBTFUL = 0.5  # a label with less of a chance is shown for review, whatever the cleaner thinks of it


@dataclass(frozen=True)
class Policy:
    """Which changes are exported."""

    min_chance: float
    max_growth: float  # additions of a predicate, as a share of its labels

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
        said = held_out.of_pairs(labels.pairs, lambda said, _: np.column_stack([said.log_odds, said.labels]))
        self._log_odds, expected = said[:, 0].copy(), said[:, 1:]
        self.swapped = self._swapped(self._log_odds + np.log(expected[own]))  # [R] the chance of swapped ends
        # [R, predicates] the chance that each is the right one. Column 0 is for no label at all.
        unswapped = judge_labels(expected, own[1], fit_noise=False)
        self.chances = np.pad(unswapped * (1 - self.swapped[:, None]), [(0, 0), (1, 0)])
        self.label_chances = self.chances[own[0], labels.predicates]
        self.chances[:, 0] = 1 - self.label_chances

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
        unlikely = np.setdiff1d(np.flatnonzero(self.label_chances < DOUBTFUL), proposed.relations)
        own = self.split.relations.predicates[unlikely]
        doubts = Changes.of_labels(self.split, unlikely, own, "models that never saw this image find it unlikely")
        return self._decide_additions(proposed[adds]) + self._decide_labels(proposed[~adds] + doubts)

    def _decide_labels(self, changes: Changes) -> Changes:
        kinds = changes.kinds
        chances = np.where(kinds == Kind.DOUBTED, np.float32(np.nan), self.chances[changes.relations, changes.new])
        needed = np.where(kinds == Kind.DROPPED, self.policy.min_drop_chance, self.policy.min_chance)
        old_chances = self.label_chances[changes.relations]
        # A pair's second label is often a rare but true one, so only a person changes a pair that has several.
        cells = self.split.grid.cells(self.split.relations.pairs)
        _, pair, sizes = np.unique(cells, return_inverse=True, return_counts=True)
        may_change = (sizes[pair] == 1) | (self.swapped >= self.policy.min_drop_chance)
        judged = replace(changes, chances=chances, old_chances=old_chances, exported=chances >= needed)
        return _held_back(judged, ~may_change[changes.relations], "the pair has several labels")

    def _decide_additions(self, added: Changes) -> Changes:
        def read(said: Opinions, rows: np.ndarray) -> np.ndarray:
            return self.addition_chances(said)[np.arange(len(rows)), added.new[rows]]

        chances = self.held_out.of_pairs(added.pairs, read)
        judged = replace(added, exported=chances >= self.policy.min_chance)
        judged = _held_back(judged, self.seen.times(added.pairs, added.new) == 0, "no person labelled such a triplet")
        # The commonest predicates are the easiest to find, and would make the long tail longer still.
        places = rank_within(added.new, np.where(judged.exported, -chances, np.inf))
        judged = _held_back(judged, places >= self.room[added.new], "its predicate has reached JUDGE.MAX_GROWTH")

        # A label that is turned round adds nothing to its predicate, and is as likely as the swap.
        swapped = self._swap_chances_of(added)
        exported = judged.exported | (swapped >= self.policy.min_drop_chance)
        reasons = np.where(exported, added.reasons, judged.reasons)
        chances = np.maximum(chances, swapped).astype(np.float32)
        return replace(added, chances=chances, exported=exported, reasons=reasons)

    @cached_property
    def room(self) -> np.ndarray:
        """[predicates] the most additions of each that are exported. Those of earlier cleanings count too."""
        labels, size = self.split.relations, len(self.split.vocabulary.predicates)
        is_mined = labels.origins == Origin.MINED
        mined, given = (np.bincount(labels.predicates[rows], minlength=size) for rows in (is_mined, ~is_mined))
        return (np.ceil(self.policy.max_growth * given) - mined).clip(min=0)

    def _swap_chances_of(self, added: Changes) -> np.ndarray:
        """[C] that of the label which each addition reverses; 0 if there is none."""
        labels = self.split.relations
        reversed_labels = triplet_numbers(self.split, labels.pairs[:, ::-1], labels.predicates)
        rows = positions(reversed_labels, triplet_numbers(self.split, added.pairs, added.new))
        return np.where(rows >= 0, self.swapped[rows], 0)


def _held_back(changes: Changes, barred: np.ndarray, why: str) -> Changes:
    """The `barred` ones [C] are not exported. Those that would have been say why."""
    reasons = changes.reasons.copy()
    reasons[changes.exported & barred] += f"; held back, as {why}"
    return replace(changes, exported=changes.exported & ~barred, reasons=reasons)
