"""Where each stage's model is wrong: each predicate's misses by cause, with example relations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nice.triplets import triplet_numbers
from nicest.display.differences import gain_text, interval_text
from nicest.display.report import crops
from nicest.display.report.album import Album
from nicest.display.report.tables import StageTables
from nicest.display.terminal import cell_text
from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.evaluation.bootstrap import Difference
from sgg.evaluation.evaluator import Metrics
from sgg.evaluation.misses import Misses, Outcome

MOST_EXAMPLES, MOST_PICTURES = 2_000, 800  # in the whole page
_MOST_CONFUSIONS, _EXAMPLES_OF_EACH = 8, 3
_EXAMPLE_WIDTH, _CLOSE_UP_WIDTH = 260, 160  # in pixels
_CLEAR_SIDE = 0.2  # of its pair's extent: a smaller box is hard to make out


@dataclass(frozen=True)
class _Kind:
    """One stage's misses of one predicate that have the same cause, and the same wrong predicate if there is one."""

    outcome: int
    said: int
    count: int
    also_true: int  # how many of their pairs are labelled with the wrong predicate too
    candidates: list[int]  # rows of the relations that would make the best examples
    examples: list[int] = field(default_factory=list)  # those for which the page has room


def outcome_counts(misses: Misses) -> list[int]:
    return np.bincount(misses.outcomes, minlength=len(Outcome)).tolist()


def error_analysis(
    split: Annotations,
    first: Metrics,
    tables: StageTables,
    misses: Mapping[str, Misses],
    counts: np.ndarray,
    album: Album,
) -> dict[str, Any]:
    """The data of errors.js. Predicates come commonest first, by their `counts` of training pairs."""
    names, relations = split.vocabulary.predicates, split.relations
    clearest_first = _clearest_first(split)
    kinds = [_kinds_of_misses(split, own, clearest_first) for own in misses.values()]
    examples = _examples(split, [of_one for of_stage in kinds for of_one in of_stage], album)
    outcomes = np.zeros((len(names), len(misses), len(Outcome)), int)
    for stage, own in enumerate(misses.values()):
        np.add.at(outcomes[:, stage], (relations.predicates, own.outcomes), 1)

    def described(kind: _Kind, own: Misses) -> dict[str, Any]:
        numbers = {"outcome": kind.outcome, "count": kind.count, "alsoTrue": kind.also_true}
        return numbers | {"said": kind.said, "examples": kind.examples, "seen": own.seen_as[kind.examples].tolist()}

    predicates = []
    for label in (1 + np.argsort(-counts[1:], kind="stable")).tolist():
        scores, (recalls, gains) = first["per_predicate"][names[label]], tables.of_predicate(names[label])
        predicates.append(
            {
                "name": names[label],
                "group": scores["group"],
                "training": round(counts[label]),
                "relations": scores["relations"],
                "recalls": [(value, cell_text(value), is_best) for value, is_best in recalls],
                "gains": list(map(_gain, [None, *gains])),
                "outcomes": outcomes[label].tolist(),
                "kinds": [
                    [described(kind, own) for kind in of_stage[label]]
                    for of_stage, own in zip(kinds, misses.values(), strict=True)
                ],
            }
        )
    return {"names": names, "classes": split.vocabulary.classes, "predicates": predicates, "examples": examples}


def _gain(difference: Difference | None) -> dict[str, Any]:
    numbers = {"value": difference and difference.gain, "sign": difference and difference.sign}
    return numbers | {"text": gain_text(difference), "interval": interval_text(difference)}


def _clearest_first(split: Annotations) -> np.ndarray:
    """[R] rows of the relations. Those of two objects that are large enough to see come first, in their order."""
    pairs = split.relations.pairs
    boxes = split.clipped_boxes[pairs]
    smaller_side = np.sqrt(box_ops.area(boxes).min(axis=1))
    extent = box_ops.sides(box_ops.union(boxes[:, 0], boxes[:, 1])).max(axis=1)
    return np.argsort((smaller_side < _CLEAR_SIDE * extent) | (pairs[:, 0] == pairs[:, 1]), kind="stable")


def _kinds_of_misses(split: Annotations, misses: Misses, clearest_first: np.ndarray) -> list[list[_Kind]]:
    """For each predicate, its commonest confusions, and then its misses of the other causes."""
    relations, predicate_count = split.relations, len(split.vocabulary.predicates)
    offered, true = (triplet_numbers(split, relations.pairs, one) for one in (misses.said, relations.predicates))
    also_true = np.isin(offered, true)
    # A pair that has the wrong predicate as a second label is a poor example of an error.
    rows = clearest_first[np.argsort(also_true[clearest_first], kind="stable")]
    rows = rows[misses.outcomes[rows] != Outcome.FOUND]
    columns = relations.predicates[rows], misses.outcomes[rows], misses.said[rows]
    keys = np.ravel_multi_index(columns, (predicate_count, len(Outcome), predicate_count))
    rows = rows[np.argsort(keys, kind="stable")]
    _, starts, sizes = np.unique(np.sort(keys), return_index=True, return_counts=True)

    kinds: list[list[_Kind]] = [[] for _ in range(predicate_count)]
    for place in np.lexsort((-sizes, misses.said[rows[starts]] == 0)):
        members = rows[starts[place] :][: sizes[place]]
        first = members[0]
        said, of_predicate = int(misses.said[first]), kinds[relations.predicates[first]]
        if not said or len(of_predicate) < _MOST_CONFUSIONS:
            _, one_of_each_image = np.unique(split.relation_images[members], return_index=True)
            candidates = members[np.sort(one_of_each_image)[:_EXAMPLES_OF_EACH]].tolist()
            outcome, twice_labelled = int(misses.outcomes[first]), int(also_true[members].sum())
            of_predicate.append(_Kind(outcome, said, len(members), twice_labelled, candidates))
    return kinds


def _examples(split: Annotations, kinds: list[list[_Kind]], album: Album) -> dict[int, dict[str, Any]]:
    """By row of the relations. Each list's first kind gets an example, and then common kinds get most."""
    turns = [
        (place + number > 0, -kind.count / (1 + number), row, kind)
        for of_predicate in kinds
        for place, kind in enumerate(of_predicate)
        for number, row in enumerate(kind.candidates)
    ]
    examples: dict[int, dict[str, Any]] = {}
    for *_, row, kind in sorted(turns, key=lambda turn: turn[:2]):
        if row not in examples and len(examples) < MOST_EXAMPLES:
            examples[row] = _example(split, row, album, with_picture=len(examples) < MOST_PICTURES)
        if row in examples:
            kind.examples.append(row)
    return examples


def _example(split: Annotations, row: int, album: Album, *, with_picture: bool) -> dict[str, Any]:
    image, ends = int(split.relation_images[row]), split.relations.pairs[row]
    boxes = split.clipped_boxes[ends].astype(float)
    (window,) = crops.pair_windows(boxes[None], split.sizes[[image]]).tolist()
    (windows,), (is_small,) = crops.close_ups(boxes[None], split.sizes[[image]])
    close_ups = [close_up.tolist() if small else None for close_up, small in zip(windows, is_small, strict=True)]
    views = [(window, _EXAMPLE_WIDTH), *((close_up, _CLOSE_UP_WIDTH) for close_up in close_ups if close_up)]
    return {
        "picture": album.picture(image, views) if with_picture else album.blank(image),
        "window": window,
        "ends": [
            {"name": split.vocabulary.classes[label], "label": label, "box": box, "closeUp": close_up}
            for label, box, close_up in zip(
                split.labels[ends].tolist(), boxes.round(1).tolist(), close_ups, strict=True
            )
        ],
    }
