"""Keeping the model that was best on validation, and what TensorBoard shows of a run."""

import pytest
from helpers import EVERYTHING, read, same_weights, train, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data

from nicest.run import fitting
from sgg.engine.trainer import Trainer
from sgg.process.interrupts import Interrupted

CONSTANT_RATE = {"SOLVER.SCHEDULE.TYPE": "WarmupMultiStepLR", "SOLVER.VAL_PERIOD": 2, "SOLVER.CHECKPOINT_PERIOD": 1}


def test_the_best_model_is_kept_across_a_stop(scenes, tmp_path, monkeypatch):
    train(scenes, tmp_path / "4", CONSTANT_RATE | {"SOLVER.MAX_ITER": 4}, flags=["--skip-test"]).succeeded()
    scores, step, steps = {2: 10.0, 4: 30.0, 6: 20.0, 8: 30.0}, Trainer.step, []

    def stop_once_at_6(trainer, number, microbatches):
        steps.append(number)
        if number == 6 and steps.count(6) == 1:
            raise Interrupted(15)
        return step(trainer, number, microbatches)

    monkeypatch.setattr(Trainer, "step", stop_once_at_6)
    monkeypatch.setattr(fitting, "WATCHED", ("R@100", "Mean"))
    monkeypatch.setattr(fitting, "validation_metrics", lambda *given: {"R@100": steps[-1], "Mean": scores[steps[-1]]})
    settings = CONSTANT_RATE | {"SOLVER.MAX_ITER": 8, "SOLVER.KEEP_BEST": "Mean"}
    assert train(scenes, tmp_path / "8", settings).code == 143
    assert "keeping step 4" in train(scenes, tmp_path / "8", settings).succeeded().err
    assert same_weights(weights(tmp_path / "8"), weights(tmp_path / "4"))
    assert read(tmp_path / "8/baseline/best_step.json") == {"step": 4, "metric": "Mean", "score": 30}


def test_every_stage_can_keep_its_best(scenes, tmp_path):
    log = train(scenes, tmp_path, EVERYTHING | {"SOLVER.KEEP_BEST": "mR@100"}).succeeded().err
    assert all(f"{stage}: keeping step" in log for stage in ("baseline", "nice", "nist"))


@pytest.mark.parametrize("settings", [{"SOLVER.TO_VAL": False}, {"SOLVER.KEEP_BEST": "mAP"}])
def test_keeping_the_best_needs_its_metric_on_validation(scenes, tmp_path, settings):
    train(scenes, tmp_path, {"SOLVER.KEEP_BEST": "Mean"} | settings).refused("SOLVER.KEEP_BEST")


def test_tensorboard_has_each_stage_with_its_settings_and_scores(finished):
    for stage, metrics in read(finished / "results.json").items():
        (folder,) = finished.glob(f"tensorboard/{stage}-????????")
        events = EventAccumulator(str(folder)).Reload()
        assert events.Scalars("test/mR@100")[0].value == pytest.approx(metrics["mR@100"])
        assert events.Scalars("train/learning_rate")
        content = events.PluginTagToContent("hparams")[SESSION_START_INFO_TAG]
        settings = parse_session_start_info_plugin_data(content).hparams
        assert (settings["stage"].string_value, settings["FEATURES.MODE"].string_value) == (stage, "none")
