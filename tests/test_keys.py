"""Cached work depends on the code and the settings that it uses, and on no others."""

import json
import shutil

import pytest
from helpers import EVERYTHING, ROOT, TASKS, as_arguments, made, read, train

from nicest.config import load_config
from nicest.dependencies.artifact import Digest
from nicest.run.pipeline import training_of
from nicest.run.workspace import Workspace
from sgg.config.schema import SCHEMA

TIMM = {"FEATURES.MODE": "cached", "FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}
MODELS = {"baseline", "neg-nsd", "nice-labels", "nice", "nist"}
TESTS = {"baseline-test", "nice-test", "nist-test"}
PLUGIN = """
import nicest
from sgg.losses import CrossEntropy
from sgg.objectives import Supervised

import keyed_top

class Scaled(Supervised):
    def forward(self, outputs, batch):
        from keyed_inner import SCALE
        scale = SCALE * keyed_top.scale() * self.cfg.CAME.GAMMA
        return {name: scale * loss for name, loss in super().forward(outputs, batch).items()}

@nicest.register_objective("scaled", {"SCALED.TABLE": "", "SCALED.FOLDER": nicest.Setting("", "x", names_file=True)})
def build(cfg, counts):
    objective = Scaled(CrossEntropy(cfg["TEST"]["TRADE" + "_OFF"]))
    objective.cfg = cfg
    return objective
"""


@pytest.mark.parametrize(
    ("name", "old", "new", "again"),
    [
        ("sgg/models/heads.py", "features * self.widen", "features + self.widen", MODELS | TESTS),
        ("sgg/boxes.py", "boxes[..., :2] + 1", "boxes[..., :2] + 2", MODELS | TESTS),
        ("nice/nsc.py", "/ (2 * self.c**2)", "/ self.c", (MODELS | TESTS) - {"baseline", "baseline-test"}),
        ("nist/weighting.py", "total, 0.5)", "total, 0.4)", {"nist", "nist-test"}),
        ("sgg/evaluation/decoding.py", "1e-30", "1e-20", TESTS),
        (
            "sgg/models/heads.py",
            'class PlainHead(Head):\n    """',
            '# Why.\nclass PlainHead(Head):\n\n    """So. ',
            set(),
        ),
        ("sgg/models/motifs.py", "samples=False", "samples=True", MODELS | TESTS),
        ("nice/judge/model.py", "import torch", "import math, torch", set()),
        ("sgg/models/vctree.py", "_CUE_WIDTH = 128", "_CUE_WIDTH = 64", set()),
        ("sgg/objectives/self_correction.py", "_TRUST_STEEPNESS = 16", "_TRUST_STEEPNESS = 8", set()),
        ("sgg/detector/rpn.py", "std=0.01", "std=0.02", set()),
        ("nicest/display/figures.py", "alpha=0.3", "alpha=0.4", set()),
    ],
)
def test_an_edit_makes_what_uses_the_code(scenes, finished, tmp_path, edit, name, old, new, again):
    output = shutil.copytree(finished, tmp_path / "out")
    edit(name, old, new)
    assert made(train(scenes, output, EVERYTHING)) & (MODELS | TESTS) == again


def test_what_a_plug_in_imports_and_reads(scenes, tmp_path):
    files = {"mine": PLUGIN, "keyed_inner": "SCALE = 1", "keyed_top": "from keyed_deep import *"}
    files |= {"keyed_deep": "def scale(): return 1", "first": "import keyed_top", "unused": ""}
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    (tmp_path / "tables").mkdir()
    for name in ("a.txt", "b.txt", "tables/c.txt"):
        (tmp_path / name).write_text("1")
    base = {"LOSS.NAME": "scaled", "SOLVER.MAX_ITER": 1, "SOLVER.TO_VAL": False}
    base |= {"SCALED.TABLE": tmp_path / "a.txt", "SCALED.FOLDER": tmp_path / "tables"}

    def trains(settings=None, file=None, added=""):
        if file:
            (tmp_path / file).write_text((tmp_path / file).read_text() + added)
        flags = ["--skip-test", "--plugin", tmp_path / "first.py", "--plugin", tmp_path / "mine.py"]
        return made(train(scenes, tmp_path / "out", base | (settings or {}), flags=flags)) == {"baseline"}

    assert trains() and not trains()
    for file in ("mine.py", "keyed_top.py", "keyed_deep.py", "keyed_inner.py"):
        assert not trains(file=file, added="\n# a comment\n") and trains(file=file, added="\nEDITED = 1\n"), file
    assert not trains(file="unused.py", added="EDITED = 1") and trains(file="first.py", added="\nEDITED = 1")
    assert trains({"TEST.TRADE_OFF": 0.1}) and trains({"CAME.GAMMA": 0.5}) and not trains({"CAME.EXPERTS": 2})
    assert not trains({"SCALED.TABLE": tmp_path / "b.txt"})
    assert trains(file="a.txt", added="2") and trains(file="tables/c.txt", added="2")
    train(scenes, tmp_path, base | {"SCALED.FOLDER": "gone"}, flags=["--plugin", tmp_path / "mine.py"]).refused("gone")


TWO_LOSSES = """
import nicest
from sgg.losses import CrossEntropy
from sgg.objectives import Supervised

SETTINGS = {"MINE.UNUSED": nicest.Setting(1, "some help")}
REGISTER
def plain(cfg, counts):
    return Supervised(CrossEntropy(0.0))
# or here
def smoothed(cfg, counts):
    return Supervised(CrossEntropy(0.1))
""".replace("REGISTER", DECORATOR := '@nicest.register_objective("mine", SETTINGS)')


def test_a_plug_in_is_keyed_as_it_was_loaded(scenes, tmp_path, monkeypatch):
    file, settings = tmp_path / "mine.py", {"LOSS.NAME": "mine", "SOLVER.MAX_ITER": 1, "SOLVER.TO_VAL": False}

    def trains(text):
        file.write_text(text)
        return made(train(scenes, tmp_path / "out", settings, flags=["--skip-test", "--plugin", file])) == {"baseline"}

    edited, start = TWO_LOSSES.replace("0.0", "0.2"), Workspace.__init__
    with monkeypatch.context() as patch:
        patch.setattr(Workspace, "__init__", lambda *given: file.write_text(edited) and start(*given))
        assert trains(TWO_LOSSES)
    assert trains(edited) and not trains(TWO_LOSSES)
    assert trains(TWO_LOSSES.replace(DECORATOR, "").replace("# or here", DECORATOR))


@pytest.mark.parametrize("mode", ["online", "cached"])
def test_test_time_settings_of_the_detector_retrain_nothing(scenes, detector, tmp_path, mode):
    def keys(settings):
        settings = TASKS["sgdet"] | EVERYTHING | {"FEATURES.MODE": mode, "OUTPUT_DIR": tmp_path} | settings
        settings |= {"DATASETS.DIR": scenes, "MODEL.PRETRAINED_DETECTOR_CKPT": detector}
        training = training_of(Workspace(load_config(ROOT / "tests/drawn_detector.yaml", as_arguments(settings))))
        models = {training.stage(name).artifact.key for name in ("baseline", "nice", "nist")}
        return models, Digest(training.regions_inputs("test")).fingerprint

    trained, tested = keys({})
    for key in ("INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST", "MODEL.RPN.POST_NMS_TOP_N_TEST"):
        assert keys({key: 96})[0] == trained and keys({key: 96})[1] != tested
    assert not keys({"INPUT.MIN_SIZE_TRAIN": 96})[0] & trained


def test_a_store_follows_its_own_code_and_one_of_0_1_0_stays_in_use(scenes, tmp_path, downloads, edit):
    settings = TIMM | {"INPUT.FLIP": False, "SOLVER.TO_VAL": False, "SOLVER.MAX_ITER": 1}

    def run():
        return made(train(scenes, tmp_path, settings, flags=["--skip-test"]))

    assert run() == {"features-train", "baseline"}
    (store,) = (file.parent for file in tmp_path.glob("cache/*/store.json"))
    record = read(store / "stage.json")
    (store / "stage.json").write_text(json.dumps({key: record[key] for key in ("key", "seconds", "recipe")}))
    store = store.rename(store.with_name("0123456789abcdef"))
    assert run() == {"features-train-check"} and run() == set()

    edit("sgg/models/layers/encoders.py", "std=0.1", "std=0.2")
    assert run() == {"baseline"}
    (store / "objects").write_bytes(bytes((store / "objects").stat().st_size))  # as if other code had made it
    edit("sgg/features/box_means.py", "(steps + 0.5)", "steps")
    assert run() == {"features-train-check", "features-train", "baseline"}


def test_every_built_in_setting_is_described():
    load_config(None)
    for key, setting in SCHEMA.items():
        sample = setting.default[0] if isinstance(setting.default, list) and setting.default else setting.default
        assert setting.help, key
        if type(sample) in (int, float):
            least, most = setting.within
            assert least > -1e9 and (least <= sample <= most or (setting.or_minus_one and sample == -1)), key
