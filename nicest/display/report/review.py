"""A cleaner's proposals, for a person to decide on: their counts, their cards, and photos for as many as fit."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from nice.changes import Kind
from nice.ledger import DISPUTED, Ledger
from nicest.display.report.card_photos import card_photos, json_bytes
from nicest.display.report.cards import Cards
from nicest.display.report.leads import SAMPLE, leads
from nicest.run.cleaned import Cleaned
from sgg.data.annotations import Annotations
from sgg.files import collector_paused
from sgg.ragged import rank_within

MOST_MOVES = 3_000
_CARDS_SHARE = 0.85  # of the room, at most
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
def review_cards(cleaned: Cleaned, folder: Path, room: int) -> dict[str, Any]:
    """The data of a page in `folder`, in at most `room` bytes. Photos get what the cards leave."""
    ledger = cleaned.ledger
    cards = _cards_that_fit(cleaned, folder, int(_CARDS_SHARE * room))
    groups = leads(cleaned, cards.rows)
    data = {
        "tables": cards.data,
        "leads": [{"filters": lead.filters, "drawn": cards.places[lead.drawn].tolist()} for lead in groups],
        "photos": {"patches": {}, "voters": {}},
    }
    photos = card_photos(ledger, cards, _by_priority(ledger, [lead.drawn for lead in groups]), room - json_bytes(data))
    return {"shown": len(cards.rows), "data": data | {"photos": photos}}


def _cards_that_fit(cleaned: Cleaned, folder: Path, room: int) -> Cards:
    """All of them, unless the data set is several times the size of Visual Genome or has very long ids."""
    cards = Cards(cleaned, cleaned.ledger.order, folder, whole=True)
    if json_bytes(cards.data) <= room:
        return cards
    rows = _by_priority(cleaned.ledger, [])
    while True:
        cards = Cards(cleaned, rows, folder, whole=False)
        if (size := json_bytes(cards.data)) <= room or not len(rows):
            return cards
        rows = rows[: int(0.9 * len(rows) * max(room, 0) / size)]


def _involved(ledger: Ledger) -> list[tuple[str, int]]:
    """Each predicate's name, and the number of proposals that take it away or bring it."""
    changes, names = ledger.changes, ledger.split.vocabulary.predicates
    ends = np.concatenate([changes.old, changes.new[changes.new != changes.old]])
    counts = np.bincount(ends, minlength=len(names)).tolist()
    return sorted(zip(names[1:], counts[1:], strict=True))


def _by_priority(ledger: Ledger, samples: list[np.ndarray]) -> np.ndarray:
    """Rows in the order in which they get room on the page, so that every order, filter and sample starts with photos.

    Disputed rows come first and decided ones last, so that each round of review reaches further into a large data set.
    """
    proposals, decided = ledger.proposals, ledger.decided
    places = np.argsort(ledger.order) + decided * len(proposals)
    kinds, predicates = proposals.kinds, len(ledger.split.vocabulary.predicates)
    least_sure = rank_within(np.zeros_like(kinds), np.where(proposals.made & ~decided, proposals.chances, np.nan))
    within_predicate = np.minimum(
        *(rank_within(kinds * predicates + end, places) for end in (proposals.old, proposals.new))
    )
    drawn = np.full(len(proposals), len(proposals))
    for number, rows in reversed(list(enumerate(samples))):
        drawn[rows] = SAMPLE * number // 2 + np.arange(len(rows))
    turns = [
        drawn,
        rank_within(kinds, places),
        np.where(proposals.made, least_sure, len(proposals)),
        _PREDICATE_TURN * (1 + within_predicate),
    ]
    return np.lexsort((places, np.min(turns, axis=0), decided, ledger.chosen != DISPUTED))
