"""Hooks around the steps of a training."""

import re

import pytest
import torch
from children import start_ranks, training_command
from helpers import EVERYTHING, ROOT, made, nicest, read, same_weights, train, weights

EMA = ["--plugin", ROOT / "examples/ema.py"]
TEACHER = """
import copy, os
import torch
import nicest

@nicest.register_hook("teacher", {"TEACHER.WEIGHT": 1.0})
class Teacher(nicest.Hook):
    def __init__(self, cfg, model, stage, steps):
        super().__init__(cfg, model)
        self.teacher, self.seen = copy.deepcopy(model.relation).requires_grad_(False), []

    def before_step(self, step):
        if str(step) == os.environ.get("STOP_AT"):
            raise KeyboardInterrupt

    def losses(self, outputs, batch):
        target = self.teacher.eval()(batch.regions, batch.pairs).pairs.logits
        weight = self.cfg.TEACHER.WEIGHT * len(self.seen)
        return {"loss_teacher": weight * batch.pair_mean((outputs.pairs.logits - target).square().mean(dim=1))}

    def after_step(self, step, losses):
        self.seen.append(losses["loss_rel"])
        for own, students in zip(self.teacher.parameters(), self.model.relation.parameters()):
            own.lerp_(students, 0.5)
        nicest.log_scalar("steps_seen", torch.tensor(len(self.seen)))
"""


def test_the_average_of_the_weights_is_validated_and_kept(scenes, finished, tmp_path):
    def run(name, settings):
        train(scenes, tmp_path / name, {"SOLVER.HOOKS": "ema"} | settings, flags=EMA).succeeded()
        return weights(tmp_path / name)

    assert same_weights(run("none", {"EMA.DECAY": 0}), weights(finished))
    averaged = run("last", {"DATASETS.TO_TEST": "val"})
    assert not same_weights(averaged, weights(finished))
    validated = re.search(r"step 6  val .*Mean ([\d.]+)", (tmp_path / "last/log.txt").read_text())[1]
    assert float(validated) == pytest.approx(read(tmp_path / "last/results.json")["baseline"]["Mean"], abs=0.01)
    assert same_weights(run("often", {"SOLVER.VAL_PERIOD": 2}), averaged)  # validation gives the trained weights back
    assert same_weights(run("best", {"SOLVER.KEEP_BEST": "Mean"}), averaged)
    assert "ema_decay 0.4" in (tmp_path / "last/log.txt").read_text()
    checkpoint = ["MODEL.WEIGHT", tmp_path / "last/baseline/model.safetensors", "DATASETS.DIR", scenes]
    nicest("test_net", *checkpoint, "OUTPUT_DIR", tmp_path / "tested").succeeded()  # without the plug-in


def test_the_average_is_that_of_each_steps_weights(scenes, tmp_path):
    def after(steps, settings=None):
        constant = {"SOLVER.MAX_ITER": steps, "SOLVER.SCHEDULE.TYPE": "WarmupMultiStepLR", "SOLVER.TO_VAL": False}
        train(scenes, tmp_path, constant | (settings or {}), flags=["--skip-test", *EMA]).succeeded()
        return weights(tmp_path)["relation.head.classify.weight"]

    expected = torch.lerp(torch.lerp(after(0), after(1), 0.9), after(2), 0.85)
    assert torch.allclose(after(2, {"SOLVER.HOOKS": "ema", "EMA.DECAY": 0.15}), expected, atol=1e-7)


def test_a_hooks_state_is_resumed(scenes, finished, tmp_path, monkeypatch):
    (tmp_path / "teacher.py").write_text(TEACHER)
    flags = [*EMA, "--plugin", tmp_path / "teacher.py"]
    settings = {"SOLVER.HOOKS": "teacher,ema", "SOLVER.CHECKPOINT_PERIOD": 1}
    train(scenes, tmp_path / "whole", settings, flags=flags).succeeded()
    monkeypatch.setenv("STOP_AT", "4")
    assert train(scenes, tmp_path / "broken", settings, flags=flags).code == 130
    monkeypatch.delenv("STOP_AT")
    assert "from step 3" in train(scenes, tmp_path / "broken", settings, flags=flags).succeeded().err
    assert same_weights(weights(tmp_path / "broken"), weights(tmp_path / "whole"))
    assert re.search(
        "loss_teacher [^0].*steps_seen 6|loss_teacher 0\\.\\d.*steps_seen 6", (tmp_path / "broken/log.txt").read_text()
    )


def test_hooks_serve_every_stage_but_not_the_cleaners_models(scenes, tmp_path):
    settings = EVERYTHING | {"SOLVER.HOOKS": "ema"}
    train(scenes, tmp_path, settings, flags=["--skip-test", *EMA]).succeeded()
    again = train(scenes, tmp_path, settings | {"EMA.DECAY": 0.1}, flags=["--skip-test", *EMA])
    assert made(again) == {"baseline", "nice", "nist"}


def test_hooks_on_two_ranks(scenes, tmp_path):
    (tmp_path / "teacher.py").write_text(TEACHER)
    command = [*training_command(scenes, tmp_path, {"SOLVER.HOOKS": "teacher,ema"}), *EMA]
    for rank in start_ranks(2, [*command, "--plugin", tmp_path / "teacher.py"], tmp_path):
        rank.result().succeeded()
    assert "steps_seen 6" in (tmp_path / "log.txt").read_text()
