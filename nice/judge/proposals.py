"""The changes that the judge itself would make."""

import numpy as np

from nice.changes import Changes
from nice.judge.clues import Chunk
from nice.judge.verdicts import Judge
from nice.triplets import triplet_numbers
from sgg.data.batching.sampling import unlabelled_pairs
from sgg.ragged import rank_within

# Additions are proposed down to this share of the chance that export takes, and up to this many times its room.
_NEAR_MISS, _SPARE_ROOM = 0.5, 2
_REVIEWED_GROWTH = 0.25  # the room for a review, if the export has less
_PAIRS_PER_BLOCK = 100_000


def propose(judge: Judge) -> Changes:
    """Swaps, corrections, drops and additions, with the near misses that a person might accept."""
    swapped = judge.swapped >= judge.policy.min_drop_chance
    turned, removed = _swaps(judge, np.flatnonzero(swapped))
    missing, cells = _missing(judge), judge.split.grid.cells
    unlikely = np.flatnonzero((judge.doubtful | (judge.label_chances < 1 - judge.policy.min_chance)) & ~swapped)
    return missing[~np.isin(cells(missing.pairs), cells(turned.pairs))] + turned + removed + _mended(judge, unlikely)


def _swaps(judge: Judge, rows: np.ndarray) -> tuple[Changes, Changes]:
    """Each is an addition on the reverse pair, and a drop."""
    labels, reason = judge.split.relations[rows], "its subject and object seem to be swapped"
    _, distinct = np.unique(triplet_numbers(judge.split, labels.pairs, labels.predicates), return_index=True)
    turned = Changes.additions(
        labels.pairs[distinct, ::-1], labels.predicates[distinct], "a person wrote this the other way round"
    )
    return turned, Changes.of_labels(judge.split, rows, 0, reason)


def _mended(judge: Judge, rows: np.ndarray) -> Changes:
    """The likeliest other predicate for each label, or a drop where only that could be exported."""
    split, policy, labels = judge.split, judge.policy, judge.split.relations
    others = judge.chances[rows]
    others[:, 0] = others[np.arange(len(rows)), labels.predicates[rows]] = 0
    best = others.argmax(axis=1)
    is_there = np.isin(
        triplet_numbers(split, labels.pairs[rows], best), triplet_numbers(split, labels.pairs, labels.predicates)
    )
    unclear = (others.max(axis=1) < policy.min_chance) & (judge.chances[rows, 0] >= policy.min_drop_chance)
    corrects, unlikely = ~is_there & ~unclear, "unlikely for such a pair"
    return (
        Changes.of_labels(split, rows[corrects], best[corrects], f"{unlikely}, and another predicate fits")
        + Changes.of_labels(split, rows[is_there], 0, f"{unlikely}, which has the likeliest predicate already")
        + Changes.of_labels(split, rows[unclear & ~is_there], 0, f"{unlikely}, and no other predicate is clear")
    )


def _missing(judge: Judge) -> Changes:
    """For each unlabelled pair, the likeliest predicate of those that people gave to its classes."""
    reason = "unlabelled, but people label pairs like it"

    def among(chunk: Chunk, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        chances = judge.addition_chances(judge.held_out.opinions(chunk.clues(pairs)))
        chances[judge.seen.counts(pairs) == 0] = 0
        likely = chances.max(axis=1) > _NEAR_MISS * judge.policy.min_chance
        return pairs[likely], chances[likely].argmax(axis=1), chances[likely].max(axis=1)

    def search(chunk: Chunk) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        pairs = unlabelled_pairs(chunk.images) + chunk.first_object
        pairs = pairs[judge.seen.has_classes(pairs)]
        return [among(chunk, block) for block in np.array_split(pairs, len(pairs) // _PAIRS_PER_BLOCK + 1)]

    found = [block for blocks in judge.held_out.over_chunks(search) for block in blocks]
    pairs, predicates, chances = map(np.concatenate, zip(*found, strict=True))
    room = _SPARE_ROOM * judge.room(max(judge.policy.max_growth, _REVIEWED_GROWTH))
    kept = rank_within(predicates, -chances) < room[predicates]
    return Changes.additions(pairs[kept], predicates[kept], reason)
