"""NICE from end to end: annotations in, cleaner annotations out, with the evidence for each change."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from nice import nsc
from nice.neg_nsd import mine
from nice.pos_nsd import NOISY, density_subsets, local_density
from sgg.data.annotations import Annotations, Origin, Relations
from sgg.data.sampling import pick_one_label
from sgg.engine.inference import Inference
from sgg.features.store import Record, Store, write_store


@dataclass(frozen=True)
class Mining:
    """Neg-NSD's settings."""

    model: Inference
    thresholds: np.ndarray  # [predicates] infinite for one that is never mined
    max_share: float | None  # of the annotated pairs
    in_turns: bool  # predicates take turns to fill that share


@dataclass(frozen=True)
class Screening:
    """Pos-NSD's settings."""

    model: Inference
    feature_width: int
    quantiles: np.ndarray  # [predicates]
    seed: int
    scratch: Path  # an empty folder for the features, which are mapped from disk


@dataclass(frozen=True)
class Correction:
    """NSC's settings."""

    k: int
    kernel: nsc.Kernel
    soft: bool


@dataclass(frozen=True)
class Cleaning:
    """The cleaned annotations, and what NICE knew of each of its S samples: one for each annotated or mined pair."""

    cleaned: Annotations
    before: Relations  # [S] as picked or mined
    after: Relations  # [S]
    confidences: np.ndarray  # [S] NaN unless mined
    densities: np.ndarray  # [S] -1 without Pos-NSD
    neighbours: np.ndarray  # [S, K] the samples that voted


def pick_labels(train: Annotations, seed: int) -> Annotations:
    """One label for each annotated pair. Every step of NICE uses this pick."""
    return train.with_relations(train.relations[np.sort(pick_one_label(train, np.random.default_rng(seed)))])


def clean(
    train: Annotations,
    picked: Annotations,
    mining: Mining | None,
    screening: Screening | None,
    correction: Correction | None,
) -> Cleaning:
    """Run the steps that are given. Noisy pairs that no `correction` mends are dropped."""
    samples, mined, confidences = picked, np.zeros(len(picked.relations), dtype=bool), np.zeros(0)
    if mining:
        limit = None if mining.max_share is None else int(mining.max_share * len(picked.relations))
        found, confidences = mine(mining.model, train, mining.thresholds, limit, in_turns=mining.in_turns)
        samples = picked.with_relations(picked.relations + found)
        mined = samples.relations.origins == Origin.MINED

    before = after = samples.relations
    confidence_of_sample = np.full(len(before), np.nan)
    confidence_of_sample[mined] = confidences
    densities, neighbours = np.full(len(before), -1), np.zeros((len(before), 0), np.int64)
    if screening:
        features = _pair_features(screening, samples)
        densities, subsets = _screen(features, before.predicates, screening)
        if correction:
            votes = nsc.vote(
                features, before.predicates, samples.labels[before.pairs], subsets, correction.k, correction.kernel
            )
            after, neighbours = _relabel(before, votes, correction.soft), votes.neighbours
        else:
            after = replace(before, origins=np.where(subsets == NOISY, np.int8(Origin.DROPPED), before.origins))
    return Cleaning(_merge(train, after), before, after, confidence_of_sample, densities, neighbours)


def _pair_features(screening: Screening, samples: Annotations) -> np.ndarray:
    """[S, width] the input of the model's last linear layer, mapped from disk."""

    def records(start: int) -> Iterator[Record]:
        batches = screening.model.read_pairs(
            samples, lambda images: images.relations.pairs, lambda pairs: pairs.features
        )
        for scenes, _, features in batches:
            for block in np.split(features, scenes.annotations.relation_offsets[1:-1]):
                yield {"features": block}

    size = 4 * len(samples.relations) * screening.feature_width
    write_store(screening.scratch, len(samples), records, expected_bytes=size, title="pair features")
    return Store(screening.scratch).arrays["features"]


def _screen(features: np.ndarray, predicates: np.ndarray, screening: Screening) -> tuple[np.ndarray, np.ndarray]:
    densities, subsets = np.zeros((2, len(predicates)), np.int64)
    for predicate in tqdm(np.unique(predicates), "Pos-NSD", unit="predicate", leave=False, disable=None):
        rows = np.flatnonzero(predicates == predicate)
        densities[rows] = local_density(features[rows], screening.quantiles[predicate])
        subsets[rows] = density_subsets(densities[rows], seed=screening.seed)
    return densities, subsets


def _relabel(samples: Relations, votes: nsc.Votes, soft: bool) -> Relations:
    changed = votes.predicates != samples.predicates
    return replace(
        samples,
        predicates=votes.predicates,
        second_predicates=np.where(changed & soft, samples.predicates, 0),
        second_shares=np.where(changed & soft, 1 - votes.shares, 0).astype(np.float32),
        origins=np.where(changed, np.int8(Origin.CORRECTED), samples.origins),
    )


def _merge(train: Annotations, after: Relations) -> Annotations:
    """A pair keeps all its annotated labels, unless its picked one was changed or dropped."""
    touched = after[after.origins != Origin.ANNOTATED]
    kept = ~np.isin(train.grid.cells(train.relations.pairs), train.grid.cells(touched.pairs))
    return train.with_relations(train.relations[kept] + touched)
