"""Working from Python and from a notebook."""

import importlib
import logging
import re
import runpy
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import pytest
import torch
from children import free_port
from helpers import EVERYTHING, HEAD, ROOT, TINY, as_arguments, read, same_weights, train, weights
from safetensors.torch import load_file

import nicest
from sgg.engine.trainer import Trainer
from sgg.registry import plugged_in, unregister

RECIPE = "configs/boxes/baseline.yaml"
LOSS = """
import nicest
class Mine(nicest.CrossEntropy):
    def against(self, logits, labels):
        return super().against(logits, labels * KEPT)
@nicest.register_objective("mine", {"MINE.UNUSED": DEFAULT})
def build(cfg, counts):
    return nicest.Supervised(Mine())
"""


@pytest.fixture(autouse=True)
def without_lasting_parts():
    yield
    unregister(plugged_in())


@pytest.fixture
def cell(monkeypatch):
    """Runs code as a notebook does: in a module that has no file."""
    monkeypatch.setitem(sys.modules, "notebook", module := ModuleType("notebook"))
    return lambda text: exec(text, vars(module)) or vars(module)


def config(scenes, output, settings=None):
    return nicest.load_config(RECIPE, TINY | {"DATASETS.DIR": scenes, "OUTPUT_DIR": output} | (settings or {}))


def test_train_and_test_do_what_the_commands_do(scenes, finished, tmp_path, capsys):
    cfg = config(scenes, tmp_path, {"PIPELINE": {"STAGES": ("baseline", "nice", "nist")}})
    results = nicest.train(cfg)
    assert results == read(tmp_path / "results.json") == read(finished / "results.json")
    assert nicest.test(cfg) == read(tmp_path / "metrics.json") and capsys.readouterr().out == ""
    assert read(tmp_path / "metrics.json")["Mean"] == results["nist"]["Mean"]

    alone = nicest.load_config(None, {"MODEL.WEIGHT": tmp_path / "nice/model.safetensors", "DATASETS.DIR": scenes})
    alone.defrost()
    alone.OUTPUT_DIR = str(tmp_path / "again")
    assert nicest.test(alone)["Mean"] == read(tmp_path / "again/metrics.json")["Mean"] == results["nice"]["Mean"]


def test_it_raises_and_leaves_logging_and_signals_alone(scenes, tmp_path, monkeypatch, caplog):
    def state():
        loggers = [logging.getLogger(name) for name in ("", "sgg", "nicest")]
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, [(list(one.handlers), one.level, one.propagate) for one in loggers]

    caplog.set_level(logging.INFO)
    before, during, step = state(), [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *given: during.append(state()) or step(*given))
    nicest.train(config(scenes, tmp_path), skip_test=True)
    assert during == [before] * 6 and state() == before and "baseline: training for" in caplog.text

    with pytest.raises(nicest.UserError, match=r"did you mean SOLVER\.MAX_ITER"):
        nicest.load_config(RECIPE, {"SOLVER.MAX_ITERS": 1})
    with pytest.raises(nicest.UserError, match="does not exist"):
        nicest.train(config(tmp_path / "absent", tmp_path))
    edited = config(scenes, tmp_path)
    edited.defrost()
    edited.SOLVER.BASE_LR = -1.0
    with pytest.raises(nicest.UserError, match="BASE_LR"):
        nicest.train(edited)


def test_a_run_neither_takes_nor_changes_the_state_of_its_caller(scenes, tmp_path, caplog):
    def run(name):
        cfg = config(scenes, tmp_path / name, {"FEATURES.DROPOUT": 0.5})
        with torch.no_grad():
            nicest.train(cfg, skip_test=True)
        return cfg

    before = torch.get_rng_state()
    cfg = run("alone")
    caplog.clear()
    nicest.test(cfg)
    assert torch.equal(torch.get_rng_state(), before) and "does not read" not in caplog.text
    with ThreadPoolExecutor() as threads:
        list(threads.map(run, "ab"))
    assert all(same_weights(weights(tmp_path / name), weights(tmp_path / "alone")) for name in "ab")


def test_slips_are_named(scenes, tmp_path):
    run = nicest.prepare(cfg := config(scenes, tmp_path))
    model = run.build_model()
    for slip, named in [
        (lambda: nicest.load_config({"SEED": 1}), "one file or None"),
        (lambda: nicest.load_config(RECIPE, ["SEED", 1]), "a dictionary"),
        (lambda: nicest.load_config(RECIPE, {"OUTPUT_DIR": [tmp_path]}), "OUTPUT_DIR: one value"),
        (lambda: nicest.train(RECIPE), "not a str"),
        (lambda: nicest.train(cfg, force=True), "the stages"),
        (lambda: nicest.score_model(cfg, model), "nicest.prepare"),
        (lambda: nicest.save_model(run, model, tmp_path / "model.pth"), "safetensors"),
    ]:
        with pytest.raises(nicest.UserError, match=named):
            slip()
    assert nicest.load_config(RECIPE, {"SOLVER.STEPS": tuple(torch.arange(1, 3).numpy())}).SOLVER.STEPS == [1, 2]
    assert repr(run.data.train.select([0])).startswith("<Annotations of 1 images, ")


def test_a_model_goes_on_training_after_its_scoring_was_interrupted(scenes, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    run = nicest.prepare(config(scenes, tmp_path))
    model = run.build_model().train()
    model.relation.head.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        nicest.score_model(run, model)
    assert all(layer.training for layer in model.relation.modules())


def test_a_cell_that_runs_again_replaces_its_part_and_is_never_cached(scenes, tmp_path, cell):
    def trained():
        nicest.train(config(scenes, tmp_path, {"LOSS.NAME": "mine"}), skip_test=True, reuse=True)
        return weights(tmp_path)

    cell("KEPT, DEFAULT = 1, 1" + LOSS)
    first = trained()
    cell("KEPT = 0")  # another cell
    assert not same_weights(first, trained())
    cell("KEPT, DEFAULT = 1, 2" + LOSS)
    assert same_weights(first, trained()) and config(scenes, tmp_path).MINE.UNUSED == 2


def test_a_patch_from_a_cell_is_neither_served_nor_kept_as_the_plain_run(scenes, finished, tmp_path, cell, monkeypatch):
    cfg = config(scenes, tmp_path)
    nicest.train(cfg, skip_test=True)
    monkeypatch.setattr(Trainer, "step", Trainer.step)
    cell("from sgg.engine.trainer import Trainer\nTrainer.step = lambda *given: ({}, False)")
    nicest.train(cfg, skip_test=True, reuse=True)
    assert not same_weights(weights(tmp_path), weights(finished))
    monkeypatch.undo()
    nicest.train(cfg, skip_test=True, reuse=True)
    assert same_weights(weights(tmp_path), weights(finished))


def test_an_imported_file_counts_as_it_was_when_it_last_ran(scenes, tmp_path, monkeypatch, caplog):
    def trains():
        caplog.clear()
        nicest.train(config(scenes, tmp_path / "out", {"LOSS.NAME": "mine"}), skip_test=True)
        return "baseline: training for" in caplog.text

    caplog.set_level(logging.INFO)
    (tmp_path / "my_loss.py").write_text("KEPT, DEFAULT = 1, 1" + LOSS)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("my_loss")
    (tmp_path / "my_loss.py").write_text("KEPT, DEFAULT = False, 1" + LOSS)
    assert trains() and not trains()
    first = weights(tmp_path / "out")
    importlib.reload(module)
    assert trains() and not same_weights(first, weights(tmp_path / "out"))
    del sys.modules["my_loss"]


def test_the_manuals_examples(tmp_path, monkeypatch, cell):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    for block in re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        cell(block)
    assert list(read(tmp_path / "output/demo/results.json")) == ["baseline", "nice", "nist"]
    assert read(tmp_path / "output/demo/stages/nist.json")["SOLVER.HOOKS"] == ["calm"]


def test_the_notebook(tmp_path, monkeypatch, cell):
    monkeypatch.chdir(tmp_path)
    code = ["".join(one["source"]) for one in read(ROOT / "examples/notebook.ipynb")["cells"] if "outputs" in one]
    for text in [*code[:-1], code[-2], code[-1]]:
        names = cell(text)
    assert all(metrics["R@20"] > 70 for metrics in names["results"].values())
    assert "relation.head.inner.mix.0.weight" in weights(tmp_path / "output/notebook_mine")


@pytest.mark.parametrize(
    "settings",
    [{"FEATURES.DROPOUT": 0.2}, {f"{HEAD}.HEAD": "dlfe", "SOLVER.OPTIMIZER": "SGD"}, {"LOSS.NAME": "gcl"}],
    ids=["dropout", "statistics", "an objective with layers"],
)
def test_the_plain_loop_gives_train_nets_result(scenes, tmp_path, settings, monkeypatch):
    train(scenes, tmp_path, settings).succeeded()
    main = runpy.run_path(str(ROOT / "tools/plain_train_net.py"))["main"]
    arguments = as_arguments(TINY | settings | {"DATASETS.DIR": scenes, "OUTPUT_DIR": tmp_path / "plain"})
    main(RECIPE, arguments)
    assert same_weights(load_file(tmp_path / "plain/model.safetensors"), weights(tmp_path))
    plain, theirs = read(tmp_path / "plain/metrics.json"), read(tmp_path / "baseline/metrics.json")
    del theirs["protocol"]["training"]
    assert plain == theirs | {"steps": None, "parameters": None}  # only the trainer counts those
    with pytest.raises(nicest.UserError, match="already holds"):
        main(RECIPE, arguments)
    with pytest.raises(nicest.UserError, match=r"PIPELINE\.STAGES"):
        main(RECIPE, arguments + as_arguments(EVERYTHING))
    with pytest.raises(nicest.UserError, match="left over"):
        main(RECIPE, [*arguments, "SEED"])
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(nicest.UserError, match="among processes"):
        main(RECIPE, arguments)


def test_a_program_trains_twice_under_torchrun(scenes, tmp_path):
    settings = TINY | {"DATASETS.DIR": str(scenes), "OUTPUT_DIR": str(tmp_path)}
    (tmp_path / "twice.py").write_text(
        "import nicest\nfor seed in (0, 1):\n"
        f"    cfg = nicest.load_config({RECIPE!r}, {settings!r} | {{'SEED': seed}})\n"
        "    print('Mean', nicest.train(cfg)['baseline']['Mean'], nicest.test(cfg)['Mean'], flush=True)"
    )
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port()}"]
    printed = subprocess.check_output([*command, tmp_path / "twice.py"], cwd=ROOT, text=True, timeout=240)
    assert printed.count(str(read(tmp_path / "results.json")["baseline"]["Mean"])) >= 4 and printed.count("Mean") == 4
