"""The mixture of experts."""

import re
from math import log

import numpy as np
import pytest
import torch
from helpers import MODELS, labelled, read, run_tiny, same_weights, train, weights

from sgg.data.batch import Regions
from sgg.losses import CrossEntropy
from sgg.models.came import ExpertsHead, imbalance, scene_weights
from sgg.models.heads import Head, Mixture, PairScores
from sgg.models.model import Outputs
from sgg.objectives import Supervised

CAME = "configs/boxes/came.yaml"


def test_each_image_weighs_the_experts_by_its_own_objects():
    regions = Regions(np.array([2, 1]), None, torch.zeros(3, 4), None)
    votes = torch.tensor([[0, 0], [2 * log(3), 0], [0, log(4)]])
    assert scene_weights(votes, regions).numpy() == pytest.approx(np.array([[0.75, 0.25], [0.2, 0.8]]))


class Says(Head):
    def __init__(self, logits):
        super().__init__()
        self.logits = torch.tensor([logits])

    def forward(self, *inputs):
        return PairScores(self.logits, self.logits)


def test_each_pair_weighs_the_experts():
    says = iter([[4.0, 0], [0, 8.0], [4 * log(3), 0]])  # two experts, then the scorer
    options = {"experts": 2, "outputs": 2, "bias": None, "expert_weighting": False, "predicate_weighting": True}
    head = ExpertsHead(None, lambda: Says(next(says)), gamma=0.25, **options).eval()
    head.pair_gate["votes"][0].load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    # r is 3/4 and 1/4, and beta is 1/2.
    assert head(None, None, None, None).logits[0].tolist() == pytest.approx([1.5, 1], abs=1e-4)


def test_each_expert_answers_for_its_own_logits():
    mixture = Mixture(torch.tensor([[[0.5, 0.5], [0.9, 0.1]]]).log(), torch.tensor([[0.75, 0.25]]))
    loss = Supervised(CrossEntropy())(Outputs(None, PairScores(None, None, mixture=mixture)), labelled([1]))["loss_rel"]
    assert loss.item() == pytest.approx(-0.75 * log(0.5) - 0.25 * log(0.1))


def test_imbalance_is_the_divergence_from_even_weights():
    weights = torch.tensor([[0.5, 0.5], [0.8, 0.2]])
    assert imbalance(weights).tolist() == pytest.approx([0, 0.5 * log(0.5 / 0.8) + 0.5 * log(0.5 / 0.2)])


def test_the_light_recipe_keeps_all_its_experts_and_opens_a_model_that_did_not(scenes, tmp_path):
    def least_beta(name, settings):
        train(scenes, tmp_path / name, {"SOLVER.MAX_ITER": 40} | settings, CAME, ["--skip-test"]).succeeded()
        return min(map(float, re.findall(r"beta_\d (\S+)", (tmp_path / name / "log.txt").read_text())[-3:]))

    assert least_beta("papers", {"CAME.GATE_WIDTH": 1024, "CAME.BALANCE": 0}) < 0.01
    assert least_beta("light", {}) > 0.2
    wide = {"MODEL.WEIGHT": tmp_path / "papers/baseline/model.safetensors"}
    run_tiny("test_net", scenes, tmp_path / "tested", wide, CAME).succeeded()
    train(scenes, tmp_path / "tuned", wide | {"SOLVER.MAX_ITER": 0}, CAME, ["--skip-test"]).succeeded()
    assert same_weights(weights(tmp_path / "tuned"), weights(tmp_path / "papers"))
    assert "GATE_WIDTH: 1024" in (tmp_path / "tuned/config.yaml").read_text()


def test_each_switch_changes_the_result(scenes, tmp_path):
    switches = [
        {},
        {"BALANCE": 0},
        {"EXPERTS": 4},
        {"EXPERT_WEIGHTING": False},
        {"PREDICATE_WEIGHTING": False},
        {"GAMMA": 2},
    ]
    trained = set()
    for switch in switches:
        train(scenes, tmp_path, {f"CAME.{key}": value for key, value in switch.items()}, CAME).succeeded()
        trained.add(weights(tmp_path)["relation.head.experts.0.classify.weight"].numpy().tobytes())
    assert len(trained) == len(switches)
    assert "beta_3" in (tmp_path / "log.txt").read_text()


@pytest.mark.parametrize("context", ["motifs", "vctree", "transformer"])
def test_it_trains_on_cleaned_labels_teaches_and_learns(scenes, tmp_path, context):
    train(scenes, tmp_path, MODELS[context] | {"PIPELINE.STAGES": "baseline,nice,nist"}, CAME).succeeded()
    assert list(read(tmp_path / "results.json")) == ["baseline", "nice", "nist"]
    assert all("relation.head.experts.2.classify.weight" in weights(tmp_path, stage) for stage in ("nice", "nist"))


def test_it_is_no_causal_head(scenes, tmp_path):
    train(scenes, tmp_path, MODELS["motifs_tde"], CAME).refused("CAME.ENABLED")
