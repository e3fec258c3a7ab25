"""NICEST's Table IX, which is a figure: one class pair's labels before and after NSC."""

from pathlib import Path

import numpy as np

from nicest.figures import class_pair, draw_tsne
from nicest.stages.nice import NiceStages
from sgg.data.annotations import Origin

_PAPERS_PAIR = ["man", "skateboard"]
_MOST_SAMPLES = 2_000


def draw_corrections(path: Path, nice: NiceStages) -> None:
    """Of the paper's class pair if the data has its classes, and otherwise of the pair that was corrected most."""
    cleaned = nice.cleaned()
    relations, vocabulary = cleaned.relations, cleaned.vocabulary
    names = _PAPERS_PAIR if set(_PAPERS_PAIR) <= set(vocabulary.classes) else None
    pair = class_pair(cleaned, names, relations.origins == Origin.CORRECTED)
    rows = np.flatnonzero((cleaned.labels[relations.pairs] == pair).all(axis=1))
    samples = cleaned.with_relations(relations[np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_SAMPLES])])

    describer = nice.feature_model.load().on(nice.workspace, "train")
    batches = describer.read_pairs(samples, lambda images: images.relations.pairs, lambda pairs: pairs.features)
    features, after = np.concatenate([values for _, _, values in batches]), samples.relations
    before = np.where(after.second_predicates > 0, after.second_predicates, after.predicates)
    draw_tsne(path, features, {"before NSC": before, "after NSC": after.predicates}, pair, vocabulary)
