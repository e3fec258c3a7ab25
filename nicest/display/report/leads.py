"""The groups of proposals that are most worth a reviewer's time, each with the start of its random sample."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nice.changes import Changes, Kind
from nice.judge.habits import NO_HABIT
from nice.ledger import NO_PARTNER
from nicest.run.cleaned import Cleaned

SAMPLE = 20  # cards, as in review_groups.js
_DRAWN = 2 * SAMPLE
_MOST_LEADS = 40
# A group is accepted only if nearly all of it is right, so its sure members count for far more than its unsure ones.
_SURENESS_POWER = 4

_Group = tuple[dict[str, str], np.ndarray]  # its filters, and which changes pass them


@dataclass(frozen=True)
class Lead:
    filters: dict[str, str]  # values of the page's controls, by name
    drawn: np.ndarray  # rows of the ledger, at random. They are drawn here so that they can have photos


def leads(cleaned: Cleaned, rows: np.ndarray) -> list[Lead]:
    """Among the ledger's `rows`: habits, what the export changes unseen, and then those with the most to gain."""
    ledger = cleaned.ledger
    turned = (ledger.proposals.kinds == Kind.MINED) & (ledger.partners != NO_PARTNER)  # a swap counts as its drop
    rng = np.random.default_rng(int(ledger.decided.sum()))
    rows = rng.permutation(rows[~(ledger.decided | turned | ledger.needs_a_card)[rows]])
    changes = ledger.changes[rows]
    habits = np.append(cleaned.habit_of, NO_HABIT)[changes.relations]

    groups: list[_Group] = [({"habit": str(habit + 1)}, habits == habit) for habit in range(len(cleaned.habits))]
    groups.append(({"state": "exported"}, changes.exported))
    gains = np.nan_to_num(changes.chances, nan=0.5) ** _SURENESS_POWER * ~changes.exported
    others = [*_by_predicate(changes, ledger.split.vocabulary.predicates), *_by_reason(changes, habits == NO_HABIT)]
    groups += sorted(others, key=lambda group: -gains[group[1]].sum())
    large = [Lead(filters, rows[members][:_DRAWN]) for filters, members in groups if members.sum() > SAMPLE]
    return large[:_MOST_LEADS]


def _by_predicate(changes: Changes, names: Sequence[str]) -> Iterator[_Group]:
    """Of additions."""
    is_added = changes.kinds == Kind.MINED
    for predicate in np.flatnonzero(np.bincount(changes.new[is_added]) > SAMPLE).tolist():
        yield {"change": "mined", "predicate": names[predicate]}, is_added & (changes.new == predicate)


def _by_reason(changes: Changes, has_no_habit: np.ndarray) -> Iterator[_Group]:
    """Of the corrections and drops that are held back. After a semicolon, a reason only says why that is."""
    causes = np.array([reason.partition(";")[0] for reason in changes.reasons], object)
    for kind in (Kind.CORRECTED, Kind.DROPPED):
        waiting = (changes.kinds == kind) & ~changes.exported
        for cause, count in Counter(causes[waiting & has_no_habit]).items():
            if cause and count > SAMPLE:
                yield {"change": kind.name.lower(), "why": cause, "state": "held back"}, waiting & (causes == cause)
