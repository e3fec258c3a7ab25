"""The batched parts of the models against plain versions that take one image at a time."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import HEAD, MODELS, image_rng, make_split, same_weights, train, weights
from hypothesis import given
from hypothesis import strategies as st

from sgg import boxes as box_ops
from sgg.data.annotations import Relations
from sgg.data.batch import Regions
from sgg.data.batching.sampling import PairSampler
from sgg.engine.inference import Inference
from sgg.models.context import Contextual
from sgg.models.heads import PairScores
from sgg.models.layers import FrequencyBias, RunningMean
from sgg.models.layers.forest import spanning_trees
from sgg.models.layers.labelling import classes_after_nms
from sgg.process.runtime import Runtime

counts = st.lists(st.integers(0, 7), min_size=1, max_size=4).filter(sum)
seeds = st.integers(0, 10**6)


def regions_of(counts, **fields):
    return Regions(np.array(counts), torch.full((len(counts), 2), 99.0), torch.zeros(sum(counts), 4), None, **fields)


def plain_tree(scores):
    """Each node's (binary parent, side), by Prim's rule."""
    joined, children, links = [int(scores.mean(axis=1).argmax())], {}, {}
    while len(joined) < len(scores):
        edges = [(parent, child) for parent in joined for child in range(len(scores)) if child not in joined]
        parent, child = max(edges, key=lambda edge: scores[edge])
        links[child] = (children[parent], 1) if parent in children else (parent, 0)
        children[parent] = child
        joined.append(child)
    return links


@given(counts=counts, seed=seeds)
def test_spanning_trees_with_many_ties(counts, seed):
    scores = np.random.default_rng(seed).integers(0, 3, (len(counts), max(counts), max(counts))).astype(np.float32)
    forest = spanning_trees(regions_of(counts), torch.from_numpy(scores))
    levels = [part.split(forest.sizes) for part in (forest.order, forest.parents, forest.sides)]
    ours = {
        int(node): (int(levels[0][depth - 1][parent]), int(side))
        for depth in range(1, len(forest.sizes))
        for node, parent, side in zip(*(part[depth] for part in levels), strict=True)
    }
    expected, first = {}, 0
    for image, count in enumerate(counts):
        links = plain_tree(scores[image, :count, :count]) if count else {}
        expected |= {first + node: (first + parent, side) for node, (parent, side) in links.items()}
        first += count
    assert ours == expected and sorted(forest.order.tolist()) == list(range(first))


@given(counts=counts, seed=seeds)
def test_overlapping_detections_take_different_classes(counts, seed):
    generator = torch.Generator().manual_seed(seed)
    corners = 12 * torch.rand(sum(counts), 4, 2, generator=generator)
    boxes, logits = torch.cat([corners, corners + 30], dim=2), torch.randn(sum(counts), 4, generator=generator)
    expected, chances = {}, logits.softmax(dim=1)
    for objects in torch.arange(sum(counts)).split(counts):
        for _, box, label in sorted(((chances[n, c], n, c) for n in objects.tolist() for c in (1, 2, 3)), reverse=True):
            rivals = [n for n in objects.tolist() if expected.get(n) == label]
            if box not in expected and all(box_ops.iou(boxes[n, label], boxes[box, label]) < 0.6 for n in rivals):
                expected[box] = label
    labels = classes_after_nms(logits, regions_of(counts, class_boxes=boxes), 0.6)
    assert labels.tolist() == [expected.get(n, 0) for n in range(sum(counts))]


def test_expected_frequency_bias():
    table, regions = FrequencyBias(2, 1), regions_of([0, 2])
    table.bias.data.copy_(torch.tensor([[[1.0], [2]], [[4], [8]]]))
    logits = torch.tensor([[0.25, 0.75], [0.5, 0.5]]).log()
    expected = [0.25 * 1.5 + 0.75 * 6, 0.25 * 2.5 + 0.75 * 5]
    assert table.expected(logits, regions, torch.tensor([[0, 1], [1, 0]]))[:, 0].tolist() == pytest.approx(expected)


def test_a_running_mean_is_right_from_its_first_step():
    mean = RunningMean(1)
    assert [mean(torch.tensor([[value], [value + 2]])).item() for value in (1.0, 5.0)] == [2, 4]
    assert mean.eval()(torch.tensor([[100.0]])).item() == 4


def test_detections_take_the_relations_of_the_objects_that_they_match():
    truth = make_split([([[0, 0, 40, 40], [100, 0, 140, 40]], [1, 2], [(0, 1, 3)])])
    soft = Relations(*map(np.array, ([0], [[0, 1]], [3], [1], [0.25], [2])))
    subjects, objects = [[n, 0, 40, 40] for n in range(3)], [[100, n, 140, 40] for n in range(2)]
    others = [[0, 0, 40, 40], [0, 25, 40, 65], [150, 150, 190, 190]]  # another class, too far off, and nothing
    detected = make_split([(subjects + objects + others, [1, 1, 1, 2, 2, 3, 1, 0], [])])
    sampled, related = PairSampler().among_detections(truth.with_relations(soft), detected, image_rng(truth))

    matching = {(s, o) for s in range(3) for o in (3, 4)}
    labelled, background = (sampled[mask] for mask in (sampled.predicates > 0, sampled.predicates == 0))
    assert set(map(tuple, related.tolist())) == matching
    assert len(set(map(tuple, labelled.pairs.tolist())) & matching) == len(labelled) == 4
    assert (labelled.predicates == 3).all() and (labelled.second_shares == 0.25).all()
    assert (
        set(map(tuple, background.pairs.tolist())) == {(s, o) for s in range(7) for o in range(7) if s != o} - matching
    )


@pytest.mark.parametrize("model", MODELS)
def test_the_frequency_bias_can_be_switched_off(scenes, tmp_path, model):
    for used in (True, False):
        train(scenes, tmp_path, MODELS[model] | {f"{HEAD}.PREDICT_USE_BIAS": used, "SOLVER.MAX_ITER": 1}).succeeded()
        assert ("relation.head.frequency.bias" in weights(tmp_path)) == used


def test_word_vectors_start_the_class_embeddings(scenes, tmp_path):
    settings = {"GLOVE_DIR": tmp_path, f"{HEAD}.EMBED_DIM": 2, "SOLVER.MAX_ITER": 0}
    train(scenes, tmp_path, settings).refused("glove.6B.2d.txt", "GLOVE_DIR", "glove.6B.zip")
    (tmp_path / "glove.6B.2d.txt").write_text("the 9 9\ndog 0.5 -1\n")
    train(scenes, tmp_path, settings).succeeded()
    context = {name.removeprefix("relation.context."): tensor for name, tensor in weights(tmp_path).items()}
    dogs = [
        context["given_class.weight"][2],
        context["decoded_class.weight"][2],
        context["decoder.label_above.weight"][3],
    ]
    assert torch.stack(dogs).tolist() == [[0.5, -1]] * 3


def test_overlaps_are_measured_in_the_detections_own_frame():
    """These boxes have an IoU of 25/45 as annotated, but of 41/81 at ten times the size."""
    truth = make_split([([[0, 0, 4, 4], [90, 90, 120, 120]], [1, 1], [(0, 1, 1)])])
    for scale, matches in ((1, 1), (10, 0)):
        detected = make_split([(scale * np.array([[0, 0, 8, 4], [90, 90, 120, 120]]), [1, 1], [])])
        detected = replace(detected, sizes=scale * detected.sizes)
        assert len(PairSampler(match_iou=0.53).among_detections(truth, detected, image_rng(truth))[1]) == matches


def test_final_classes_are_settled_in_the_detections_own_frame():
    """The same two boxes, detected on an image that was enlarged tenfold."""
    split, boxes = make_split([([], [], [])]), torch.tensor([[0.0, 0, 40, 40], [0, 0, 80, 40]])
    logits = torch.tensor([[0.0, 9, 0, 0], [0, 5, 4, 0]])
    regions = Regions(
        np.array([2]), torch.full((1, 2), 2000.0), boxes, None, class_boxes=boxes[:, None].expand(2, 4, 4)
    )
    model = Mock(contextualise=lambda regions, pairs: Contextual(None, None, None, logits))
    model.score_in_chunks.return_value = [PairScores(torch.zeros(2, 4), None)]
    source = Mock(load=lambda scenes: {}, regions=lambda scenes, loaded: regions)
    ((_, predictions),) = Inference(model, source, Runtime(torch.device("cpu")), 0.53, False).predict(split)
    assert predictions.labels.tolist() == [1, 1]
    assert predictions.boxes == pytest.approx(boxes.numpy() / 10)


def test_label_smoothing(scenes, tmp_path):
    for smoothing in (False, True):
        train(scenes, tmp_path / str(smoothing), {f"{HEAD}.LABEL_SMOOTHING_LOSS": smoothing}).succeeded()
    assert not same_weights(weights(tmp_path / "False"), weights(tmp_path / "True"))
