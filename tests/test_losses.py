"""Each loss against worked values, and through `train_net`."""

from math import exp, log

import numpy as np
import pytest
import torch
from helpers import labelled, train, weights

from nicest import load_config
from sgg.losses import CrossEntropy
from sgg.objectives.class_balanced import class_balanced
from sgg.objectives.focal import Focal
from sgg.objectives.ldam import LDAM
from sgg.objectives.self_correction import SelfCorrection
from sgg.ops.dropout import Dropout

P = torch.tensor([[0.5, 0.3, 0.2]])
COUNTS = np.array([0, 160, 10])


def test_label_smoothing():
    expected = -0.9 * log(0.3) - 0.1 * (log(0.5) + log(0.3) + log(0.2)) / 3
    assert CrossEntropy(0.1)(P.log(), labelled([1])).item() == pytest.approx(expected)


def test_focal_with_a_soft_label():
    expected = -0.75 * 0.7**2 * log(0.3) - 0.25 * 0.8**2 * log(0.2)
    assert Focal(2)(P.log(), labelled([1], [2], [0.25])).item() == pytest.approx(expected)


def test_focal_has_a_gradient_at_a_certain_prediction():
    logits = torch.tensor([[0.0, 99, 0]], requires_grad=True)
    Focal(0.5)(logits, labelled([1])).sum().backward()
    assert logits.grad.isfinite().all()


def test_ldam():
    # 16 times the count halves the margin, and the background has none.
    expected = [-log(0.5), -log(0.3 * exp(-1) / (0.7 + 0.3 * exp(-1))), -log(0.2 * exp(-2) / (0.8 + 0.2 * exp(-2)))]
    assert LDAM(COUNTS, 2)(P.log().expand(3, 3), labelled([0, 1, 2])).tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "b"),
    [
        ({}, 1 - 30 / 170),
        ({"LOSS.BETA_GAP": 100}, 1 - 100 / 170),
        ({"LOSS.BETA_GAP": 200}, 0),
        ({"LOSS.BETA": 0.9, "LOSS.BETA_GAP": 100}, 0.9),
    ],
)
def test_class_balanced(settings, b):
    each = [(1 - b) / (1 - b**count) for count in (64, 160, 10)]  # the background counts 0.4 of 160
    expected = -(each[0] * log(0.5) + each[1] * log(0.3) + each[2] * log(0.2)) / sum(each)
    loss = class_balanced(load_config(None, settings), COUNTS).pair_loss
    losses = loss(P.log().expand(3, 3), labelled([0, 1, 2]))
    assert losses.mean().item() == pytest.approx(expected)


@pytest.mark.parametrize(("progress", "by_time"), [(0, 1 / (1 + exp(8))), (0.5, 0.5), (1, 1 / (1 + exp(-8)))])
def test_self_correction(progress, by_time):
    entropy = -(0.5 * log(0.5) + 0.3 * log(0.3) + 0.2 * log(0.2))
    trust, logits = by_time * (1 - entropy / log(3)), P.log().requires_grad_()
    loss = SelfCorrection()(logits, labelled([1], progress=progress))
    assert loss.item() == pytest.approx(-(1 - trust) * log(0.3) + trust * entropy)
    loss.backward()
    assert logits.grad[0].tolist() == pytest.approx([(1 - trust) * gap for gap in (0.5, -0.7, 0.2)])


def test_each_loss_trains_another_model(scenes, tmp_path):
    names = [
        "cross_entropy",
        "label_smoothing",
        "focal",
        "ldam",
        "class_balanced",
        "class_balanced_ldam",
        "self_correction",
    ]
    for stage in ("baseline", "nice"):
        trained = set()
        for name in names:
            train(scenes, tmp_path, {"LOSS.NAME": name, "PIPELINE.STAGES": stage}).succeeded()
            trained.add(weights(tmp_path, stage)["relation.head.classify.weight"].numpy().tobytes())
        assert len(trained) == len(names)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("shape", [(1001, 99), (3, 7, 4801)])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(rate, shape):
    torch.manual_seed(0)
    values = torch.ones(shape, requires_grad=True)
    dropped = Dropout(rate)(values)
    dropped.sum().backward()
    gone = (dropped == 0).flatten().float()
    assert gone.mean().item() == pytest.approx(rate, abs=0.01)
    assert (gone[1:] * gone[:-1]).mean().item() == pytest.approx(rate**2, abs=0.01)
    assert dropped.max().item() == pytest.approx(1 / (1 - rate), rel=1e-3)
    assert torch.equal(values.grad, dropped)
    assert torch.equal(Dropout(rate).eval()(values), values)
