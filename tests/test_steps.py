"""The steps and parameters behind a model, and where they are shown."""

import shutil

import pytest
from helpers import HEAD, ROOT, nicest, read, run_tiny, train, weights, with_detector

from nicest.run import fitting
from sgg.engine.trainer import Trainer
from sgg.process.interrupts import Interrupted

UNEQUAL = "different numbers of optimizer steps"
PLATEAU = {"SOLVER.SCHEDULE.TYPE": "WarmupReduceLROnPlateau", "SOLVER.SCHEDULE.PATIENCE": 1, "SOLVER.MAX_ITER": 50}
PLATEAU |= {"SOLVER.SCHEDULE.THRESHOLD": 1, "SOLVER.SCHEDULE.MAX_DECAY_STEP": 1, "SOLVER.VAL_PERIOD": 2}


def steps_in(output):
    return {stage: metrics["steps"] for stage, metrics in read(output / "results.json").items()}


@pytest.fixture
def taken(monkeypatch):
    """Lists the number of each optimizer step. The fourth of them is interrupted."""
    numbers, step = [], Trainer.step

    def counted(trainer, number, microbatches):
        numbers.append(number)
        if len(numbers) == 4:
            raise Interrupted(15)
        return step(trainer, number, microbatches)

    monkeypatch.setattr(Trainer, "step", counted)
    return numbers


def test_equal_steps_are_recorded_and_not_shown(finished, tmp_path):
    assert steps_in(finished) == {"baseline": 6, "nice": 6, "nist": 6}
    assert "steps" not in nicest("compare_runs", finished, "--output", tmp_path).succeeded().out
    tensors = [tensor for name, tensor in weights(finished).items() if "running_" not in name and tensor.ndim]
    counts = {metrics["parameters"] for metrics in read(finished / "results.json").values()}
    assert len(counts) == 1 and 0 < counts.pop() <= sum(tensor.numel() for tensor in tensors)


def test_a_warm_start_counts_also_in_a_plug_ins_stage_and_from_the_cache(scenes, tmp_path):
    settings = {"PIPELINE.STAGES": "baseline,self_training", "PIPELINE.WARM_START": 0.5, "CACHE_DIR": tmp_path / "c"}
    settings |= {"SELF_TRAINING.TEACHER": "baseline"}
    for output in (tmp_path / "first", tmp_path / "cached"):
        run = train(scenes, output, settings, flags=["--plugin", ROOT / "examples/self_training.py"]).succeeded()
        assert steps_in(output) == {"baseline": 6, "self_training": 9}
        header, _, *rows = run.out.strip().splitlines()[:4]
        assert [line.split()[-1] for line in (header, *rows)] == ["steps", "6", "9"] and UNEQUAL in run.out
    assert "training for" not in run.err
    assert (tmp_path / "first/results.json").read_bytes() == (tmp_path / "cached/results.json").read_bytes()

    compared = nicest("compare_runs", output, "--output", tmp_path).succeeded().out
    assert all(text in compared for text in ("| steps |", "| 6 |", "| 9 |", UNEQUAL))


def test_a_checkpoint_carries_its_steps_to_a_test_but_not_into_another_run(scenes, finished, tmp_path):
    start = {"MODEL.WEIGHT": finished / "nice/model.safetensors"}
    run_tiny("test_net", scenes, tmp_path / "tested", start).succeeded()
    assert read(tmp_path / "tested/metrics.json")["steps"] == 6
    train(scenes, tmp_path / "tuned", start | {"SOLVER.MAX_ITER": 4}).succeeded()
    assert steps_in(tmp_path / "tuned") == {"baseline": 4}


def test_a_resumed_run_that_the_plateau_ends_early(scenes, tmp_path, taken):
    assert train(scenes, tmp_path, PLATEAU).code == 143
    train(scenes, tmp_path, PLATEAU).succeeded()
    assert steps_in(tmp_path) == {"baseline": taken[-1]} and len(taken) > taken[-1] < 20


def test_the_model_that_is_kept_has_the_steps_up_to_its_own(scenes, tmp_path, monkeypatch):
    scores = iter([10.0, 30.0, 20.0])
    monkeypatch.setattr(fitting, "WATCHED", ("Mean",))
    monkeypatch.setattr(fitting, "validation_metrics", lambda *given: {"Mean": next(scores)})
    train(scenes, tmp_path, {"SOLVER.KEEP_BEST": "Mean", "SOLVER.VAL_PERIOD": 2}).succeeded()
    assert steps_in(tmp_path) == {"baseline": 4}


def test_freq_takes_none(scenes, tmp_path):
    train(scenes, tmp_path, {f"{HEAD}.PREDICTOR": "FrequencyPredictor"}).succeeded()
    assert steps_in(tmp_path) == {"baseline": 0} and read(tmp_path / "baseline/metrics.json")["parameters"] == 0


def test_a_detector_has_its_own_and_not_those_of_a_relation_model_on_it(scenes, tmp_path):
    alone = {"MODEL.RELATION_ON": False}
    with_detector("train_net", scenes, tmp_path / "a", alone | {"SOLVER.MAX_ITER": 2}).succeeded()
    assert steps_in(tmp_path / "a") == {"detector": 2}
    on_it = {"MODEL.PRETRAINED_DETECTOR_CKPT": tmp_path / "a/detector/model.safetensors", "SOLVER.MAX_ITER": 1}
    with_detector("train_net", scenes, tmp_path / "b", on_it).succeeded()
    assert steps_in(tmp_path / "b") == {"baseline": 1}
    taken_out = alone | {"MODEL.WEIGHT": tmp_path / "b/baseline/model.safetensors"}
    with_detector("test_net", scenes, tmp_path / "c", taken_out).succeeded()
    assert read(tmp_path / "c/metrics.json")["steps"] is None


def test_those_of_an_earlier_releases_models_are_unknown(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/formats/1/run-c77bf4c.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    command = ["train_net", "--reuse", "--plugin", "colours.py", "--config-file", "run/config.yaml"]
    assert UNEQUAL not in nicest(*command).succeeded().out
    assert steps_in(tmp_path / "run") == {"baseline": None, "nice": None, "nist": None}
    nicest(*command, "PIPELINE.STAGES", "baseline,nice", "PIPELINE.WARM_START", 0.5).succeeded()
    assert steps_in(tmp_path / "run") == {"baseline": None, "nice": None}
