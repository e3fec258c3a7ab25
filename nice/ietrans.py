"""IETrans (Zhang et al., 2022): moves labels from general predicates to informative ones, and labels more pairs."""

from pathlib import Path

import numpy as np
from scipy.special import softmax

from nice.changes import Changes
from nice.neg_nsd import all_candidate_pairs, candidate_pairs
from nice.triplets import SeenTriplets
from sgg.data.annotations import Annotations
from sgg.engine.inference import Inference

_PAIRS_PER_BLOCK = 50_000


def label_logits(folder: Path, model: Inference, train: Annotations) -> np.ndarray:
    """[R, predicates] the model's logits for the pair of each label."""
    values = len(train.relations) * len(train.vocabulary.predicates)
    return model.store_pairs(
        folder, train, lambda images: images.relations.pairs, lambda pairs: pairs.logits, values=values, title="IETrans"
    )


def candidate_logits(folder: Path, model: Inference, train: Annotations) -> tuple[np.ndarray, np.ndarray]:
    """The unannotated pairs [C, 2] whose boxes overlap, and their logits [C, predicates], mapped from disk."""
    pairs = all_candidate_pairs(train)
    values = len(pairs) * len(train.vocabulary.predicates)
    logits = model.store_pairs(folder, train, candidate_pairs, lambda one: one.logits, values=values, title="IETrans")
    return pairs, logits


def internal_transfer(train: Annotations, logits: np.ndarray, share: float) -> Changes:
    """Each triplet takes `share` of the labels of its more general rivals: those that look most like it.

    A rival joins the same classes, is what the model prefers on the triplet's own pairs, and has less attraction: a
    smaller share of its predicate's labels. A label that two triplets claim goes to the one with more attraction.
    """
    labels = train.relations.predicates
    scores = np.pad(softmax(logits[:, 1:], axis=1), [(0, 0), (1, 0)])
    totals = np.bincount(labels, minlength=scores.shape[1]).clip(min=1)
    new, claims = labels.copy(), np.zeros(len(labels))

    class_pairs = SeenTriplets(train).rows(train.relations.pairs)
    for rows in np.split(np.argsort(class_pairs, kind="stable"), np.cumsum(np.bincount(class_pairs))[:-1]):
        attraction = np.bincount(labels[rows], minlength=len(totals)) / totals
        for predicate in np.unique(labels[rows]):
            confusion = scores[rows[labels[rows] == predicate]].sum(axis=0)
            is_rival = (confusion > confusion[predicate]) & (attraction < attraction[predicate])
            offered = rows[is_rival[labels[rows]]]
            taken = offered[np.argsort(-scores[offered, predicate], kind="stable")[: int(share * len(offered))]]
            taken = taken[claims[taken] < attraction[predicate]]
            new[taken], claims[taken] = predicate, attraction[predicate]

    moved = np.flatnonzero(new != labels)
    reason = "the baseline confuses it with a more informative predicate"
    evidence = {"confidence": scores[moved, new[moved]], "attraction": claims[moved]}
    return Changes.of_labels(train, moved, new[moved], reason, evidence=evidence)


def external_transfer(
    train: Annotations, pairs: np.ndarray, logits: np.ndarray, share: float, head_share: float
) -> Changes:
    """Each candidate takes the likeliest predicate of those that people gave to its classes.

    The `share` of them that least look like background are kept, unless their predicate is among the commonest
    `head_share` of all predicates.
    """
    seen = SeenTriplets(train)
    rows = np.flatnonzero(seen.has_classes(pairs))
    new, background = np.zeros(len(rows), np.int64), np.zeros(len(rows))
    for start in range(0, len(rows), _PAIRS_PER_BLOCK):
        block = slice(start, start + _PAIRS_PER_BLOCK)
        possible = seen.counts(pairs[rows[block]]) > 0
        possible[:, 0] = True
        allowed = np.where(possible, logits[rows[block]], -np.inf)
        new[block], background[block] = allowed[:, 1:].argmax(axis=1) + 1, softmax(allowed, axis=1)[:, 0]

    counts = np.bincount(train.relations.predicates, minlength=logits.shape[1])[1:]
    commonest = np.argsort(-counts, kind="stable")[: round(head_share * len(counts))] + 1
    kept = np.sort(np.argsort(background, kind="stable")[: int(share * len(rows))])
    kept = kept[~np.isin(new[kept], commonest)]
    reason = "unannotated, but the boxes overlap and people relate such classes"
    return Changes.additions(pairs[rows[kept]], new[kept], reason, evidence={"confidence": 1 - background[kept]})
