"""Hooks around the steps of a training."""

import re
from pathlib import Path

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


STATEFUL = """
import collections, copy, dataclasses, os, random
import numpy as np
import torch
import nicest

@dataclasses.dataclass
class Bank:
    rows: list

@nicest.register_hook("stateful")
class Stateful(nicest.Hook):
    def __init__(self, cfg, model, weights):
        super().__init__(cfg, model)
        self.file, self.scale, self.section = open(os.devnull), lambda value: value / 10, cfg.SOLVER
        self.total, self.array, self.bank = 0.0, np.zeros(2), Bank([])
        self.recent, self.counts = collections.deque(maxlen=2), collections.defaultdict(int)
        self.generators = np.random.default_rng(0), random.Random(0), torch.Generator().manual_seed(0)
        self.pairs = [(weight, weight.detach().clone()) for weight in weights.values()]
        self.views = model.state_dict()
        self.critic = torch.nn.Linear(1, 1).requires_grad_(False).eval()
        self.optimizer = torch.optim.Adam(self.critic.parameters(), 0.1)
        self.register_buffer("graph", torch.eye(2).to_sparse())
        self.hidden = [copy.deepcopy(self.critic)]

    def before_step(self, step):
        if str(step) == os.environ.get("STOP_AT"):
            self.file.close()
            raise KeyboardInterrupt

    def losses(self, outputs, batch):
        assert self.model.relation.training and not self.critic.training
        self.last = outputs, batch
        return {"loss_stateful": self.scale(self.total) * outputs.pairs.logits.square().mean()}

    def after_step(self, step, losses):
        self.array += step
        self.counts[np.int64(step % 2)] += 1
        for values in (self.recent, self.bank.rows):
            values.append(step)
        for weight, average in self.pairs:
            average.lerp_(weight, 0.5)
        self.critic.bias.grad = torch.tensor([step**3 - 9.0])
        self.optimizer.step()
        self.optimizer.zero_grad()
        if os.environ.get("HIDES"):
            self.hidden[0].bias += 1
        numpys, pythons, torchs = self.generators
        values = [*self.array, *self.recent, *self.bank.rows, *self.counts.values(), numpys.random(), pythons.random()]
        tensors = [torch.rand(1, generator=torchs), self.critic.bias, self.pairs[-1][1], *self.views.values()]
        self.total = np.sin(self.total + sum(values) + sum(float(tensor.sum()) for tensor in tensors)) + 1
        if step == 6:
            self.file.close()
"""


def interrupted(scenes, tmp_path, monkeypatch):
    """Stops a training with that hook, and gives a function that repeats the command."""

    def run(name):
        settings = {"SOLVER.HOOKS": "stateful", "SOLVER.CHECKPOINT_PERIOD": 1, "SOLVER.VAL_PERIOD": 2}
        return train(scenes, tmp_path / name, settings, flags=["--skip-test", "--plugin", plugin])

    (plugin := tmp_path / "stateful.py").write_text(STATEFUL)
    monkeypatch.setenv("STOP_AT", "4")
    assert run("broken").code == 130
    monkeypatch.delenv("STOP_AT")
    return run


@pytest.mark.filterwarnings("ignore:Validating sparse")
def test_state_of_many_kinds_is_resumed(scenes, tmp_path, monkeypatch):
    run = interrupted(scenes, tmp_path, monkeypatch)
    assert "from step 3" in run("broken").succeeded().err
    assert "cannot be resumed" not in run("whole").succeeded().err
    assert same_weights(weights(tmp_path / "broken"), weights(tmp_path / "whole"))


@pytest.mark.filterwarnings("ignore:Validating sparse")
def test_a_training_does_not_resume_without_state_that_it_had(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("HIDES", "yes")
    run = interrupted(scenes, tmp_path, monkeypatch)
    refused = run("broken")
    assert refused.code and "Stateful.hidden has changed" in refused.err
    Path(re.search("error: (.*?): ", refused.err)[1]).unlink()
    again = run("broken").succeeded().err
    assert "from step 0" in again and again.count("cannot be resumed") == 1
