"""The scores of a predicted graph: their calibration, and relations that only repeat another."""

import shutil
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pytest
from helpers import HEAD, load_dataset, make_split, nicest, read, row_of_boxes, train
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import expit, logit

import nicest as api
from sgg import boxes as box_ops
from sgg.engine.checkpoint import Checkpoint
from sgg.evaluation.calibration import Calibration, outcomes_of
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.repeats import are_new


def test_calibration_finds_the_chances_that_made_the_labels():
    rng, images, pairs, scores = np.random.default_rng(0), [], [], []
    for count in rng.integers(3, 11, 600):
        pairs.append(np.array(list(permutations(range(count), 2))))
        scores.append(expit(rng.normal(-1, 2, len(pairs[-1]))))
        hits = rng.random(len(pairs[-1])) < expit(0.6 * logit(scores[-1]) + 1.5 - 0.8 * np.log(count))
        images.append((row_of_boxes(count), [1] * count, [(*pair, 1) for pair in pairs[-1][hits]]))
    split, scores = make_split(images, 2), np.concatenate(scores)
    objects = (
        split.object_counts,
        np.array(list(map(len, pairs))),
        split.boxes,
        split.labels,
        np.ones(len(split.labels)),
    )
    predictions = Predictions(*objects, np.concatenate(pairs), np.column_stack([1 - scores, scores]))
    fitted = Calibration.fit(outcomes_of(split, predictions, 0.5))
    assert list(vars(fitted).values()) == pytest.approx([0.6, 1.5, -0.8], abs=0.15)
    assert Calibration.fit([])(np.array([0, 0.3, 1]), np.ones(5)) == pytest.approx([0, 0.3, 1], abs=1e-6)


def graphs_of(predictor, split):
    images = list(split.chunks(1))
    names = [[split.vocabulary.classes[label] for label in image.labels] for image in images]
    return predictor([image.path(0) for image in images], [image.boxes for image in images], names)


def test_scores_add_up_to_the_hits_on_validation(scenes, tmp_path):
    """The own scores of a model that never saw an unrelated pair are far from that."""
    settings = {"DATALOADER.SAMPLER": "without_background", f"{HEAD}.PREDICT_USE_BIAS": False}
    train(scenes, tmp_path, settings, flags=["--skip-test"]).succeeded()
    val, path = load_dataset(scenes).val, tmp_path / "baseline/model.safetensors"
    raw = replace(Checkpoint.load(path), calibration=vars(Calibration()))
    (tmp_path / "raw").write_bytes(raw.to_bytes())

    def surplus(checkpoint):
        total = 0
        for image, graph in zip(val.chunks(1), graphs_of(api.Predictor(checkpoint), val), strict=True):
            names = [val.vocabulary.predicates[label] for label in image.relations.predicates]
            true = {(*pair, name) for pair, name in zip(image.relations.pairs.tolist(), names, strict=True)}
            total += sum(r["score"] - ((r["subject"], r["object"], r["predicate"]) in true) for r in graph.relations)
        return abs(total)

    assert surplus(path) < surplus(tmp_path / "raw") / 3


@pytest.mark.parametrize(
    ("settings", "again"),
    [({"TEST.TRADE_OFF": 0.5}, False), ({"TEST.RELATION.IOU_THRESHOLD": 0.7}, True), ({"SEED": 1}, True)],
)
def test_it_is_calibrated_again_when_that_could_change_the_result(finished, scenes, tmp_path, settings, again):
    shutil.copytree(finished / "cache", tmp_path / "cache")
    run = train(scenes, tmp_path, settings, flags=["--skip-test"]).succeeded()
    assert ("baseline-calibration: finished" in run.err) == again


def test_decoding_chooses_predicates_but_shrinks_no_score(finished, scenes):
    test, path = load_dataset(scenes).test, finished / "baseline/model.safetensors"
    plain, decoded = (
        {
            (image, one["subject"], one["object"], one["predicate"]): one["score"]
            for image, graph in enumerate(graphs_of(api.Predictor(path, settings={"TEST.TRADE_OFF": t}), test))
            for one in graph.relations
        }
        for t in (0, 0.1)
    )
    both = plain.keys() & decoded.keys()
    assert 0 < len(both) < len(plain) and all(decoded[key] == pytest.approx(plain[key]) for key in both)


def test_tde_can_be_chosen_when_predicting(scenes, tmp_path):
    train(scenes, tmp_path, {f"{HEAD}.PREDICTOR": "CausalAnalysisPredictor"}, flags=["--skip-test"]).succeeded()

    def predict(*flags):
        files = ["--boxes", scenes / "test/_annotations.coco.json", "--output", tmp_path, scenes / "test/70.jpg"]
        return nicest("predict", "--checkpoint", tmp_path / "baseline/model.safetensors", "--draw", 0, *flags, *files)

    assert "not calibrated" not in predict().succeeded().err
    plain = read(tmp_path / "70.jpg.json")
    assert "not calibrated" in predict("--set", f"{HEAD}.CAUSAL.EFFECT_TYPE", "TDE").succeeded().err
    assert [r["predicate"] for r in read(tmp_path / "70.jpg.json")["relations"]] != [
        r["predicate"] for r in plain["relations"]
    ]
    predict("--set", "TEST.TRADEOFF", 1).refused("did you mean TEST.TRADE_OFF")
    predict("--set", "DETECTOR.IMAGE_SIZE", 768).refused("DETECTOR.IMAGE_SIZE changes nothing")


def test_a_row_of_overlapping_boxes_is_not_one_object():
    boxes = np.array([[4 * step, 0, 4 * step + 100, 100] for step in range(60)], float)
    pairs = np.array([(0, 59), (1, 58), (0, 1), (0, 30)])
    assert are_new(boxes, np.ones(60), pairs, np.ones(4, int)).tolist() == [True, False, False, True]


def test_an_object_that_is_boxed_twice_gives_its_relations_once():
    boxes = [[150, 40, 240, 260], [152, 42, 243, 262], [151, 40, 240, 258], [70, 150, 340, 390]]
    graph = api.Predictor()(Image.new("RGB", (400, 400)), boxes, ["man", "man", "person", "horse"], [0.6, 0.9, 0.5, 1])
    riding = [one["subject"] for one in graph.relations if one["predicate"] == "riding"]
    assert len(graph.objects) == 4 and riding == [1]
    assert not [one for one in graph.relations if {one["subject"], one["object"]} == {0, 1}]


@given(st.integers(0, 10**6))
def test_no_two_relations_that_stay_are_alike(seed):
    rng = np.random.default_rng(seed)
    places = rng.integers(3, size=6)
    boxes = 200.0 * places[:, None] + [0, 0, 100, 100] + rng.uniform(-2, 2, (6, 4))
    pairs = rng.permutation(list(permutations(range(6), 2)))
    labels, predicates = rng.integers(3, size=6), rng.integers(3, size=len(pairs))
    kept = np.flatnonzero(are_new(boxes, labels, pairs, predicates))
    for a, b in combinations(kept, 2):
        if box_ops.iou(boxes[pairs[a]], boxes[pairs[b]]).min() > 0.8:
            assert predicates[a] != predicates[b] and (labels[pairs[a]] != labels[pairs[b]]).any()
    apart = {tuple(pair) for pair in places[pairs].tolist() if pair[0] != pair[1]}
    assert apart <= set(map(tuple, places[pairs[kept]].tolist()))
