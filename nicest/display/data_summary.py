"""What a data set holds, as text for the terminal."""

from collections.abc import Mapping

import numpy as np

from nicest.display.terminal import Cell, format_table
from sgg.data.annotations import Annotations
from sgg.data.dataset import Dataset
from sgg.data.mirrors import NO_MIRROR
from sgg.data.readers.split_file import SPLITS
from sgg.data.statistics import Group
from sgg.errors import some_of

_NAMES_SHOWN = 4


def size_table(data: Dataset) -> str:
    rows: list[list[Cell]] = []
    for name in SPLITS:
        split = data[name]
        absent = len(data.vocabulary.predicates) - 1 - len(np.unique(split.relations.predicates))
        most_boxes = int(split.object_counts.max(initial=0))
        rows.append([name, len(split), len(split.labels), len(split.relations), most_boxes, absent])
    return format_table(
        ["split", "images", "objects", "relations", "most boxes in an image", "absent predicates"], rows
    )


def group_table(data: Dataset, groups: np.ndarray) -> str:
    counts, rows = _counts(data), []
    order = _commonest_first(counts)
    for group in Group:
        labels = order[groups[order] == group]
        examples = ", ".join(data.vocabulary.predicates[label][:20] for label in labels[:3])
        rows.append([group.name.lower(), len(labels), *_count_cells(counts, labels), examples])
    return format_table(["group", "predicates", "% of train", *SPLITS, "commonest"], rows)


def predicate_table(data: Dataset, groups: np.ndarray) -> str:
    counts = _counts(data)
    rows = [
        [data.vocabulary.predicates[label], Group(groups[label]).name.lower(), *_count_cells(counts, label[None])]
        for label in _commonest_first(counts)
    ]
    return format_table(["predicate", "group", "% of train", *SPLITS], rows)


def cut_relations(data: Dataset) -> str:
    """What a reader that keeps only the commonest names left out."""
    if not data.cut_relations:
        return ""
    counts = [f"{cut:,} of {listed:,} in {split}" for split, (cut, listed) in data.cut_relations.items()]
    return f"Relations cut, for an object or predicate that DATASETS.COMMONEST does not keep: {', '.join(counts)}."


def irregularity_table(cases: Mapping[str, Mapping[str, np.ndarray]]) -> str:
    """From the cases of each kind, by split. Kinds that never occur have no row."""
    kinds = dict.fromkeys(kind for split in cases.values() for kind, images in split.items() if len(images))
    rows: list[list[Cell]] = [
        [kind, *(len(split[kind]) if kind in split else None for split in cases.values())] for kind in kinds
    ]
    return format_table(["irregular", *cases], rows) if rows else ""


def flips(train: Annotations, shown: int = _NAMES_SHOWN) -> list[str]:
    """What INPUT.FLIP does to the predicates."""
    if not len(train.relations):
        return []
    names, mirrors, lines = train.vocabulary.predicates, train.mirrors, []
    swaps = [f"{names[label]!r} with {names[other]!r}" for label, other in enumerate(mirrors) if other > label]
    if swaps:
        lines.append(f"A flip swaps {some_of(swaps, shown)}.")
    stopping = np.flatnonzero(mirrors[train.relations.predicates] == NO_MIRROR)
    if len(stopping):
        sided = [repr(names[label]) for label in np.unique(train.relations.predicates[stopping])]
        images = len(np.unique(train.relation_images[stopping]))
        lines.append(
            f"{images} training images are never flipped, since these seem to name a side: {some_of(sided, shown)}."
        )
    return lines or ["A flip changes no predicate, since none keeps to one side."]


def _counts(data: Dataset) -> np.ndarray:
    """[predicates, splits]"""
    size = len(data.vocabulary.predicates)
    return np.stack([np.bincount(data[name].relations.predicates, minlength=size) for name in SPLITS], axis=1)


def _commonest_first(counts: np.ndarray) -> np.ndarray:
    return 1 + np.lexsort((-counts[1:, 2], -counts[1:, 0]))


def _count_cells(counts: np.ndarray, labels: np.ndarray) -> list[Cell]:
    return [100 * counts[labels, 0].sum() / max(counts[:, 0].sum(), 1), *counts[labels].sum(axis=0).tolist()]
