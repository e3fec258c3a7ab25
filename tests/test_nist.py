"""NIST's equations against worked values, and its teachers through `train_net`."""

from math import log

import numpy as np
import pytest
import torch
from helpers import ROOT, copy_of, editing, made, same_weights, train, weights
from hypothesis import given
from hypothesis import strategies as st

from nicest import load_config
from nicest.tables.spec import read_table
from nist.objective import distillation_loss
from nist.weighting import Weighting, blend, head_weight
from sgg.data.statistics import Group

GROUPS = torch.tensor([Group.HEAD, Group.HEAD, Group.BODY, Group.TAIL])
# At every label the head teacher's loss is a whole number of times log 2, and so is the tail teacher's.
HEAD = torch.tensor([1 / 4, 1 / 2, 1 / 8, 1 / 8]).log().expand(4, 4)
TAIL = torch.tensor([1 / 8, 1 / 8, 1 / 4, 1 / 2]).log().expand(4, 4)
LABELS = torch.arange(4)
EVERYTHING = {"PIPELINE.STAGES": "baseline,nice,nist"}


def test_weights_equations_10_to_12():
    assert head_weight(HEAD, TAIL, LABELS).tolist() == pytest.approx([2 / 5, 1 / 4, 3 / 5, 3 / 4])
    certain = torch.tensor([[0.0, -torch.inf]])
    assert head_weight(certain, certain, torch.tensor([0])).item() == 0.5


@pytest.mark.parametrize(
    ("weighting", "expected"),
    [
        ("fixed", [[3 / 16, 5 / 16, 3 / 16, 5 / 16]] * 4),
        (
            "adapt",
            [
                [0.175, 0.275, 0.2, 0.35],
                [5 / 32, 7 / 32, 7 / 32, 13 / 32],
                [0.2, 0.35, 0.175, 0.275],
                [7 / 32, 13 / 32, 5 / 32, 7 / 32],
            ],
        ),
        (
            "group",
            [
                [0.475, 0.075, 0.15, 0.3],
                [3 / 32, 11 / 32, 6 / 32, 12 / 32],
                [0, 0, 1, 0],
                [6 / 32, 12 / 32, 3 / 32, 11 / 32],
            ],
        ),
    ],
)
def test_targets_equation_13(weighting, expected):
    assert blend(HEAD, TAIL, LABELS, GROUPS, Weighting(weighting)).numpy() == pytest.approx(np.array(expected))


def test_loss_equation_14():
    student, targets = torch.tensor([[0.5, 0.5], [0.8, 0.2]]), torch.tensor([[0.25, 0.75], [1, 0]])
    expected = (0.25 * log(0.5) + 0.75 * log(1.5) - log(0.8)) / 2
    assert distillation_loss(student.log(), targets).mean().item() == pytest.approx(expected)


@given(seed=st.integers(0, 10**6), sharpness=st.sampled_from([0.1, 5, 500]), weighting=st.sampled_from(Weighting))
def test_targets_are_distributions(seed, sharpness, weighting):
    generator = torch.Generator().manual_seed(seed)
    head, tail = (sharpness * torch.randn(2, 20, 4, generator=generator)).log_softmax(dim=2)
    targets = blend(head, tail, torch.randint(4, (20,), generator=generator), GROUPS, weighting)
    assert (targets >= 0).all() and torch.allclose(targets.sum(dim=1), torch.ones(20))


@pytest.fixture(scope="module")
def taught(scenes, tmp_path_factory):
    output = tmp_path_factory.mktemp("nist")
    train(scenes, output, EVERYTHING).succeeded()
    return output


def student(scenes, taught, folder, settings):
    train(scenes, folder, {"PIPELINE.STAGES": "nist", "CACHE_DIR": taught / "cache", **settings}).succeeded()
    return weights(folder, "nist")


def test_offline_teachers_teach_the_same(scenes, tmp_path):
    # Adam would blow rounding up where a gradient is near zero.
    settings = {**EVERYTHING, "SOLVER.OPTIMIZER": "SGD", "SOLVER.BASE_LR": 0.01}
    students = []
    for offline in (False, True):
        run = train(scenes, tmp_path, {**settings, "NIST.OFFLINE": offline}).succeeded()
        assert ("teacher outputs" in run.err) == offline
        students.append(weights(tmp_path, "nist"))
    torch.testing.assert_close(*students, atol=1e-6, rtol=1e-5)


def test_a_teacher_may_be_a_checkpoint(scenes, taught, tmp_path):
    by_path = student(scenes, taught, tmp_path, {"NIST.TAIL_TEACHER": taught / "nice/model.safetensors"})
    assert same_weights(by_path, weights(taught, "nist"))


@pytest.mark.parametrize(
    "settings", [{"NIST.WEIGHTING": "fixed"}, {"NIST.WEIGHTING": "adapt"}, {"NIST.TAIL_TEACHER": "baseline"}]
)
def test_each_setting_changes_the_student(scenes, taught, tmp_path, settings):
    assert not same_weights(student(scenes, taught, tmp_path, settings), weights(taught, "nist"))


def test_the_light_recipe_balances_the_tail_teacher_alone(scenes, tmp_path):
    def stages_made(settings):
        run = train(scenes, tmp_path, settings, config="configs/boxes/nicest.yaml")
        return made(run) & {"baseline", "neg-nsd", "nice-labels", "nice", "nist"}

    stages_made({"LOSS.BETA_GAP": 2})
    teacher = weights(tmp_path, "nice")
    assert stages_made({"LOSS.BETA_GAP": 2, "NICE.LOSS": "cross_entropy"}) == {"nice", "nist"}
    assert not same_weights(weights(tmp_path, "nice"), teacher)
    assert stages_made({"LOSS.BETA_GAP": 10}) == {"nice", "nist"}
    assert not same_weights(weights(tmp_path, "nice"), teacher)


def test_the_overview_measures_the_light_recipe():
    (row,) = (row for row in read_table(ROOT / "tools/tables/overview.yaml").rows if row.name == "NICEST, balanced")
    measured = load_config("configs/boxes/baseline.yaml", row.settings | EVERYTHING)
    assert measured == load_config("configs/boxes/nicest.yaml")


def test_a_missing_teacher_is_refused(scenes, tmp_path):
    train(scenes, tmp_path, {"PIPELINE.STAGES": "['nist']"}).refused("baseline", "PIPELINE.STAGES")
    train(scenes, tmp_path, {**EVERYTHING, "NIST.TAIL_TEACHER": "nowhere.safetensors"}).refused("nowhere.safetensors")


def test_a_teacher_of_another_vocabulary_is_refused(scenes, taught, tmp_path):
    data = copy_of(scenes, tmp_path)
    for split in ("train", "val", "test"):
        with editing(data, split) as document:
            document["categories"][1]["name"] = "wolf"
    settings = {**EVERYTHING, "NIST.TAIL_TEACHER": taught / "nice/model.safetensors"}
    train(data, tmp_path / "out", settings).refused("'dog'", "'wolf'")
