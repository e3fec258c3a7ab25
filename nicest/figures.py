"""The papers' figures. Names from the data are drawn as plain text."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from sgg.data.annotations import Annotations, Vocabulary
from sgg.data.dataset import Dataset
from sgg.errors import UserError
from sgg.files import atomically

_MOST_PREDICATES = 9  # as many as there are distinct colours, beside grey for the others


@contextmanager
def _figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context({"text.parse_math": False}), atomically(path) as scratch:
        figure = Figure((width, height), dpi=150, layout="constrained")
        yield figure
        figure.savefig(scratch, format=path.suffix[1:])


def class_pair(split: Annotations, names: list[str] | None, among: np.ndarray | None = None) -> np.ndarray:
    """[2] the labels of a named subject and object, or else of the pair that most of the relations `among` have."""
    classes = split.vocabulary.classes
    for name in names or ():
        if name not in classes[1:]:
            raise UserError(f"{name!r} is no class of the data set")
    if names:
        return np.array([classes.index(name) for name in names])
    ends = split.labels[split.relations.pairs]
    pairs, counts = np.unique(ends[among] if among is not None and among.any() else ends, axis=0, return_counts=True)
    return pairs[counts.argmax()]


def draw_predicate_shares(path: Path, datasets: Mapping[str, Dataset], pair: np.ndarray) -> None:
    """Fig. 8: one class pair's predicates in the training and test splits of each data set."""
    splits = {f"{name}: {split}": data[split] for name, data in datasets.items() for split in ("train", "test")}
    vocabulary = next(iter(datasets.values())).vocabulary
    found = [
        split.relations.predicates[(split.labels[split.relations.pairs] == pair).all(axis=1)]
        for split in splits.values()
    ]
    labels = [f"{name} ({len(predicates)})" for name, predicates in zip(splits, found, strict=True)]
    with _figure(path, 8, 3) as figure:
        axes, left = figure.subplots(), np.zeros(len(found))
        for name, members, colour in _legend(np.concatenate(found), vocabulary):
            shares = np.array(
                [100 * np.isin(predicates, members).sum() / max(len(predicates), 1) for predicates in found]
            )
            axes.barh(labels, shares, left=left, label=name, color=colour)
            left += shares
        axes.set(title=_title(pair, vocabulary), xlabel="share of the triplets (%)", xlim=(0, 100))
        axes.invert_yaxis()
        figure.legend(loc="outside right upper")


def draw_tsne(
    path: Path, features: np.ndarray, labels: Mapping[str, np.ndarray], pair: np.ndarray, vocabulary: Vocabulary
) -> None:
    """Table IX: one t-SNE of a class pair's `features` [N, D], coloured by each set of `labels` [N] in turn."""
    if len(features) < 4:
        raise UserError(f"{_title(pair, vocabulary)} has {len(features)} samples, too few for t-SNE")
    points = TSNE(perplexity=min(30, (len(features) - 1) / 3), random_state=0).fit_transform(features)
    legend = _legend(np.concatenate(list(labels.values())), vocabulary)
    with _figure(path, 2 + 4 * len(labels), 4) as figure:
        for axes, (title, predicates) in zip(
            figure.subplots(1, len(labels), squeeze=False)[0], labels.items(), strict=True
        ):
            dots = [
                axes.scatter(*points[np.isin(predicates, members)].T, s=9, color=colour)
                for _, members, colour in legend
            ]
            axes.set(title=f"{_title(pair, vocabulary)}, {title}", xticks=[], yticks=[])
        figure.legend(dots, [name for name, _, _ in legend], loc="outside right upper")


def _legend(predicates: np.ndarray, vocabulary: Vocabulary) -> list[tuple[str, np.ndarray, str]]:
    """A name, its predicates and a colour for each of the commonest predicates, and one for all the others."""
    labels, counts = np.unique(predicates, return_counts=True)
    shown, others = np.split(labels[np.argsort(-counts, kind="stable")], [_MOST_PREDICATES])
    colours = [f"C{number}" for number in range(10) if number != 7]  # C7 is the grey
    entries = [
        (vocabulary.predicates[label], np.array([label]), colour) for label, colour in zip(shown, colours, strict=False)
    ]
    return entries + [("others", others, "C7")] * bool(len(others))


def _title(pair: np.ndarray, vocabulary: Vocabulary) -> str:
    return " - ".join(vocabulary.classes[label] for label in pair)
