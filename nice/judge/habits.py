"""Habits: a run of images, or one annotator, that exchanges two predicates or writes some the other way round.

A label's *evidence* for a habit is the log of how much likelier the models find it once the habit is undone. Without a
habit its sum over any set of labels drifts downward, so a large sum is no accident.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from nice.triplets import group_sizes, groups_of, is_labelled
from sgg.data.annotations import Annotations
from sgg.ragged import offsets_of

NO_HABIT = -1
_MOST_PER_LABEL = 3  # of evidence, for or against, since a model can be sure and wrong
_LEAST_EVIDENCE, _LEAST_PER_PREDICATE = 20, 5
_LEAST_CONTRAST = 0.3  # between the shares of labels that the models read otherwise, within a habit and elsewhere
_RUN_COST = 5  # a run's ends are chosen to fit, so an annotator who explains nearly as much is the better account
_MOST_NAMED = 4
_STRENGTHS = np.array([0.6, 0.7, 0.8, 0.9, 0.97, 0.998])  # the share of its labels that a habit may affect


@dataclass(frozen=True)
class Habit:
    """What was found, in the data set's own names.

    Attributes:
        predicates: The two that are exchanged, or those that are `reversed`.
        reversed: Whether the habit is to swap subject and object.
        annotator: Whose habit it is, or None for a run of images.
        first_image: The id of the first image with such a label, in the order of the file.
        last_image: The id of the last.
        images: How many images have such a label.
        labels: How many labels it concerns.
        against: The share of those that the models find likelier with the habit undone.
        against_elsewhere: The same share of all other labels of these predicates.
    """

    predicates: tuple[str, ...]
    reversed: bool
    annotator: str | None
    first_image: str
    last_image: str
    images: int
    labels: int
    against: float
    against_elsewhere: float

    @property
    def sentence(self) -> str:
        """The habit and its evidence, for a person."""
        named, more = [f'"{name}"' for name in self.predicates[:_MOST_NAMED]], len(self.predicates) - _MOST_NAMED
        *others, last = [*named, f"{more} more"] if more > 0 else named
        names = f"{', '.join(others)} and {last}" if others else last
        who = (
            f"The images from {self.first_image} to {self.last_image}, in the order of the file, seem"
            if self.annotator is None
            else f'The annotator "{self.annotator}" seems'
        )
        what = f"to swap the subject and object of {names}" if self.reversed else f"to exchange {names}"
        return (
            f"{who} {what}: {self.against:.0%} of {self.labels:,} such labels in {self.images:,} images "
            f"fit better the other way, against {self.against_elsewhere:.0%} elsewhere"
        )


@dataclass(frozen=True)
class Habits:
    """Those of a split with R labels."""

    found: tuple[Habit, ...]  # the strongest first
    of_labels: np.ndarray  # [R] the place in `found` of the habit that each falls under, or NO_HABIT
    wrong: np.ndarray  # [R] the chance that a habit made it wrong
    meant: np.ndarray  # [R] the other predicate of an exchange, and otherwise 0


@dataclass(frozen=True)
class _Suspicion:
    """That some predicates are misused somewhere."""

    predicates: tuple[int, ...]
    reversed: bool
    rows: np.ndarray  # [M] their labels, in order
    evidence: np.ndarray  # [M]


@dataclass(frozen=True)
class _Case:
    """A suspicion, narrowed to where it is strongest."""

    suspicion: _Suspicion
    inside: np.ndarray  # [M] which of its labels are there
    annotator: str | None
    strength: float


def find_habits(split: Annotations, expected: np.ndarray, reversal: np.ndarray, annotators: np.ndarray) -> Habits:
    """Search a split with R labels.

    Args:
        split: The training split, with its images in the order of the file.
        expected: [R, P] the held-out probability of each predicate as the label, without the background.
        reversal: [R] the log odds for each label's subject and object being swapped.
        annotators: [R] who wrote each label, or "".
    """
    search, predicates = _Search(split, reversal, annotators), split.relations.predicates
    of_labels, wrong, meant = np.full(len(predicates), NO_HABIT), np.zeros(len(predicates)), np.zeros_like(predicates)
    found: list[Habit] = []
    suspicions = [*search.exchanges(expected), *(search.reversal_of(one) for one in np.unique(predicates).tolist())]
    while cases := [(one, case) for one in suspicions if (case := search.case_of(one))]:
        # Reversing "above" and "below" comes to the same as exchanging them, which is the simpler mend.
        best = max((case for _, case in cases), key=lambda case: case.strength / (1 + case.suspicion.reversed))
        suspicion, rows = best.suspicion, best.suspicion.rows[best.inside]
        of_labels[rows], wrong[rows] = len(found), _chances_wrong(suspicion.evidence[best.inside])
        meant[rows] = 0 if suspicion.reversed else sum(suspicion.predicates) - predicates[rows]
        found.append(search.described(best))
        search.unexplained[rows] = False
        suspicions = [one for one, _ in cases]
    return Habits(tuple(found), of_labels, wrong, meant)


def _chances_wrong(evidence: np.ndarray) -> np.ndarray:
    """[M] for the labels under one habit, whose strength is the one that explains them best."""
    fits = [np.log1p(strength * np.expm1(evidence)).sum() for strength in _STRENGTHS]
    return expit(logit(_STRENGTHS[np.argmax(fits)]) + evidence)


class _Search:
    def __init__(self, split: Annotations, reversal: np.ndarray, annotators: np.ndarray) -> None:
        self._split, self._predicates, self._reversal = split, split.relations.predicates, reversal
        self._names, self._annotators = np.unique(annotators, return_inverse=True)
        # Labels of one predicate in one image tend to be right or wrong together.
        self._weights = 1 / np.sqrt(group_sizes(split.relation_images, self._predicates))
        counts = np.bincount(self._predicates, minlength=len(split.vocabulary.predicates))
        self._rows_of = np.split(np.argsort(self._predicates, kind="stable"), offsets_of(counts)[1:-1])
        self._one_way = ~is_labelled(split, split.relations.pairs[:, ::-1], self._predicates)
        self.unexplained = np.ones(len(self._predicates), bool)

    def exchanges(self, expected: np.ndarray) -> Iterator[_Suspicion]:
        """Of each two predicates that both have enough labels which the other would fit better."""
        suspected = set()
        for predicate, rows in enumerate(self._rows_of[1:], start=1):
            evidence = _bounded(np.log(expected[rows] / expected[rows, predicate - 1, None]))
            enough = self._weights[rows] @ evidence.clip(min=0) >= _LEAST_PER_PREDICATE
            suspected |= {(predicate, other) for other in (np.flatnonzero(enough) + 1).tolist()}
        for first, second in sorted(suspected):
            if first < second and (second, first) in suspected:
                rows = self._labels_of(first, second)
                own = self._predicates[rows]
                odds = expected[rows, first + second - own - 1] / expected[rows, own - 1]
                yield _Suspicion((first, second), False, rows, _bounded(np.log(odds)))

    def reversal_of(self, *predicates: int) -> _Suspicion:
        rows = self._labels_of(*predicates)
        rows = rows[self._one_way[rows]]
        return _Suspicion(predicates, True, rows, _bounded(self._reversal[rows]))

    def case_of(self, suspicion: _Suspicion) -> _Case | None:
        """The strongest that stands up, among the labels that no habit explains yet."""
        case = self._strongest(suspicion)
        if case and suspicion.reversed:
            # Who reverses one predicate may reverse more, and that is one habit.
            rows = np.flatnonzero(self._scope(case) & self.unexplained & self._one_way)
            totals = np.bincount(self._predicates[rows], self._weights[rows] * _bounded(self._reversal[rows]))
            return self._strongest(self.reversal_of(*np.flatnonzero(totals >= _LEAST_PER_PREDICATE).tolist())) or case
        return case

    def described(self, case: _Case) -> Habit:
        split, suspicion = self._split, case.suspicion
        images = split.relation_images[suspicion.rows[case.inside]]
        against, elsewhere = _shares_against(suspicion, case.inside)
        return Habit(
            predicates=tuple(split.vocabulary.predicates[predicate] for predicate in suspicion.predicates),
            reversed=suspicion.reversed,
            annotator=case.annotator,
            first_image=str(split.image_ids[images[0]]),
            last_image=str(split.image_ids[images[-1]]),
            images=len(np.unique(images)),
            labels=len(images),
            against=round(against, 3),
            against_elsewhere=round(elsewhere, 3),
        )

    def _strongest(self, suspicion: _Suspicion) -> _Case | None:
        left = self.unexplained[suspicion.rows]
        suspicion = replace(suspicion, rows=suspicion.rows[left], evidence=suspicion.evidence[left])
        rows, evidence = suspicion.rows, self._weights[suspicion.rows] * suspicion.evidence
        if not len(rows):
            return None
        for case in self._cases(suspicion, evidence):
            if case.inside.all():
                continue
            # An exchange must show in both predicates. In one alone it is a taste in words, or a run of like scenes.
            totals = np.bincount(self._predicates[rows], evidence * case.inside, len(self._rows_of))
            against, elsewhere = _shares_against(suspicion, case.inside)
            shows = totals[list(suspicion.predicates)].min() >= _LEAST_PER_PREDICATE
            if shows and against - elsewhere >= _LEAST_CONTRAST:
                return case
        return None

    def _cases(self, suspicion: _Suspicion, evidence: np.ndarray) -> Iterator[_Case]:
        """The best run and each annotator, if they have enough of the weighted `evidence` [M]; the strongest first."""
        annotators = self._annotators[suspicion.rows]
        run = _best_run(groups_of(self._split.relation_images[suspicion.rows]), evidence)
        totals = np.where(self._names == "", 0, np.bincount(annotators, evidence, len(self._names)))
        strengths = np.append(totals, evidence[run].sum() - _RUN_COST)
        for number in np.argsort(-strengths)[: (strengths >= _LEAST_EVIDENCE).sum()]:
            if number == len(totals):
                yield _Case(suspicion, run, None, strengths[number])
            else:
                yield _Case(suspicion, annotators == number, str(self._names[number]), strengths[number])

    def _scope(self, case: _Case) -> np.ndarray:
        """[R] which labels of any predicate are by the case's annotator, or in its run."""
        rows, images = case.suspicion.rows[case.inside], self._split.relation_images
        if case.annotator is not None:
            return self._annotators == self._annotators[rows[0]]
        return (images >= images[rows[0]]) & (images <= images[rows[-1]])

    def _labels_of(self, *predicates: int) -> np.ndarray:
        return np.sort(np.concatenate([self._rows_of[predicate] for predicate in predicates]))


def _bounded(evidence: np.ndarray) -> np.ndarray:
    return evidence.clip(-_MOST_PER_LABEL, _MOST_PER_LABEL)


def _best_run(images: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """[M] which labels are in the consecutive images with the largest sum of evidence. `images` [M] count from 0."""
    sums = np.concatenate([[0], np.bincount(images, evidence).cumsum()])
    end = np.argmax(sums - np.minimum.accumulate(sums))
    return (images >= np.argmin(sums[: end + 1])) & (images < end)


def _shares_against(suspicion: _Suspicion, inside: np.ndarray) -> tuple[float, float]:
    against = suspicion.evidence > 0
    return float(against[inside].mean()), float(against[~inside].mean())
