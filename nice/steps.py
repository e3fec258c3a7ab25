"""NICE from end to end: annotations in, cleaner annotations out, with the evidence for each change."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nice import nsc
from nice.changes import NO_VOTER, Changes
from nice.neg_nsd import mine, score_candidates
from nice.pos_nsd import NOISY, screen
from nice.triplets import SeenTriplets, positions, triplet_numbers
from sgg.data.annotations import Annotations, Origin, Relations
from sgg.data.batching.sampling import pick_one_label
from sgg.engine.inference import Inference
from sgg.ragged import rank_within

# Of one triplet. Without a limit, a single odd label such as "man cutting hair" is copied hundreds of times.
MINED_PER_LABEL = 20


@dataclass(frozen=True)
class Mining:
    """Neg-NSD's settings."""

    model: Inference
    thresholds: np.ndarray  # [predicates] infinite for one that is never mined
    max_share: float | None  # of the annotated pairs
    plausible_only: bool  # mine only triplets that people labelled, and in proportion


@dataclass(frozen=True)
class Screening:
    """Pos-NSD's settings."""

    model: Inference
    feature_width: int
    quantiles: np.ndarray  # [predicates]
    seed: int


@dataclass(frozen=True)
class Correction:
    """NSC's settings."""

    k: int
    kernel: nsc.Kernel
    soft: bool
    needs_annotated_voter: bool  # to change a person's label


@dataclass(frozen=True)
class Cleaning:
    """The cleaned annotations, and what NICE knew of each of its S samples: one for each annotated or mined pair."""

    cleaned: Annotations
    before: Relations  # [S] as picked or mined
    after: Relations  # [S]
    confidences: np.ndarray  # [S] NaN unless mined
    densities: np.ndarray  # [S] -1 without Pos-NSD
    neighbours: np.ndarray  # [S, K] the samples that voted
    features: np.ndarray  # [S, width] mapped from the scratch folder; of no width without Pos-NSD


def pick_labels(train: Annotations, seed: int) -> Annotations:
    """One label for each annotated pair. Every step of NICE uses this pick."""
    draws = np.random.default_rng(seed).random(len(train.relations))
    return train.with_relations(train.relations[np.sort(pick_one_label(train, draws))])


def clean(
    train: Annotations,
    picked: Annotations,
    mining: Mining | None,
    screening: Screening | None,
    correction: Correction | None,
    scratch: Path,
) -> Cleaning:
    """Run the steps that are given. Noisy pairs that no `correction` mends are dropped.

    The models' outputs go into the folder `scratch`, from which an interrupted cleaning goes on.
    """
    samples, confidences = picked, np.zeros(0)
    if mining:
        found, confidences = _mine(train, picked.relations, mining, scratch / "candidates")
        samples = picked.with_relations(picked.relations + found)
    before = after = samples.relations
    confidence_of_sample = np.full(len(before), np.nan)
    confidence_of_sample[_are_new(before, train)] = confidences
    densities, neighbours = np.full(len(before), -1), np.zeros((len(before), 0), np.int64)
    features = np.zeros((len(before), 0))
    if screening:
        features = _pair_features(screening, samples, scratch / "features")
        device = screening.model.runtime.device
        densities, subsets = screen(features, before.predicates, screening.quantiles, screening.seed, device)
        if correction:
            class_pairs = samples.labels[before.pairs]
            votes = nsc.vote(features, before.predicates, class_pairs, subsets, correction.k, correction.kernel, device)
            if correction.needs_annotated_voter:
                votes = backed_by_people(before, votes)
            after, neighbours = _relabel(before, votes, correction.soft), votes.neighbours
        else:
            after = replace(before, origins=np.where(subsets == NOISY, np.int8(Origin.DROPPED), before.origins))
    return Cleaning(_merge(train, before, after), before, after, confidence_of_sample, densities, neighbours, features)


def _mine(train: Annotations, picked: Relations, mining: Mining, folder: Path) -> tuple[Relations, np.ndarray]:
    pairs, predicates, confidences = score_candidates(folder, mining.model, train)
    earlier = int((picked.origins == Origin.MINED).sum())
    limit = None if mining.max_share is None else max(int(mining.max_share * (len(picked) - earlier)) - earlier, 0)
    if mining.plausible_only:
        kept = _plausible(train, pairs, predicates, confidences)
        pairs, predicates, confidences = pairs[kept], predicates[kept], confidences[kept]
    rows = mine(predicates, confidences, mining.thresholds, limit)
    first_id = int(train.relations.ids.max(initial=-1)) + 1
    return Relations.hard(pairs[rows], predicates[rows], Origin.MINED, first_id), confidences[rows]


def _are_new(samples: Relations, train: Annotations) -> np.ndarray:
    """[S] which were mined now. `train` may hold what an earlier cleaning mined."""
    return samples.ids > train.relations.ids.max(initial=-1)


def _plausible(train: Annotations, pairs: np.ndarray, predicates: np.ndarray, confidences: np.ndarray) -> np.ndarray:
    """[C] which candidates are among their triplet's most confident, of which each of its labels allows a few."""
    seen = SeenTriplets(train)
    _, triplets = np.unique(seen.rows(pairs) * len(train.vocabulary.predicates) + predicates, return_inverse=True)
    return rank_within(triplets, -confidences) < MINED_PER_LABEL * seen.times(pairs, predicates)


def _pair_features(screening: Screening, samples: Annotations, folder: Path) -> np.ndarray:
    """[S, width] the input of the model's last linear layer, mapped from disk."""
    return screening.model.store_pairs(
        folder,
        samples,
        lambda images: images.relations.pairs,
        lambda pairs: pairs.features,
        values=len(samples.relations) * screening.feature_width,
        title="pair features",
    )


def backed_by_people(samples: Relations, votes: nsc.Votes) -> nsc.Votes:
    """A person's label stays unless an annotated sample is among those that voted for the new predicate."""
    annotated = samples.origins != Origin.MINED
    for_new = (votes.neighbours != nsc.NO_NEIGHBOUR) & (
        samples.predicates[votes.neighbours] == votes.predicates[:, None]
    )
    stays = annotated & ~(for_new & annotated[votes.neighbours]).any(axis=1)
    return replace(
        votes, predicates=np.where(stays, samples.predicates, votes.predicates), shares=np.where(stays, 1, votes.shares)
    )


def _relabel(samples: Relations, votes: nsc.Votes, soft: bool) -> Relations:
    changed = votes.predicates != samples.predicates
    return replace(
        samples,
        predicates=votes.predicates,
        second_predicates=np.where(changed & soft, samples.predicates, 0),
        second_shares=np.where(changed & soft, 1 - votes.shares, 0).astype(np.float32),
        origins=np.where(changed, np.int8(Origin.CORRECTED), samples.origins),
    )


def _merge(train: Annotations, before: Relations, after: Relations) -> Annotations:
    """A pair keeps all its annotated labels, unless its picked one was changed or dropped."""
    touched = after[(after.origins != before.origins) | _are_new(before, train)]
    kept = ~np.isin(train.grid.cells(train.relations.pairs), train.grid.cells(touched.pairs))
    return train.with_relations(train.relations[kept] + touched)


def proposed_changes(cleaning: Cleaning, train: Annotations) -> Changes:
    """The net change of each sample. Unlike NICE's own labels, these leave a pair's other labels alone."""
    before, after = cleaning.before, cleaning.after
    mined, dropped = _are_new(before, train), after.origins == Origin.DROPPED
    corrected = after.origins == Origin.CORRECTED
    voters = np.column_stack([before.pairs, before.predicates])[cleaning.neighbours]
    voters[(cleaning.neighbours == nsc.NO_NEIGHBOUR) | ~corrected[:, None]] = NO_VOTER
    densities = np.where(cleaning.densities < 0, np.nan, cleaning.densities)
    numbers = triplet_numbers(train, before.pairs, before.predicates)

    def additions(samples: np.ndarray, reason: str) -> Changes:
        evidence = {"confidence": cleaning.confidences[samples], "density": densities[samples]}
        pairs, new = before.pairs[samples], after.predicates[samples]
        return Changes.additions(pairs, new, reason, voters=voters[samples], evidence=evidence)

    def of_labels(which: np.ndarray, new: np.ndarray, reason: str) -> Changes:
        # A label that is listed twice changes in both places.
        found = positions(numbers[which], triplet_numbers(train, train.relations.pairs, train.relations.predicates))
        rows = np.flatnonzero(found >= 0)
        samples = np.flatnonzero(which)[found[rows]]
        columns = {"shares": 1 - after.second_shares[samples], "evidence": {"density": densities[samples]}}
        return Changes.of_labels(train, rows, new[samples], reason, voters=voters[samples], **columns)

    confident, sparse = "unannotated, but Neg-NSD is confident", "in its predicate's least dense subset"
    return (
        additions(mined & ~corrected & ~dropped, f"{confident} and the boxes overlap")
        + additions(mined & corrected, f"{confident} of a relation, and clean neighbours chose the predicate")
        + of_labels(~mined & corrected, after.predicates, f"{sparse}, and outvoted by its clean neighbours")
        + of_labels(~mined & dropped, np.zeros_like(after.predicates), sparse)
    )
