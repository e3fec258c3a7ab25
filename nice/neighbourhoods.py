"""A small copy of the features that NSC worked on, from which its corrections can be drawn later."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nice.steps import Cleaning
from sgg.data.annotations import Origin
from sgg.errors import blame
from sgg.files import read_arrays, write_arrays

_PAPERS_PAIR = ("man", "skateboard")  # Table IX's
_CLASS_PAIRS, _MOST_SAMPLES, _FEWEST_SAMPLES, _WIDTH = 3, 600, 4, 50


@dataclass(frozen=True)
class Neighbourhood:
    """Samples of one subject class and one object class."""

    classes: np.ndarray  # [2]
    features: np.ndarray  # [N, at most 50] their principal components
    before: np.ndarray  # [N] predicates
    after: np.ndarray  # [N]


def save_neighbourhoods(path: Path, cleaning: Cleaning) -> None:
    """Of the paper's class pair if the data has it, then of the class pairs that were corrected most."""
    names, ends = cleaning.cleaned.vocabulary.classes, cleaning.cleaned.labels[cleaning.before.pairs]
    kinds, kind_of, sizes = np.unique(ends @ [len(names), 1], return_inverse=True, return_counts=True)
    class_pairs = np.stack(np.divmod(kinds, len(names)), axis=1)
    is_papers = (np.array(names)[class_pairs] == _PAPERS_PAIR).all(axis=1)
    order = np.lexsort((-sizes, -np.bincount(kind_of, cleaning.after.origins == Origin.CORRECTED), ~is_papers))
    arrays: dict[str, np.ndarray] = {}
    for number, kind in enumerate(
        order[sizes[order] >= _FEWEST_SAMPLES][: _CLASS_PAIRS * bool(cleaning.features.size)]
    ):
        rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(kind_of == kind))[:_MOST_SAMPLES])
        centred = cleaning.features[rows] - cleaning.features[rows].mean(axis=0)
        directions, spreads, _ = np.linalg.svd(centred, full_matrices=False)
        labels = cleaning.before.predicates[rows], cleaning.after.predicates[rows]
        one = Neighbourhood(class_pairs[kind], (directions * spreads)[:, :_WIDTH], *labels)
        arrays |= {f"{number}/{name}": array for name, array in vars(one).items()}
    write_arrays(path, arrays)


def load_neighbourhoods(path: Path) -> list[Neighbourhood]:
    names = Neighbourhood.__dataclass_fields__
    arrays = read_arrays(path)
    with blame(path, KeyError):
        return [
            Neighbourhood(*(arrays[f"{number}/{name}"] for name in names))
            for number in range(len(arrays) // len(names))
        ]
