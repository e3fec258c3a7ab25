"""What the judge found of each label, kept so that a reviewer's decisions can correct it without any model."""

import json
from dataclasses import asdict, dataclass, fields, replace
from enum import IntEnum
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import expit

from nice.changes import NO_RELATION, Changes, Kind
from nice.judge.chances import LEAST_CHANCE, hedged, unhedged_log_odds
from nice.judge.habits import NO_HABIT, Habit
from nice.judge.learning import corrected
from nice.triplets import groups_of, positions, triplet_numbers
from sgg.data.annotations import Annotations
from sgg.errors import UserError, blame, check_format
from sgg.files import read_arrays, write_arrays

FORMAT_VERSION = 1
DOUBTFUL = 0.6  # a label with less of a chance is put up for review, whatever the cleaner thinks of it
# How far the log odds of one group of labels or additions are expected to be off. A habit stands or falls as one.
_CLASS_SPREAD, _DOUBT_SPREAD, _GROUP_SPREAD, _HABIT_SPREAD = 0.25, 0.5, 0.7, 1.5


class Doubt(IntEnum):
    """The likeliest way in which a label is wrong, if it is."""

    UNLIKELY = 0  # it makes little sense between those boxes, and no other predicate is clear
    NEAR_MISS = 1
    REVERSED = 2
    REPEAT = 3
    SELF_RELATION = 4
    HABIT = 5
    NEAR_REPEAT = 6  # of an object that was boxed twice


_REASONS = {
    Doubt.UNLIKELY: "it is unlikely between these two boxes, and there is no other predicate to offer",
    Doubt.NEAR_MISS: "unlikely for such a pair, and another predicate fits",
    Doubt.REVERSED: "its subject and object seem to be swapped",
    Doubt.REPEAT: "an earlier label says the same of the same boxes",
    Doubt.NEAR_REPEAT: "an earlier label says the same of nearly the same boxes",
    Doubt.SELF_RELATION: "it relates an object to itself",
    Doubt.HABIT: "it follows a habit that the rest of the data does not share",
}


@dataclass(frozen=True)
class Findings:
    """Of a training split's R labels.

    Attributes:
        split: The split.
        chances: [R] that each is right.
        doubts: [R] the `Doubt` of each.
        mends: [R] what to propose in its place: a predicate, 0 for a drop, or its own predicate for nothing.
        turned: [R] whether that drop comes with the same label the other way round.
        mend_shares: [R] the chance that the mend is right, if the label is wrong.
        signs: [R, S] what its chance was made from.
        habit_of: [R] the place in `habits` of the one that it falls under, or NO_HABIT.
        habits: The strongest first.
    """

    split: Annotations
    chances: np.ndarray
    doubts: np.ndarray
    mends: np.ndarray
    turned: np.ndarray
    mend_shares: np.ndarray
    signs: np.ndarray
    habit_of: np.ndarray
    habits: tuple[Habit, ...]

    def save(self, path: Path) -> None:
        arrays = {field.name: getattr(self, field.name) for field in fields(self) if field.type is np.ndarray}
        habits = json.dumps([asdict(habit) for habit in self.habits])
        write_arrays(path, {"format": FORMAT_VERSION, "data": self.split.fingerprint, "habits": habits, **arrays})

    @classmethod
    def load(cls, path: Path, split: Annotations) -> Self:
        arrays = read_arrays(path)
        with blame(path, KeyError, TypeError):
            check_format(arrays.pop("format").item(), FORMAT_VERSION)
            if arrays.pop("data") != split.fingerprint:
                raise UserError("these findings are of other annotations")
            habits = json.loads(arrays.pop("habits").item())
            return cls(
                split, habits=tuple(Habit(**one | {"predicates": tuple(one["predicates"])}) for one in habits), **arrays
            )

    def reasons(self, rows: np.ndarray) -> np.ndarray:
        """[C] why these labels are doubted."""
        return np.array([_REASONS[doubt] for doubt in Doubt], object)[self.doubts[rows]]

    def proposals(self, rows: np.ndarray) -> Changes:
        """The mends of these labels. None is exported, and a label that is turned round is an addition and a drop."""
        labels, wrong = self.split.relations, 1 - self.chances
        chances = np.where(self.mends == labels.predicates, np.nan, _bounded(wrong * self.mend_shares))
        mended = Changes.of_labels(
            self.split, rows, self.mends[rows], "", chances=chances[rows], old_chances=self.chances[rows]
        )
        turned = rows[self.turned[rows]]
        turned = turned[np.unique(self._reverses(turned), return_index=True)[1]]
        reason = "a person wrote this the other way round"
        added = Changes.additions(
            labels.pairs[turned, ::-1], labels.predicates[turned], reason, chances=chances[turned]
        )
        return added + replace(mended, reasons=self.reasons(rows))

    def with_mends(self, proposals: Changes, rows: np.ndarray) -> Changes:
        """A cleaner's proposals, followed by the mends of those of these labels that it leaves alone."""
        new = self.proposals(np.setdiff1d(rows, proposals.relations))
        is_there = (new.kinds == Kind.MINED) & np.isin(self._triplets(new), self._triplets(proposals))
        return proposals + new[~is_there]

    def taught(self, proposals: Changes, about: Changes, chosen: np.ndarray) -> tuple[Changes, Self]:
        """Correct all chances by what a reviewer decided.

        Args:
            proposals: A cleaner's, with the judge's verdicts.
            about: [D] the labels and additions that the reviewer looked at. Leave out those decided with a group.
            chosen: [D] the predicate that each is to have, or 0. A negative one counts as undecided.

        Returns:
            The proposals with new chances, followed by any for labels that have become doubtful, and the new findings.
            Which changes are exported stays as it was.
        """
        about, chosen = about[chosen >= 0], chosen[chosen >= 0]
        if not len(about):
            return proposals, self
        of_label = about.relations != NO_RELATION
        rows, wrong = about.relations[of_label], (chosen != about.old)[of_label]
        learnt = replace(self, chances=self._learnt_chances(rows, wrong))
        proposals = learnt._rescaled(proposals)
        proposals = self._with_learnt_additions(proposals, about[~of_label], (chosen == about.new)[~of_label])

        wanted = learnt.chances < DOUBTFUL
        wanted[rows] = wrong & self.turned[rows]  # the other half of its swap may still be undecided
        chances = learnt.chances.copy()
        chances[rows] = np.where(wrong, LEAST_CHANCE, 1 - LEAST_CHANCE)
        return learnt.with_mends(proposals, np.flatnonzero(wanted)), replace(self, chances=chances)

    def _learnt_chances(self, rows: np.ndarray, wrong: np.ndarray) -> np.ndarray:
        """[R] the decided `rows` keep the chance that they had, and with it their place in the review."""
        if not len(rows):
            return self.chances
        labels, has_habit = self.split.relations, self.habit_of != NO_HABIT
        groups = [
            *self._groups(labels.pairs, labels.predicates),
            (self.doubts, _DOUBT_SPREAD),
            (self.habit_of * has_habit, _HABIT_SPREAD * has_habit),
        ]
        chances = hedged(expit(-corrected(-unhedged_log_odds(self.chances), rows, wrong, self.signs, groups)))
        chances[rows] = self.chances[rows]
        return chances

    def _rescaled(self, proposals: Changes) -> Changes:
        """A change is as much likelier to be right as its label has become to be wrong."""
        rows, chances, old_chances = proposals.relations, proposals.chances.copy(), proposals.old_chances.copy()
        own = rows != NO_RELATION
        chances[own] = _bounded(chances[own] * (1 - self.chances[rows[own]]) / (1 - old_chances[own]))
        old_chances[own] = self.chances[rows[own]]
        drops = self._drops_of(proposals)
        chances[drops >= 0] = chances[drops[drops >= 0]]
        return replace(proposals, chances=chances, old_chances=old_chances)

    def _with_learnt_additions(self, proposals: Changes, about: Changes, accepted: np.ndarray) -> Changes:
        places = np.flatnonzero((proposals.kinds == Kind.MINED) & (self._drops_of(proposals) < 0))
        added = proposals[places]
        rows = positions(self._triplets(added), self._triplets(about))
        rows, accepted = rows[rows >= 0], accepted[rows >= 0]
        if not len(rows):
            return proposals
        no_signs, groups = np.zeros((len(added), 0)), self._groups(added.pairs, added.new)
        learnt = hedged(expit(corrected(unhedged_log_odds(added.chances), rows, accepted, no_signs, groups)))
        learnt[rows] = added.chances[rows]
        chances = proposals.chances.copy()
        chances[places] = learnt
        return replace(proposals, chances=chances)

    def _groups(self, pairs: np.ndarray, predicates: np.ndarray) -> list[tuple[np.ndarray, float | np.ndarray]]:
        """Labels or additions tend to fare alike if they share an image, a class, a predicate or a whole triplet."""
        subjects, objects = self.split.labels[pairs.T]
        alike = self.split.object_images[pairs[:, 0]], predicates, groups_of(subjects, objects, predicates)
        return [(subjects, _CLASS_SPREAD), (objects, _CLASS_SPREAD), *((numbers, _GROUP_SPREAD) for numbers in alike)]

    def _drops_of(self, proposals: Changes) -> np.ndarray:
        """[C] for an addition that turns a label round, the row of that label's drop; otherwise -1."""
        drops = np.flatnonzero(proposals.kinds == Kind.DROPPED)
        drops = drops[self.turned[proposals.relations[drops]]]
        found = np.append(drops, -1)[positions(self._reverses(proposals.relations[drops]), self._triplets(proposals))]
        return np.where(proposals.kinds == Kind.MINED, found, -1)

    def _triplets(self, changes: Changes) -> np.ndarray:
        return triplet_numbers(self.split, changes.pairs, changes.new)

    def _reverses(self, rows: np.ndarray) -> np.ndarray:
        labels = self.split.relations
        return triplet_numbers(self.split, labels.pairs[rows, ::-1], labels.predicates[rows])


def _bounded(chances: np.ndarray) -> np.ndarray:
    return chances.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
