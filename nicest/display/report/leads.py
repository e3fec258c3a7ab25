"""The groups of proposals that are most worth a reviewer's time, each with the start of its random sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nice.changes import Kind
from nice.ledger import NO_PARTNER, State
from nicest.run.cleaned import Cleaned

SAMPLE = 20  # cards, as in review_groups.js
_DRAWN = 2 * SAMPLE
_MOST_LEADS = 40
# A group is accepted only if nearly all of it is right, so its sure members count for far more than its unsure ones.
_SURENESS_POWER = 4


@dataclass(frozen=True)
class Lead:
    filters: dict[str, Any]  # values of the page's controls, by name
    drawn: np.ndarray  # rows of the ledger, at random. They are drawn here so that they can have photos


def leads(cleaned: Cleaned, rows: np.ndarray) -> list[Lead]:
    """Among the ledger's `rows`: habits, what the export changes unseen, and then those with the most to gain."""
    ledger, changes = cleaned.ledger, cleaned.ledger.changes
    turned = (changes.kinds == Kind.MINED) & (ledger.partners != NO_PARTNER)  # a swap is one member: its drop
    rng = np.random.default_rng(int(ledger.decided.sum()))
    rows = rng.permutation(rows[~ledger.decided[rows] & ~turned[rows]])
    changes, is_exported = changes[rows], ledger.states[rows] == State.EXPORTED
    is_added, habits = changes.kinds == Kind.MINED, np.append(cleaned.habit_of, -1)[changes.relations]

    first: list[tuple[dict[str, Any], np.ndarray]] = [
        *(({"habit": str(habit + 1)}, habits == habit) for habit in range(len(cleaned.habits))),
        ({"state": "exported"}, is_exported),
    ]
    names, causes = (
        ledger.split.vocabulary.predicates,
        np.array([why.partition(";")[0] for why in changes.reasons], object),
    )
    held_changes = ~is_added & ~is_exported & (changes.kinds != Kind.DOUBTED)
    others = [
        *(
            ({"change": "mined", "predicate": names[new]}, is_added & (changes.new == new))
            for new in np.flatnonzero(np.bincount(changes.new[is_added]) > SAMPLE)
        ),
        *(
            ({"why": why, "state": "held back"}, ~is_exported & (causes == why))
            for why in dict.fromkeys(causes[held_changes & (habits < 0)])
            if why
        ),
    ]
    gains = np.nan_to_num(changes.chances, nan=0.5) ** _SURENESS_POWER * ~is_exported
    others.sort(key=lambda group: -gains[group[1]].sum())
    large = [(filters, members) for filters, members in first + others if members.sum() > SAMPLE]
    return [Lead(filters, rows[members][:_DRAWN]) for filters, members in large[:_MOST_LEADS]]
