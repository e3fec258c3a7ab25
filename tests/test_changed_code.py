"""When only the code has changed, the cache neither discards work nor reuses it in silence."""

import json
import shutil

import pytest
from helpers import EVERYTHING, HEAD, made, read, run_tiny, same_weights, train, weights

from nicest.run import cache
from sgg.engine.trainer import Trainer

REWORDED = ("sgg/engine/trainer.py", "diverged at step", "blew up at step")
MODELS = {"baseline", "neg-nsd", "nice", "nist"}
ONE_STEP = {"SOLVER.MAX_ITER": 1, "SOLVER.TO_VAL": False}


def as_if_it_took(output, minutes, names):
    for file in output.glob("cache/*/stage.json"):
        if read(file)["name"] in names:
            file.write_text(json.dumps(read(file) | {"seconds": 60 * minutes}))


def interrupted(scenes, output, monkeypatch, at=4):
    step = Trainer.step

    def stopping(trainer, number, microbatches):
        if number == at:
            raise KeyboardInterrupt
        return step(trainer, number, microbatches)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", stopping)
        assert train(scenes, output, {"SOLVER.CHECKPOINT_PERIOD": 1}).code == 130


def test_short_work_starts_again_and_names_the_file(scenes, finished, tmp_path, edit):
    output = shutil.copytree(finished, tmp_path / "out")
    edit(*REWORDED)
    run = train(scenes, output, EVERYTHING)
    assert made(run) >= MODELS and "baseline: only the code has changed (sgg/engine/trainer.py)" in run.err
    assert "reused_despite_changes_to" not in read(output / "results.json")["nist"]["protocol"]


def test_long_work_is_redone_or_reused_only_when_told(scenes, finished, tmp_path, edit):
    output = shutil.copytree(finished, tmp_path / "out")
    as_if_it_took(output, 4, {"baseline", "nice", "nist"})  # none is long by itself
    edit(*REWORDED)
    train(scenes, output, EVERYTHING).refused("sgg/engine/trainer.py", "12 minutes", "--reuse", "--force changed")

    assert made(train(scenes, output, EVERYTHING, flags=["--reuse"])) == set()
    assert read(output / "results.json")["nist"]["protocol"]["reused_despite_changes_to"] == [REWORDED[0]]
    train(scenes, output, EVERYTHING).refused("--reuse")
    assert "baseline" in made(train(scenes, output, EVERYTHING, flags=["--force", "baseline"]))
    as_if_it_took(output, 30, {"nice"})
    assert made(train(scenes, output, EVERYTHING | {"SEED": 1, "SOLVER.MAX_ITER": 1}, flags=["--reuse"])) >= MODELS


def test_force_goes_before_the_reuse_of_a_job_script(scenes, finished, tmp_path, edit):
    output = shutil.copytree(finished, tmp_path / "out")
    as_if_it_took(output, 60, {"neg-nsd"})
    edit(*REWORDED)
    run_tiny("clean_labels", scenes, output).refused("neg-nsd", "60 minutes")
    assert made(train(scenes, output, EVERYTHING, flags=["--reuse", "--force", "changed"])) >= MODELS
    assert made(train(scenes, output, EVERYTHING, flags=["--force", "changed"])) == set()


def test_what_builds_on_reused_work_is_not_taken_for_current(scenes, tmp_path, edit):
    train(scenes, tmp_path, ONE_STEP).succeeded()
    edit("sgg/models/motifs.py", "samples=False", "samples=True")
    distilled = ONE_STEP | {"PIPELINE.STAGES": "baseline,nist", "NIST.TAIL_TEACHER": "baseline"}
    assert made(train(scenes, tmp_path, distilled, flags=["--reuse"])) == {"nist", "nist-test"}
    assert made(train(scenes, tmp_path, distilled)) >= {"baseline", "nist"}


def test_an_interrupted_run(scenes, finished, tmp_path, edit, monkeypatch):
    interrupted(scenes, tmp_path / "short", monkeypatch)
    long = shutil.copytree(tmp_path / "short", tmp_path / "long")
    as_if_it_took(long, 300, {"baseline"})
    edit(*REWORDED)
    run = train(scenes, tmp_path / "short").succeeded()
    assert "only the code has changed (sgg/engine/trainer.py)" in run.err and "from step 0" in run.err

    train(scenes, long).refused("300 minutes", "--reuse")
    assert "from step 3" in train(scenes, long, flags=["--reuse"]).succeeded().err
    assert same_weights(weights(long), weights(finished))
    assert made(train(scenes, long, flags=["--reuse"])) == set()
    edit(REWORDED[0], "", "")  # its model is of neither version
    train(scenes, long).refused("sgg/engine/trainer.py")


def test_an_attempt_that_saved_nothing_is_no_work_to_keep(scenes, tmp_path, edit, monkeypatch):
    interrupted(scenes, tmp_path, monkeypatch, at=1)
    as_if_it_took(tmp_path, 300, {"baseline"})
    without_reuse = shutil.copytree(tmp_path, tmp_path / "copy")
    edit(*REWORDED)
    assert "baseline" in made(train(scenes, without_reuse))
    assert "baseline" in made(train(scenes, tmp_path, flags=["--reuse"]))
    assert made(train(scenes, tmp_path)) == set()


def test_other_settings_after_an_interruption_are_named(scenes, tmp_path, monkeypatch):
    interrupted(scenes, tmp_path, monkeypatch)
    assert "baseline: changed since the last run here: SEED 0 -> 1" in train(scenes, tmp_path, {"SEED": 1}).err


def test_reuse_takes_what_a_run_of_the_old_code_finishes_while_it_waits(scenes, finished, tmp_path, edit, monkeypatch):
    interrupted(scenes, tmp_path, monkeypatch)
    (unfinished,), locked = tmp_path.glob("cache/*.partial"), cache.locked

    def after_the_other_run(path, subject):
        if path.stem == unfinished.stem:
            shutil.rmtree(unfinished)
            shutil.copytree(finished / "cache" / path.stem, path.with_suffix(""))
        return locked(path, subject)

    edit(*REWORDED)
    monkeypatch.setattr(cache, "locked", after_the_other_run)
    assert made(train(scenes, tmp_path, flags=["--reuse", "--skip-test"])) == set()


PATCH = """
from sgg.engine.trainer import Trainer
def patch(): Trainer.step = Trainer.step
"""
LOSS = """
import nicest
@nicest.register_objective("mine")
def build(cfg, counts):
    return nicest.Supervised(nicest.CrossEntropy())
"""


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        (LOSS, False),
        ("import torch\ntorch.nn.ReLU.inplace = False", True),
        (LOSS + PATCH, True),
        (LOSS + "import helper", True),
        (LOSS + "from nicest.run.stages.cleaning import PLAIN_PREDCLS\nPLAIN_PREDCLS |= {}", True),
        (LOSS + "import torch\n_ = torch.set_flush_denormal(False)", True),
    ],
)
def test_a_plug_in_that_may_patch_counts_for_a_built_in_model(scenes, tmp_path, text, counts):
    (tmp_path / "helper.py").write_text(PATCH + "patch()")
    (tmp_path / "mine.py").write_text(text)
    flags = ["--skip-test", "--reuse"]
    assert made(train(scenes, tmp_path, ONE_STEP, flags=[*flags, "--plugin", tmp_path / "mine.py"])) == {"baseline"}
    assert bool(made(train(scenes, tmp_path, ONE_STEP, flags=flags))) == counts


ROUTES = {
    "sys.path": "sys.path.insert(0, FAR)\nimport far_helper",
    "a computed name": "sys.path.insert(0, FAR)\nimportlib.import_module('far_' + 'helper')",
    "runpy": "runpy.run_path(FAR + '/far_helper.py')",
    "its text": "exec(open(FAR + '/far_helper.py').read())",
    "its builder": "def at_build(): open(FAR + '/far_helper.py').close()",
    "a read in a step": "def at_step(): open(FAR + '/far_helper.py').close()",
    "a step": "def at_step():\n    sys.path.insert(0, FAR)\n    importlib.import_module('far_' + 'helper')",
}
WITH_HELPER = """
import importlib, runpy, sys
import nicest
def at_build(): pass
def at_step(): pass
ROUTE
class Mine(nicest.CrossEntropy):
    def against(self, logits, labels):
        at_step()
        return super().against(logits, labels)
@nicest.register_objective("mine")
def build(cfg, counts):
    at_build()
    return nicest.Supervised(Mine())
"""


@pytest.mark.parametrize("route", ROUTES)
def test_a_helper_counts_by_any_route(scenes, tmp_path, route):
    helper = tmp_path / "far/far_helper.py"
    helper.parent.mkdir()
    (tmp_path / "mine.py").write_text(WITH_HELPER.replace("ROUTE", f"FAR = {str(helper.parent)!r}\n{ROUTES[route]}"))

    def run(text):
        helper.write_text(text)
        flags = ["--skip-test", "--plugin", tmp_path / "mine.py"]
        return train(scenes, tmp_path, ONE_STEP | {"LOSS.NAME": "mine"}, flags=flags)

    assert made(run("A = 1")) == {"baseline"} and made(run("A = 1  # the same")) == set()
    edited = run("A = 22")
    assert made(edited) == {"baseline"} and f"only the code has changed ({helper})" in edited.err


def with_plugin(scenes, output, plugin, *flags):
    return train(scenes, output, ONE_STEP | {"LOSS.NAME": "mine"}, flags=["--skip-test", "--plugin", plugin, *flags])


def test_a_file_that_a_step_reads_goes_with_its_plug_in(scenes, tmp_path):
    at_step = """
from pathlib import Path
from sgg.files import read_json
open("/proc/uptime").close() if sys.platform == "linux" else None
def at_step():
    read_json(Path(__file__).with_name("weights.json"))
    with open(Path(__file__).with_name("steps.log"), "a") as log:
        log.write("one more")
    Path(__file__).with_name("steps.log").read_text()
"""
    first, moved, copy = (tmp_path / name for name in ("first", "moved", "copy"))
    first.mkdir()
    (first / "mine.py").write_text(WITH_HELPER.replace("ROUTE", at_step))
    (first / "weights.json").write_text("1")
    assert made(with_plugin(scenes, tmp_path, first / "mine.py")) == {"baseline"}
    (first / "steps.log").unlink()
    assert made(with_plugin(scenes, tmp_path, first.rename(moved) / "mine.py")) == set()
    shutil.copytree(moved.rename(first), copy)
    (copy / "weights.json").write_text("2")
    assert made(with_plugin(scenes, tmp_path, copy / "mine.py")) == {"baseline"}


def test_reuse_takes_the_work_of_the_same_plug_in_alone(scenes, tmp_path):
    (tmp_path / "first.py").write_text(LOSS)
    assert made(with_plugin(scenes, tmp_path, tmp_path / "first.py")) == {"baseline"}
    (tmp_path / "first.py").write_text(LOSS + "print()")  # from now on it may patch
    assert made(with_plugin(scenes, tmp_path, tmp_path / "first.py", "--reuse")) == set()
    (tmp_path / "second.py").write_text(LOSS + "OTHER = 1")
    assert made(with_plugin(scenes, tmp_path, tmp_path / "second.py", "--reuse")) == {"baseline"}


def test_the_code_that_sets_the_precision_counts(scenes, tmp_path, edit):
    train(scenes, tmp_path, ONE_STEP, flags=["--skip-test"]).succeeded()
    edit(file := "sgg/process/runtime.py", "allow_tf32 = False", "allow_tf32 = True")
    assert f"only the code has changed ({file})" in train(scenes, tmp_path, ONE_STEP, flags=["--skip-test"]).err


def test_editing_a_plug_in_leaves_the_stores_and_other_models_alone(scenes, tmp_path, downloads):
    settings = ONE_STEP | {"FEATURES.MODE": "cached", "FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}
    settings |= {"INPUT.FLIP": False, "LOSS.NAME": "mine", "PIPELINE.STAGES": "nice", f"{HEAD}.PREDICT_USE_BIAS": False}

    def run(text):
        (tmp_path / "mine.py").write_text(text)
        return made(train(scenes, tmp_path, settings, flags=["--skip-test", "--plugin", tmp_path / "mine.py"]))

    assert run(LOSS) == {"features-train", "neg-nsd", "pos-nsd", "nice-labels", "nice"}
    assert run(LOSS + "EDITED = 1") == {"nice"}
    assert {"features-train", "features-train-check"} & run(LOSS + PATCH) == {"features-train-check"}
    halving = "import sgg.features.timm_backbone as t\nown = t.TimmBackbone.describe\n"
    assert "features-train" in run(LOSS + halving + "t.TimmBackbone.describe = lambda *given: own(*given) / 2")
