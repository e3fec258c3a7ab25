"""A few test images: their true relations, each found or missed by each stage, and each stage's best triplets."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nicest.display.canvas import fitted
from nicest.display.named_boxes import (
    NAME_SIZE,
    TAG_SIZE,
    Thing,
    boxes_and_tags,
    drawn_size,
    lay_out_graph,
    predicate_size,
    things_of,
)
from nicest.display.report import crops
from nicest.display.report.album import Album
from nicest.run.file_names import SAMPLES_FILE
from nicest.run.workspace import Workspace
from sgg import boxes as box_ops
from sgg.evaluation.graphs import SceneGraph
from sgg.evaluation.misses import Misses
from sgg.evaluation.protocols import ScoringProtocol
from sgg.evaluation.triplets import Triplets, find_hits
from sgg.files import read_json
from sgg.tasks import Task

_PHOTO_SIDE, _CLOSE_UP_WIDTH = 800, 200  # in pixels
_MOST_CLOSE_UPS = 20  # of each photo
_ENDS = ("subject", "object")
_UNMATCHED_COLOUR = "#adb5bd"
_MOST_ARROWS = 60  # more relations make a tangle, and Graphviz takes long over it


def sample_graphs(
    workspace: Workspace,
    ranks: Mapping[str, np.ndarray],
    misses: Mapping[str, Misses],
    protocol: dict[str, Any],
    album: Album,
) -> list[dict[str, Any]]:
    """The data of samples.js, from each stage's hit `ranks` and `misses`.

    `protocol` is that of the stages' metrics, so a triplet is marked as a hit exactly if they would count it.
    """
    split = workspace.data[workspace.test_split]
    saved = {stage: read_json(workspace.output / stage / SAMPLES_FILE) for stage in ranks}
    samples = []
    for row in np.flatnonzero(np.isin(split.image_ids, list(next(iter(saved.values()))))).tolist():
        truth, size = SceneGraph.annotated(split.select(np.array([row]))), split.sizes[row]
        graphs = [SceneGraph(**of_stage[str(split.image_ids[row])]) for of_stage in saved.values()]
        panels = _panels(truth, graphs, size, protocol)
        for relation, triplet in enumerate(panels[0]["triplets"], start=split.relation_offsets[row]):
            triplet["labels"] = split.labels[split.relations.pairs[relation]].tolist()
            triplet["fates"] = [
                [column[relation].tolist() for column in (own.outcomes, ranks[stage], own.said, own.seen_as)]
                for stage, own in misses.items()
            ]
        for graph, panel in zip(graphs, panels[1:], strict=True):
            panel["hits"] = sorted(_hits(truth, graph, protocol))
        picture, frame = album.picture(row, _views(panels, size), whole=True), drawn_size(tuple(size)).round(1).tolist()
        samples.append({"picture": picture, "frame": frame, "font": TAG_SIZE, "panels": panels})
    return samples


def _panels(
    truth: SceneGraph, graphs: list[SceneGraph], size: np.ndarray, protocol: dict[str, Any]
) -> list[dict[str, Any]]:
    """The truth's and each graph's. A name means one object in all of them, and so does a colour other than grey."""
    objects, relations = list(truth.objects), list(truth.relations)
    places: list[dict[int, int]] = []  # for each graph: where each object that it shows is among `objects`
    for graph in graphs:
        places.append({})
        for index in dict.fromkeys(relation[end] for relation in graph.relations for end in _ENDS):
            own, place = graph.objects[index], _true_match(truth, graph.objects[index], index, protocol)
            if place is None:
                unmatched = own | {"score": 0}  # so that two stages' views of one detection are equal
                if unmatched not in objects:
                    objects.append(unmatched)
                place = objects.index(unmatched)
            places[-1][index] = place
        relations += [{end: places[-1][relation[end]] for end in _ENDS} for relation in graph.relations]
    things = things_of(SceneGraph(objects, relations), relations)
    for place in range(len(truth.objects), len(objects)):
        things[place] = replace(things[place], colour=_UNMATCHED_COLOUR)
    panels = [_panel(truth, things, size)]
    for graph, of_graph in zip(graphs, places, strict=True):
        shown = {index: replace(things[place], box=graph.objects[index]["box"]) for index, place in of_graph.items()}
        panels.append(_panel(graph, shown, size))
    return panels


def _true_match(truth: SceneGraph, predicted: dict[str, Any], index: int, protocol: dict[str, Any]) -> int | None:
    """The true object that has this one's class and is closest to its box, if that is close enough for a hit."""
    if protocol["task"] != Task.SGDET:  # the boxes are the true ones, in their order
        return index if truth.objects[index]["label"] == predicted["label"] else None
    overlaps = box_ops.iou(np.array([true["box"] for true in truth.objects]), np.array([predicted["box"]]))
    overlaps[[true["label"] != predicted["label"] for true in truth.objects]] = -1
    return int(overlaps.argmax()) if overlaps.max() >= protocol["iou_threshold"] else None


def _panel(graph: SceneGraph, things: dict[int, Thing], size: np.ndarray) -> dict[str, Any]:
    """Boxes and name tags lie where `predict` draws them."""
    pairs = [(relation["subject"], relation["object"]) for relation in graph.relations]
    indices, ends = np.unique(np.array(pairs, int), return_inverse=True)
    shown, ends = [things[index] for index in indices.tolist()], ends.reshape(-1, 2)
    boxes = np.reshape([thing.box for thing in shown], (-1, 4))
    drawn, tag_centres, tag_sizes = boxes_and_tags(shown, tuple(size))
    tags = np.hstack([tag_centres - tag_sizes / 2, tag_centres + tag_sizes / 2])
    geometry = np.stack([boxes, drawn, tags, _close_ups(boxes, size)], axis=1).round(1).tolist()
    windows = crops.pair_windows(boxes[ends], size[None]).tolist()
    return {
        "things": [
            {"name": thing.name, "colour": thing.colour, "ink": thing.ink}
            | dict(zip(("box", "drawn", "tag", "closeUp"), places, strict=True))
            for thing, places in zip(shown, geometry, strict=True)
        ],
        "triplets": [
            {"ends": pair, "predicate": relation["predicate"], "window": window}
            for relation, pair, window in zip(graph.relations, ends.tolist(), windows, strict=True)
        ],
        "graph": _nodes_and_arrows(shown, ends, graph) if 0 < len(ends) <= _MOST_ARROWS else None,
    }


def _nodes_and_arrows(things: list[Thing], ends: np.ndarray, graph: SceneGraph) -> dict[str, Any]:
    """Laid out as `predict` does it. The nodes are the things, and then the predicates."""
    predicates = [fitted(relation["predicate"]) for relation in graph.relations]
    layout = lay_out_graph(things, ends.tolist(), list(map(predicate_size, predicates)))
    nodes = np.hstack([layout.centres - layout.node_sizes / 2, layout.centres + layout.node_sizes / 2])
    return {
        "size": layout.size.round(1).tolist(),
        "font": NAME_SIZE,
        "predicates": predicates,
        "nodes": nodes.round(1).tolist(),
        "curves": [route.curve.round(1).tolist() for route in layout.routes],
        "arrowheads": [route.arrowhead.round(1).tolist() for route in layout.routes if route.arrowhead is not None],
    }


def _close_ups(boxes: np.ndarray, size: np.ndarray) -> np.ndarray:
    """[N, 4] a window around each box."""
    return crops.close_ups(np.stack([boxes, boxes], axis=1), size[None])[0][:, 0]


def _views(panels: list[dict[str, Any]], size: np.ndarray) -> list[tuple[list[int], int]]:
    """The whole photo, and if that has to be shrunk, its smallest boxes too."""
    whole = [0, 0, *np.ceil(size).astype(int).tolist()], max(round(_PHOTO_SIDE * size[0] / size.max()), 1)
    if size.max() <= _PHOTO_SIDE:
        return [whole]
    boxes = np.unique(np.reshape([thing["box"] for panel in panels for thing in panel["things"]], (-1, 4)), axis=0)
    windows = _close_ups(boxes[np.argsort(box_ops.area(boxes))[:_MOST_CLOSE_UPS]], size).tolist()
    blurred = [window for window in windows if window[2] * _PHOTO_SIDE / size.max() < _CLOSE_UP_WIDTH]
    return [whole, *((window, _CLOSE_UP_WIDTH) for window in blurred)]


def _hits(truth: SceneGraph, graph: SceneGraph, protocol: dict[str, Any]) -> set[int]:
    """The ranks of the triplets in `graph` that hit a true one."""
    true, found = _as_triplets(truth), _as_triplets(graph)
    every_combination = np.indices((len(true), len(found))).reshape(2, -1).T
    one_to_one = ScoringProtocol(protocol["name"]).one_to_one
    hits = find_hits(true, found, every_combination, protocol["iou_threshold"], one_to_one=one_to_one)
    return set(hits[:, 1].tolist())


def _as_triplets(graph: SceneGraph) -> Triplets:
    names = np.array(graph.triplets(), dtype=object).reshape(-1, 3)
    boxes = [graph.objects[relation[end]]["box"] for relation in graph.relations for end in _ENDS]
    return Triplets(names[:, [0, 2]], names[:, 1], np.reshape(boxes, (-1, 2, 4)))
