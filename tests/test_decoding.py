"""Expected-recall decoding and logit adjustment."""

import numpy as np
import pytest
from helpers import make_split, nicest, random_images, read, row_of_boxes, run_tiny, train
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
