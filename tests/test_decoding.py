"""Expected-recall decoding and logit adjustment."""

import numpy as np
import pytest
from helpers import nicest, read, run_tiny, train

from sgg.evaluation.decoding import Decoding
from sgg.evaluation.predictions import Predictions

COUNTS = np.array([0, 7, 1])  # smoothed shares of 0.8 and 0.2
RAW = Predictions(None, None, None, None, None, None, np.array([[0.5, 0.4, 0.1]]))


def test_expected_recall():
    # A hit gains 0.5 + 0.5 / (2 * 0.8) on the first predicate, and 0.5 + 0.5 / (2 * 0.2) on the second.
    assert Decoding(COUNTS, trade_off=0.5)(RAW).predicate_scores[0] == pytest.approx([0.5, 0.4 * 0.8125 / 1.75, 0.1])


def test_logit_adjustment():
    assert Decoding(COUNTS, logit_adjustment=1)(RAW).predicate_scores[0] == pytest.approx([0.5, 0.25, 0.25])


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
