"""Expected-recall decoding and logit adjustment."""

import shutil

import numpy as np
import pytest
from helpers import (
    as_arguments,
    copy_of,
    editing,
    make_split,
    nicest,
    random_images,
    read,
    row_of_boxes,
    run_tiny,
    train,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_scoring import in_batches, random_guess

from sgg.evaluation.decoding import Decoding
from sgg.evaluation.details import TRADE_OFFS, Details
from sgg.evaluation.matching import HitRanks
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.protocols import ScoringProtocol, ScoringRules
from sgg.tasks import Task

COUNTS = np.array([0, 7, 1])  # smoothed shares of 0.8 and 0.2
RAW = Predictions(None, None, None, None, None, None, np.array([[0.5, 0.4, 0.1]]))


def test_expected_recall():
    # A hit gains 0.5 + 0.5 / (2 * 0.8) on the first predicate, and 0.5 + 0.5 / (2 * 0.2) on the second.
    assert Decoding(COUNTS, trade_off=0.5)(RAW).predicate_scores[0] == pytest.approx([0.5, 0.4 * 0.8125 / 1.75, 0.1])


def test_logit_adjustment():
    assert Decoding(COUNTS, logit_adjustment=1)(RAW).predicate_scores[0] == pytest.approx([0.5, 0.25, 0.25])


@settings(max_examples=20)
@given(
    seed=st.integers(0, 10**6),
    task=st.sampled_from(Task),
    protocol=st.sampled_from(ScoringProtocol),
    adjustment=st.sampled_from([0, 0.5]),
    blur=st.sampled_from([lambda p: p, lambda p: p.round(1), lambda p: p * 1e-43]),  # as is, tied, and underflowing
)
def test_the_curve_ranks_as_decoding_every_pair_does(seed, task, protocol, adjustment, blur):
    """It decodes only the pairs that can reach an image's best 100."""
    rng = np.random.default_rng(seed)
    crowded = (row_of_boxes(20), [1] * 20, [(s, o, 1 + (s + o) % 3) for s in range(20) for o in range(0, 20, 4)])
    images = [*random_images(rng, 2, 14), crowded]
    guesses = [random_guess(rng, image, task) for image in images]
    for guess in guesses:
        guess["predicate_scores"] = blur(guess["predicate_scores"]).astype(np.float32)
    counts = np.append(0, 10 ** rng.uniform(0, 3, 3))
    rules = ScoringRules(task, 0.5, protocol)
    details = Details(make_split(images), rules, Decoding(counts, 0.25, adjustment))
    for truth, raw in in_batches(images, guesses, 2):
        details.add(truth, raw)

    ((truth, raw),) = in_batches(images, guesses, 3)
    for trade_off in (*TRADE_OFFS, 0.25):
        ranks = HitRanks(truth, Decoding(counts, trade_off, adjustment)(raw), rules)
        assert details.hits(trade_off).ranks.tolist() == ranks.with_graph_constraint().tolist()


def test_one_pass_gives_the_curve_that_each_setting_gives(scenes, tmp_path):
    train(scenes, tmp_path, {"SOLVER.MAX_ITER": 40, "SOLVER.MAX_EPOCHS": 0}).succeeded()
    plain = read(tmp_path / "results.json")["baseline"]
    curve = {point["trade_off"]: point for point in plain["curve"]}
    assert len(curve) == 11 and curve[0]["Mean"] == pytest.approx(plain["Mean"]) != curve[1]["Mean"]

    run_tiny("test_net", scenes, tmp_path, {"TEST.TRADE_OFF": 1, "TEST.SAVE_PREDICTIONS": True}).succeeded()
    files = ["--dataset", scenes, "--predictions", tmp_path / "predictions.npz", "--output", tmp_path / "again.json"]
    nicest("evaluate", *files, "--task", "predcls").succeeded()
    assert read(tmp_path / "metrics.json")["protocol"]["trade_off"] == 1
    assert read(tmp_path / "metrics.json")["Mean"] == read(tmp_path / "again.json")["Mean"]
    assert read(tmp_path / "metrics.json")["Mean"] == pytest.approx(curve[1]["Mean"])


@pytest.fixture(scope="module")
def model(scenes, tmp_path_factory):
    output = tmp_path_factory.mktemp("model")
    train(scenes, output, {"SOLVER.MAX_ITER": 40, "SOLVER.MAX_EPOCHS": 0}).succeeded()
    return {"MODEL.WEIGHT": output / "baseline/model.safetensors", "TEST.SAVE_PREDICTIONS": True}


def recalls(metrics):
    return {name: value for name, value in metrics.items() if "@" in name}


def of_a_run(data, folder, settings):
    run_tiny("test_net", data, folder, settings).succeeded()
    return recalls(read(folder / "metrics.json"))


def evaluate(data, file, settings):
    files = ["--dataset", data, "--predictions", file, "--output", file.with_name("again.json")]
    return nicest("evaluate", *files, "--task", "predcls", *as_arguments(settings))


def of_a_file(data, file, settings):
    evaluate(data, file, settings).succeeded()
    return recalls(read(file.with_name("again.json")))


TRADED = {"TEST.TRADE_OFF": 0.6}
ADJUSTED = {"TEST.LOGIT_ADJUSTMENT": 0.7}


@pytest.mark.parametrize(
    "own", [TRADED, ADJUSTED, TRADED | ADJUSTED | {"TEST.RELATION.NMS": 0.3, "TEST.PROTOCOL": "vrd"}], ids=str
)
def test_saved_predictions_score_as_a_run_with_the_same_settings(scenes, model, tmp_path, own):
    expected = of_a_run(scenes, tmp_path / "run", model | own)
    saved, moved = tmp_path / "run/predictions.npz", tmp_path / "moved.npz"
    shutil.copy(saved, moved)
    np.savez(saved, **np.load(moved))  # as earlier releases wrote it, with nothing but the metrics beside it
    other = own | {"TEST.TRADE_OFF": 0.1, "TEST.LOGIT_ADJUSTMENT": 0}
    expected_of_other = of_a_run(scenes, tmp_path / "other", model | other)
    assert expected != expected_of_other
    for file in (saved, moved):
        assert of_a_file(scenes, file, own) == expected
        assert of_a_file(scenes, file, other) == expected_of_other


def test_predictions_without_a_record_are_reweighted_once(scenes, model, tmp_path):
    expected = of_a_run(scenes, tmp_path / "traded", model | TRADED)
    assert expected != of_a_run(scenes, tmp_path / "plain", model)
    for run in ("plain", "traded"):
        np.savez(tmp_path / "bare.npz", **np.load(tmp_path / run / "predictions.npz"))
        assert of_a_file(scenes, tmp_path / "bare.npz", TRADED) == expected
    evaluate(scenes, tmp_path / "bare.npz", TRADED | ADJUSTED).refused("leave out both")


def test_a_runs_reweighting_is_kept_without_its_training_split(scenes, model, tmp_path):
    expected = of_a_run(scenes, tmp_path, model | TRADED)
    assert of_a_file(scenes / "test", tmp_path / "predictions.npz", TRADED)["R@20"] == expected["R@20"]
    with editing(data := copy_of(scenes, tmp_path), "train") as document:
        del document["rel_annotations"][::2]
    evaluate(data, tmp_path / "predictions.npz", {"TEST.TRADE_OFF": 0}).refused("another training split")
