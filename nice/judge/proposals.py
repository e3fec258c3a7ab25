"""The changes that the judge itself would make."""

import numpy as np

from nice.changes import Changes
from nice.judge.clues import Chunk
from nice.judge.findings import DOUBTFUL
from nice.judge.verdicts import Judge
from sgg.data.batching.sampling import unlabelled_pairs
from sgg.ragged import rank_within

# Additions are proposed down to this share of the chance that export takes, and up to this many times its room.
_NEAR_MISS, _SPARE_ROOM = 0.5, 2
_REVIEWED_GROWTH = 0.25  # the room for a review, if the export has less
_PAIRS_PER_BLOCK = 100_000


def propose(judge: Judge) -> Changes:
    """A mend for each doubtful label, and additions, with the near misses that a person might accept."""
    unlikely = judge.label_chances < max(DOUBTFUL, 1 - judge.policy.min_chance)
    mends, missing, cells = judge.findings.proposals(np.flatnonzero(unlikely)), _missing(judge), judge.split.grid.cells
    return missing[~np.isin(cells(missing.pairs), cells(mends.pairs))] + mends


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
