"""The judge's verdict on labels and on any cleaner's proposals: their chances, and which changes are exported."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from nice.changes import Changes, Kind
from nice.judge.chances import hedged, judge_labels, predictability, related_chances, swap_chances
from nice.judge.findings import DOUBTFUL, Doubt, Findings
from nice.judge.folds import HeldOut, Opinions
from nice.judge.habits import NO_HABIT, Habits, find_habits
from nice.judge.signs import Signs
from nice.triplets import SeenTriplets, group_sizes, is_labelled, positions, triplet_numbers
from sgg.data.annotations import Origin
from sgg.ragged import rank_within

_MOST_BY_SIGNS = 0.95  # of a chance of being wrong. Only noise and habits are surer, so they lead the review
_CLEAR_SHARE = 0.4  # of the other predicates' probability, for one of them to be offered
_LEAST_RELATED = 0.1  # the chance that a pair is related at all, for the same
_PLAIN_REVERSAL = 3  # log odds
_PREDICTABLE = 0.4  # the least predictability of a predicate whose labels may change without a review
# The share of its labels that look like noise may be at most this many times that of all labels, plus a margin.
_NOISE_RATIO, _NOISE_MARGIN = 2, 0.02
_LEAST_NOISY_MISSES = 0.05  # the share of the models' misses that must look like noise, for any to be taken for it
_BELIEF_IN_CLEAN_DATA = 0.4  # the chance of noise is multiplied by this where they do not
_SCALING_ROUNDS = 20
_PEOPLES_DOUBTS = Doubt.HABIT, Doubt.REPEAT, Doubt.NEAR_REPEAT, Doubt.SELF_RELATION
_NEEDS_A_PERSON = "only a person can confirm such a mistake"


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

    def __init__(self, held_out: HeldOut, policy: Policy, annotators: np.ndarray | None = None) -> None:
        """`annotators` [R] name who wrote each label, with "" where that is not known."""
        self.split, self.held_out, self.policy = held_out.split, held_out, policy
        self.seen = SeenTriplets(self.split)
        labels = self.split.relations
        self._own = np.arange(len(labels)), labels.predicates - 1
        said = held_out.of_pairs(labels.pairs, lambda said, _: np.column_stack([said.log_odds, said.predicates]))
        self._log_odds, self._expected = said[:, 0], said[:, 1:]

        signs, reversal, habits = self._blind_readings(np.full(len(labels), "") if annotators is None else annotators)
        self._in_habit = habits.of_labels != NO_HABIT
        self._swapped = self._swap_chances(reversal)
        self.swapped = hedged(self._swapped)  # [R] the chance of swapped ends
        self._judge_noise()
        self.findings = self._findings(signs, reversal, habits)
        self.label_chances = self.findings.chances

    def _blind_readings(self, annotators: np.ndarray) -> tuple[Signs, np.ndarray, Habits]:
        """The signs, the log odds [R] that each label is reversed, and the habits, with no word from other labels."""
        split, held_out, pairs = self.split, self.held_out, self.split.relations.pairs

        def odds_of_label(said: Opinions, rows: np.ndarray) -> np.ndarray:
            return said.log_odds + np.log(said.labels[np.arange(len(rows)), self._own[1][rows]])

        def with_labels(said: Opinions, rows: np.ndarray) -> np.ndarray:
            return np.column_stack([odds_of_label(said, rows), said.labels])

        said = held_out.of_pairs(pairs, with_labels, blind=True)
        reversal = held_out.of_pairs(pairs[:, ::-1], odds_of_label, blind=True) - said[:, 0]
        expected = _as_often_as_labelled(said[:, 1:], self._own[1])
        layouts = np.concatenate(held_out.over_chunks(lambda chunk: chunk.layouts(pairs[chunk.holds(pairs)])))
        signs = Signs.of(split, expected[self._own], reversal, layouts)
        return signs, reversal, find_habits(split, expected, reversal, annotators)

    def _swap_chances(self, reversal: np.ndarray) -> np.ndarray:
        """[R] by noise that turns labels round at random. One whose reverse is labelled too is not suspected."""
        labels, cells = self.split.relations, self.split.grid.cells
        one_way = ~np.isin(cells(labels.pairs[:, ::-1]), cells(labels.pairs)) & ~self._in_habit
        chances = np.zeros(len(labels), np.float32)
        chances[one_way] = swap_chances(-reversal[one_way])
        return np.minimum(chances, self._backward_shares, dtype=np.float32)

    def _judge_noise(self) -> None:
        """By noise that gives a label another predicate at random. Only such noise is mended without a review."""
        expected, own = self._expected, self._own
        chances = judge_labels(expected, own[1])
        # A predicate that the models cannot predict looks just like noise, and so does a pair's rare second label.
        # There the models are only half believed, and nothing changes without a review.
        self._predictable = _are_predictable(expected, own[1], 1 - chances[own])
        # The models also fail badly on a few true labels. In clean data, those are most of what looks like noise.
        missed = self._predictable & (expected.argmax(axis=1) != own[1]) & ~self._in_habit
        self._is_noisy = (missed & (chances[own] < 0.5)).sum() >= _LEAST_NOISY_MISSES * missed.sum()
        self._alone = group_sizes(*self.split.relations.pairs.T) == 1
        belief = np.where(self._predictable & self._alone, 1, 0.5)
        belief *= 1 if self._is_noisy else _BELIEF_IN_CLEAN_DATA
        chances *= belief[:, None]
        chances[own] += 1 - belief
        chances *= 1 - self._swapped[:, None]
        self._not_noise = chances[own]
        # [R, predicates] the chance that noise hid each. Column 0 is for no label at all.
        self._hidden = np.column_stack([1 - hedged(self._not_noise), hedged(chances)])

    def _findings(self, signs: Signs, reversal: np.ndarray, habits: Habits) -> Findings:
        """A label is right if neither noise, nor a person's mistake, nor a habit made it wrong."""
        labels, policy = self.split.relations, self.policy
        chances = hedged(self._not_noise * (1 - _MOST_BY_SIGNS * expit(signs.log_odds)) * (1 - habits.wrong))
        rows, others = self._own[0], self._expected.copy()
        others[self._own] = 0
        best = others.argmax(axis=1) + 1
        by_noise = self._hidden[rows, best] >= policy.min_chance
        related = related_chances(self._log_odds, self._log_odds)
        sure_drop = self._is_noisy & (self._hidden[:, 0] >= policy.min_drop_chance)  # which needs no review
        fits = by_noise | ((self._shares(rows, best) >= _CLEAR_SHARE) & (related >= _LEAST_RELATED) & ~sure_drop)
        is_there = is_labelled(self.split, labels.pairs, best)
        plainly_reversed = (reversal > _PLAIN_REVERSAL) & (self._backward_shares > 0.5) & ~by_noise
        can_turn = ~is_labelled(self.split, labels.pairs[:, ::-1], labels.predicates)
        reversed_ = can_turn & ((self.swapped >= policy.min_drop_chance) | plainly_reversed)
        triplets = triplet_numbers(self.split, labels.pairs, labels.predicates)

        cases = {
            Doubt.HABIT: (self._in_habit, habits.meant),
            Doubt.REPEAT: (positions(triplets, triplets) < rows, 0),
            Doubt.NEAR_REPEAT: (signs.values["repeat"] > 0, 0),
            Doubt.SELF_RELATION: (signs.values["self-relation"] > 0.25, 0),
            Doubt.REVERSED: (reversed_, 0),
            Doubt.NEAR_MISS: (fits & ~is_there & (best != labels.predicates), best),
            Doubt.UNLIKELY: ((fits & is_there) | sure_drop, 0),
        }
        found, mends = zip(*cases.values(), strict=True)
        doubts, mended = np.select(found, list(cases), Doubt.UNLIKELY), np.select(found, mends, labels.predicates)
        turned = (mended == 0) & np.isin(doubts, [Doubt.HABIT, Doubt.REVERSED])
        shares = np.where(doubts == Doubt.NEAR_MISS, self._change_chances(rows, best, chances) / (1 - chances), 1)
        return Findings(
            self.split, chances, doubts, mended, turned, shares, signs.table, habits.of_labels, habits.found
        )

    def _shares(self, rows: np.ndarray, predicates: np.ndarray) -> np.ndarray:
        """[C] each predicate's share of the probability that these labels' own predicates leave."""
        left = 1 - self._expected[rows, self._own[1][rows]]
        return np.minimum(self._expected[rows, predicates - 1] / left.clip(min=1e-6), 1)

    def _change_chances(self, rows: np.ndarray, new: np.ndarray, label_chances: np.ndarray) -> np.ndarray:
        """[C] that these labels are wrong and the `new` predicates right, be it noise or a person's mistake."""
        beyond_noise = (1 - label_chances[rows] - self._hidden[rows, 0]).clip(min=0)
        related = related_chances(self._log_odds[rows], self._log_odds)
        return self._hidden[rows, new] + beyond_noise * np.where(new == 0, 1, related * self._shares(rows, new))

    @cached_property
    def _backward_shares(self) -> np.ndarray:
        """[R] how often people write each triplet the other way round. A model can be sure of that by accident."""
        labels = self.split.relations
        forwards, backwards = (
            self.seen.times(ends, labels.predicates) for ends in (labels.pairs, labels.pairs[:, ::-1])
        )
        return (backwards + 1) / (backwards + forwards + 2)

    def addition_chances(self, said: Opinions) -> np.ndarray:
        """[M, predicates] the chance that each is right for an unlabelled pair. The background has none."""
        related = related_chances(said.log_odds, self._log_odds)
        return np.pad(related[:, None] * said.predicates, [(0, 0), (1, 0)])

    def decide(self, proposed: Changes) -> Changes:
        """The proposals with their chances and whether each is exported, and a row for each other unlikely label.

        That is its mend if it is a repeat, a self-relation or under a habit, and otherwise a doubt.
        """
        unlikely = np.setdiff1d(np.flatnonzero(self.label_chances < DOUBTFUL), proposed.relations)
        is_plain = np.isin(self.findings.doubts[unlikely], _PEOPLES_DOUBTS)
        proposed, unlikely = self.findings.with_mends(proposed, unlikely[is_plain]), unlikely[~is_plain]
        adds = proposed.kinds == Kind.MINED
        own = self.split.relations.predicates[unlikely]
        doubts = Changes.of_labels(self.split, unlikely, own, "models that never saw this image find it unlikely")
        added = self._decide_additions(proposed[adds])
        return added + self._decide_labels(proposed[~adds] + doubts, added[added.exported])

    def _decide_labels(self, changes: Changes, added: Changes) -> Changes:
        """`added` are the exported additions."""
        rows, kinds, policy = changes.relations, changes.kinds, self.policy
        drops = kinds == Kind.DROPPED
        least, findings = np.where(drops, policy.min_drop_chance, policy.min_chance), self.findings
        chances = np.where(
            changes.new == findings.mends[rows],
            (1 - findings.chances[rows]) * findings.mend_shares[rows],
            self._change_chances(rows, changes.new, findings.chances),
        )
        chances = np.where(kinds == Kind.DOUBTED, np.nan, chances).astype(np.float32)
        judged = replace(changes, chances=chances, old_chances=findings.chances[rows], exported=chances >= least)
        judged = _held_back(judged, np.isin(findings.doubts[rows], _PEOPLES_DOUBTS), _NEEDS_A_PERSON)
        judged = _held_back(judged, ~self._predictable[rows], "the models cannot predict this predicate")

        turned = drops & np.isin(self._reverses[rows], triplet_numbers(self.split, added.pairs, added.new))
        half_swaps = drops & ~turned & ((self.swapped[rows] > 1 - policy.min_drop_chance) | findings.turned[rows])
        judged = _held_back(judged, half_swaps, "its reverse may be right, and is not added")
        judged = _held_back(judged, ~turned & ~self._is_noisy, "so few labels look wrong that the models may be")
        judged = _held_back(judged, ~self._alone[rows] & ~turned, "the pair has several labels")
        return _held_back(judged, self._hidden[rows, changes.new] < least, _NEEDS_A_PERSON)

    def _decide_additions(self, added: Changes) -> Changes:
        def read(said: Opinions, rows: np.ndarray) -> np.ndarray:
            return self.addition_chances(said)[np.arange(len(rows)), added.new[rows]]

        policy, chances = self.policy, hedged(self.held_out.of_pairs(added.pairs, read))
        judged = replace(added, exported=chances >= policy.min_chance)
        rows = positions(self._reverses, triplet_numbers(self.split, added.pairs, added.new))  # that each turns round
        judged = _held_back(judged, (rows >= 0) & self.findings.turned[rows], "it is half of a swap")
        judged = _held_back(judged, self.seen.times(added.pairs, added.new) == 0, "no person labelled such a triplet")
        if policy.max_growth:
            # The commonest predicates are the easiest to find, and would make the long tail longer still.
            places = rank_within(added.new, np.where(judged.exported, -chances, np.inf))
            full = places >= self.room(policy.max_growth)[added.new]
            judged = _held_back(judged, full, "its predicate has reached JUDGE.MAX_GROWTH")

        # A label that is turned round adds nothing to its predicate, and is as likely as the swap.
        swapped = np.where(rows >= 0, self.swapped[rows], 0)
        as_mend = np.where((rows >= 0) & self.findings.turned[rows], 1 - self.label_chances[rows], swapped)
        exported = judged.exported | ((swapped >= policy.min_drop_chance) & self._predictable[rows])
        reasons = np.where(exported, added.reasons, judged.reasons)
        judged = replace(added, chances=np.maximum(chances, as_mend), exported=exported, reasons=reasons)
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


def _as_often_as_labelled(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Reweight the columns of `probabilities` [R, P] until each sums to its number of `labels` [R].

    Blind models seldom expect a predicate that other labels usually give away, as in data that has "near" both ways.
    """
    counts, weights = np.bincount(labels, minlength=probabilities.shape[1]), np.ones_like(probabilities[0])
    for _ in range(_SCALING_ROUNDS):
        sums = weights * (1 / (probabilities @ weights) @ probabilities)
        weights *= (counts + 1) / (sums + 1)
    return probabilities * weights / (probabilities @ weights)[:, None]
