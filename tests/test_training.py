"""Schedules, optimizers, precision and resuming."""

import pytest
import torch
from helpers import EVERYTHING, read, same_weights, train, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sgg.engine.schedule import CosineDecay, PlateauDecay, Schedule, StepDecay
from sgg.engine.trainer import Trainer, TrainingModule
from sgg.errors import UserError
from sgg.models.layers import RunningMean
from sgg.process.runtime import Runtime

PLATEAU = {"SOLVER.SCHEDULE.TYPE": "WarmupReduceLROnPlateau", "SOLVER.VAL_PERIOD": 2, "SOLVER.SCHEDULE.PATIENCE": 1}


def test_warm_up_with_step_and_cosine_decay():
    steps = Schedule(100, 10, 0.1, StepDecay([50, 80], 0.1))
    assert [steps.factor(step) for step in (0, 5, 10, 49, 50, 80)] == pytest.approx([0.1, 0.55, 1, 1, 0.1, 0.01])
    cosine = Schedule(90, 0, 0.1, CosineDecay(90))
    assert [cosine.factor(step) for step in (0, 30, 45, 90)] == pytest.approx([1, 0.75, 0.5, 0])


def test_plateau_decay():
    decay, factors = PlateauDecay(gamma=0.5, patience=2, threshold=0.01, cooldown=1, max_decays=2), []
    for score in (0.5, 0.6, 0.605, 0.6, 0.6, 0.6, 0.6):
        assert not decay.finished
        decay.observe(score)
        factors.append(decay.factor(0))
    assert factors == [1, 1, 1, 0.5, 0.5, 0.5, 0.25] and decay.finished


def scalars(output, tag):
    board = EventAccumulator(str(next((output / "tensorboard").iterdir()))).Reload()
    return {event.step: event.value for event in board.Scalars(tag)}


@pytest.mark.parametrize(
    ("optimizer", "rate", "dtype"), [("SGD", 0.01, "float32"), ("AdamW", 0.01, "bfloat16"), ("AdamW", 0.01, "float16")]
)
def test_it_learns(scenes, tmp_path, computed_in, optimizer, rate, dtype):
    settings = {
        "SOLVER.OPTIMIZER": optimizer,
        "SOLVER.BASE_LR": rate,
        "DTYPE": dtype,
        "SOLVER.MAX_EPOCHS": 0,
        "MODEL.ROI_RELATION_HEAD.PREDICT_USE_BIAS": False,
    }
    recalls = []
    for steps in (0, 80):
        train(scenes, tmp_path / str(steps), {**settings, "SOLVER.MAX_ITER": steps}).succeeded()
        recalls.append(read(tmp_path / str(steps) / "results.json")["baseline"]["R@20"])
    assert computed_in == {"Linear": {dtype}}
    assert recalls[1] > recalls[0] + 25


class Steep(TrainingModule):
    """Its gradient is 4, which overflows float16 until the loss scale has fallen from 2**16 to 2**13."""

    def __init__(self):
        super().__init__()
        self.layer, self.mean, self.steps_taken = torch.nn.Linear(1, 1, bias=False), RunningMean(1), 0
        torch.nn.init.ones_(self.layer.weight)

    def forward(self, rows):
        self.mean(rows)
        return {"loss": 4 * self.layer(rows).float().sum()}

    def after_step(self, losses):
        self.steps_taken += 1


def test_the_loss_scaler_skips_steps_that_overflow_float16(computed_in):
    module, schedule = Steep(), Schedule(5, 0, 1, StepDecay([], 1))
    optimizer, runtime = torch.optim.SGD(module.parameters(), 0.125), Runtime(torch.device("cpu"), torch.float16)
    trainer, states = Trainer("steep", module, None, optimizer, schedule, None, 0, 1, 0, runtime), []
    for step in range(1, 6):
        trainer.step(step, [(torch.ones(1, 1), 1.0)])
        states.append((module.layer.weight.item(), module.mean.updates.item(), module.steps_taken))
    assert states == [(1, 0, 0), (1, 0, 0), (1, 0, 0), (0.5, 1, 1), (0, 2, 2)]


def test_a_loss_that_lacks_its_mean_is_refused():
    class Unreduced(Steep):
        def forward(self, rows):
            return super().forward(rows) | {"loss_rows": self.layer(rows).flatten()}

    module, schedule = Unreduced(), Schedule(1, 0, 1, StepDecay([], 1))
    optimizer, runtime = torch.optim.SGD(module.parameters(), 0.1), Runtime(torch.device("cpu"))
    with pytest.raises(UserError, match="loss_rows is not one number"):
        Trainer("steep", module, None, optimizer, schedule, None, 0, 1, 0, runtime).step(1, [(torch.ones(2, 1), 1.0)])


def test_logs_and_tensorboard(scenes, tmp_path):
    settings = {"SOLVER.OPTIMIZER": "SGD", "SOLVER.BASE_LR": 0.001, "SOLVER.SCHEDULE.TYPE": "WarmupMultiStepLR"}
    train(scenes, tmp_path, {**settings, "SOLVER.VAL_PERIOD": 4}).succeeded()
    assert scalars(tmp_path, "train/learning_rate") == {6: pytest.approx(0.008)}  # times the batch of 8
    assert list(scalars(tmp_path, "val/R@100")) == [4, 6]
    assert "step 6  train  loss_rel" in (tmp_path / "log.txt").read_text()


def test_clipping_bounds_the_step(scenes, tmp_path):
    settings = {"SOLVER.OPTIMIZER": "SGD", "SOLVER.BASE_LR": 0.125, "SOLVER.WEIGHT_DECAY": 0, "SOLVER.WARMUP_ITERS": 0}
    for steps in (0, 1):
        train(scenes, tmp_path / str(steps), {**settings, "SOLVER.GRAD_NORM_CLIP": 0.01, "SOLVER.MAX_ITER": steps})
    before, after = weights(tmp_path / "0"), weights(tmp_path / "1")
    moves = [
        (after[name] - before[name]).flatten() for name in before if name.endswith(("weight", "bias")) or "lstm" in name
    ]
    assert torch.cat(moves).norm().item() == pytest.approx(0.01, rel=0.01)


def test_a_plateau_ends_training(scenes, tmp_path):
    settings = {**PLATEAU, "SOLVER.SCHEDULE.THRESHOLD": 1, "SOLVER.SCHEDULE.MAX_DECAY_STEP": 1, "SOLVER.MAX_ITER": 50}
    assert "training ends at step 4" in train(scenes, tmp_path, settings).succeeded().err


def test_divergence_is_an_error(scenes, tmp_path):
    run = train(scenes, tmp_path, {"SOLVER.BASE_LR": 1e30, "SOLVER.CHECKPOINT_PERIOD": 1})
    assert run.code == 1 and "diverged at step 2: loss_rel is nan" in run.err
    assert list(tmp_path.glob("cache/*.partial/.scratch/training_state.pt"))


RESUMABLE = PLATEAU | EVERYTHING | {"SOLVER.MAX_ITER": 10, "SOLVER.CHECKPOINT_PERIOD": 3}


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken")
    train(scenes, output, RESUMABLE).succeeded()
    return output


@pytest.mark.parametrize("stage", ["baseline", "neg-nsd", "nist"])
def test_a_resumed_run_equals_an_unbroken_one(scenes, unbroken, tmp_path, monkeypatch, stage):
    step = Trainer.step

    def interrupt(self, number, item):
        if (self.name, number) == (stage, 8):
            raise KeyboardInterrupt
        return step(self, number, item)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", interrupt)
        assert train(scenes, tmp_path / "broken", RESUMABLE).code == 130
    moved = (tmp_path / "broken").rename(tmp_path / "moved")
    assert f"{stage}: training for at most 10 steps, from step 6" in train(scenes, moved, RESUMABLE).succeeded().err
    assert same_weights(weights(moved, "nist"), weights(unbroken, "nist"))


def test_one_seed_gives_one_result_with_any_number_of_workers(scenes, tmp_path):
    for name, settings in {"a": {}, "b": {"DATALOADER.NUM_WORKERS": 2}, "c": {"SEED": 1}}.items():
        train(scenes, tmp_path / name, settings).succeeded()
    assert same_weights(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert not same_weights(weights(tmp_path / "a"), weights(tmp_path / "c"))
