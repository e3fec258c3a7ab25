"""A cleaner's proposals, for a person to decide on: their counts, and a card for as many as the page can hold."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from nice.changes import Kind
from nice.ledger import DISPUTED, Ledger
from nicest.display.report.cards import Cards
from sgg.data.annotations import Annotations
from sgg.files import collector_paused
from sgg.ragged import rank_within

MOST_MOVES = 3_000
_PREDICATE_TURN = 100  # each predicate gets one card for this many of the likeliest errors


@collector_paused()
def review_labels(ledger: Ledger, trained_on: Annotations) -> dict[str, Any]:
    """The counts that the template shows. The nice stage learns from the labels `trained_on`."""
    changes, names = ledger.changes, ledger.split.vocabulary.predicates
    new = np.where(changes.kinds == Kind.DOUBTED, 0, changes.new)
    moves = list(zip(changes.kinds.tolist(), changes.old.tolist(), new.tolist(), strict=True))
    proposed, exported, unseen = (
        Counter(move for move, counts in zip(moves, mask, strict=True) if counts)
        for mask in (np.ones(len(moves), bool), changes.exported, ledger.never_in_training(changes))
    )
    trained = ledger.made_in(trained_on)
    return {
        "summary": ledger.summary,
        "trained": {kind.name.lower(): int((trained & (changes.kinds == kind)).sum()) for kind in Kind},
        "trained_only": int((trained & ~changes.exported).sum()),
        "names": names,
        "moves": [
            (Kind(move[0]).name.lower(), *move[1:], count, exported[move], unseen[move])
            for move, count in proposed.most_common(MOST_MOVES)
        ],
        "moves_left_out": max(len(proposed) - MOST_MOVES, 0),
        "predicates": _involved(ledger),
        "proposals": len(changes),
    }


@collector_paused()
def review_cards(ledger: Ledger, folder: Path, room: int) -> dict[str, Any]:
    """As many as take at most `room` bytes of a page in `folder`."""
    cards = Cards(ledger, _by_priority(ledger), folder, room)
    return {"shown": len(cards.rows), "data": cards.data}


def _involved(ledger: Ledger) -> list[tuple[str, int, int]]:
    """Each predicate's name, its label, and the number of proposals that take it away or bring it."""
    changes, names = ledger.changes, ledger.split.vocabulary.predicates
    ends = np.concatenate([changes.old, changes.new[changes.new != changes.old]])
    counts = np.bincount(ends, minlength=len(names)).tolist()
    return sorted((names[label], label, counts[label]) for label in range(1, len(names)) if counts[label])


def _by_priority(ledger: Ledger) -> np.ndarray:
    """Rows in the order in which they get room on the page, so that every order and filter starts with pictures.

    Disputed rows come first and decided ones last, so that each round of review reaches further into a large data set.
    """
    proposals, decided = ledger.proposals, ledger.decided
    places = np.argsort(ledger.order) + decided * len(proposals)
    kinds, predicates = proposals.kinds, len(ledger.split.vocabulary.predicates)
    least_sure = rank_within(np.zeros_like(kinds), np.where(proposals.made & ~decided, proposals.chances, np.nan))
    within_predicate = np.minimum(
        *(rank_within(kinds * predicates + end, places) for end in (proposals.old, proposals.new))
    )
    turns = [
        rank_within(kinds, places),
        np.where(proposals.made, least_sure, len(proposals)),
        _PREDICATE_TURN * (1 + within_predicate),
    ]
    return np.lexsort((places, np.min(turns, axis=0), decided, ledger.chosen != DISPUTED))
