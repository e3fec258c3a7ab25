"""--dry-run lists the work that the real run then does, and changes nothing."""

import gc
import re
import shutil
from collections import Counter
from typing import NamedTuple

import pytest
from helpers import EVERYTHING, HEAD, ROOT, TASKS, TINY, as_arguments, copy_of, nicest, read, train, write_detections

from nicest.demo.scenes import write_dataset
from nicest.run import cache
from sgg.engine.trainer import Trainer
from sgg.process.interrupts import Interrupted

DRY = ["--dry-run"]
WIDE = {"MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM": 512, f"{HEAD}.CONTEXT_POOLING_DIM": 512}
WIDE |= {"SOLVER.MAX_ITER": 2, "DATALOADER.NUM_WORKERS": 0}
SMALL_FILES = 30_000  # bytes, such as a checkpoint's header and a test pass's metrics
SIZE = r"([\d.,]+) ([kMG])B"


class Line(NamedTuple):
    name: str
    state: str
    steps: int
    size: float


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    write_dataset(folder, [24, 2, 3], 3, coarse=0.3)
    return folder


def in_bytes(number, unit):
    return float(number.replace(",", "")) * 1000 ** (1 + "kMG".index(unit)) if number else 0


def listed(run):
    pattern = rf"(\S+)  +(cached|to do|resumes|code changed)(?: +(?:up to )?([\d,]+)(?= |$))?(?: +{SIZE})?$"
    found = re.findall(pattern, run.out, re.MULTILINE)
    return [Line(name, state, int(steps.replace(",", "") or 0), in_bytes(*size)) for name, state, steps, *size in found]


def left(run):
    return [line for line in listed(run) if line.state != "cached"]


def state_of(folder):
    gc.collect()  # a finished run lists its holds in the cache until it is collected
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")] if path.exists()}


def assert_foretold(command, output):
    """`command` takes flags. Its dry run, then its real one, and then a dry run that finds nothing left."""
    before, entries = state_of(output), set(output.glob("cache/*/"))
    dry = command(DRY).succeeded()
    assert state_of(output) == before and "training for" not in dry.err

    real = command([]).succeeded()
    made = {entry: read(entry / "stage.json")["name"] for entry in set(output.glob("cache/*/")) - entries}
    assert Counter(line.name for line in left(dry)) == Counter(made.values())
    trained = [(name, int(steps)) for name, steps in re.findall(r"(\S+): training for at most (\d+)", real.err)]
    assert sorted((line.name, line.steps) for line in left(dry) if line.steps) == sorted(trained)
    assert re.search(rf"To do: {len(made)} of them, (up to )?{sum(steps for _, steps in trained)} steps", dry.out)
    for name in set(made.values()) - {"scenes", "nice-judge"}:
        files = [file for entry in made if made[entry] == name for file in entry.iterdir()]
        sizes = [line.size for line in left(dry) if line.name == name]
        actual = sum(file.stat().st_size for file in files if file.is_file())
        assert sum(sizes) == pytest.approx(actual, abs=0.06 * actual + len(sizes) * SMALL_FILES), name
    models = [path for path in output.glob("**/model.safetensors") if path not in before and "cache" not in path.parts]
    copies = in_bytes(*re.search(rf"{SIZE} of copies", dry.out).groups())
    assert copies == pytest.approx(sum(model.stat().st_size for model in models), rel=0.15)

    before, again = state_of(output), command(DRY).succeeded()
    assert listed(again) and not left(again) and state_of(output) == before
    assert "To do: 0 of them, 0 steps, 0.0 kB" in again.out
    return dry


def test_stores_teachers_a_warm_start_and_the_stores_that_only_the_cleaning_needs(small, tmp_path, downloads):
    settings = WIDE | EVERYTHING | {"FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}
    offline = settings | {"NIST.OFFLINE": True, "SOLVER.MAX_ITER": 4, "PIPELINE.WARM_START": 0.5}
    recipe, output = "configs/cached/nicest.yaml", tmp_path / "offline"
    dry = assert_foretold(lambda flags: train(small, output, offline, recipe, flags), output)
    assert {"features-train-flipped", "tail-teacher-flipped", "nist-calibration"} < {line.name for line in left(dry)}

    found = {"DATASETS.DETECTIONS": write_detections(small, tmp_path / "found.json"), "PIPELINE.STAGES": "nice"}
    sgdet, output = settings | TASKS["sgdet"] | found, tmp_path / "sgdet"
    dry = assert_foretold(lambda flags: train(small, output, sgdet, recipe, flags), output)
    assert [line.name for line in left(dry)].count("features-train") == 2


def test_a_plugins_stage_after_cached_work(small, tmp_path):
    plugin = ["--plugin", ROOT / "examples/self_training.py"]
    train(small, tmp_path, WIDE, flags=plugin).succeeded()
    settings = WIDE | {"PIPELINE.STAGES": "baseline,self_training", "SELF_TRAINING.TEACHER": "baseline"}
    dry = assert_foretold(lambda flags: train(small, tmp_path, settings, flags=[*plugin, *flags]), tmp_path)
    assert [line[:3] for line in listed(dry) if "-" not in line.name] == [
        ("baseline", "cached", 0),
        ("self_training", "to do", 2),
    ]


def test_a_table_counts_shared_work_once_with_its_teachers_grids_and_ood_rows(small, tmp_path):
    (tmp_path / "t.yaml").write_text("""
        title: T
        rows:
          - {name: a, model: motifs}
          - {name: b, model: motifs, stage: nist, tail_teacher: motifs_tde}
          - {name: c, model: motifs, stage: nist, tail_teacher: vctree}
          - {name: d, model: motifs, ood: true}
          - {name: e, model: motifs, grid: {SOLVER.BASE_LR: [0, 0.02]}}
    """)
    output = tmp_path / "out"
    table = ["run_table", "--table", tmp_path / "t.yaml", "--data", small, "--output", output]
    dry = assert_foretold(lambda flags: nicest(*table, *flags, *as_arguments(TINY | WIDE)), output)
    assert "2. b, predcls: nist " in dry.out and sum(line.name == "baseline" for line in left(dry)) == 6


def test_the_demo_is_listed_before_its_scenes_are_drawn(tmp_path):
    demo = ["train_net", "--config-file", "configs/demo.yaml", "DEMO.IMAGES", "20,4,4", "OUTPUT_DIR", tmp_path / "out"]
    assert [line.name for line in left(nicest(*demo, *DRY).succeeded())][:2] == ["scenes", "baseline"]
    assert not (tmp_path / "out").exists()


def test_stopped_forced_damaged_and_outdated_work(small, tmp_path, monkeypatch, edit):
    def states(*flags):
        return {line.name: line[1:3] for line in left(train(small, tmp_path, flags=[*DRY, *flags]).succeeded())}

    step = Trainer.step

    def stop_at_5(trainer, number, microbatches):
        if number == 5:
            raise Interrupted(15)
        return step(trainer, number, microbatches)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", stop_at_5)
        assert train(small, tmp_path, {"SOLVER.CHECKPOINT_PERIOD": 2}).code == 143
    assert states()["baseline"] == ("resumes", 2)
    assert "6 steps, from step 4" in train(small, tmp_path).succeeded().err
    assert not states() and states("--force", "baseline")["baseline"] == ("to do", 6)
    next(tmp_path.glob("cache/*/hits.npz")).write_bytes(b"damaged")
    assert list(states()) == ["baseline-test"]

    edit("sgg/models/motifs.py", "import torch", "import torch, os")
    assert states()["baseline"] == ("code changed", 6) and "baseline" not in states("--reuse")
    monkeypatch.setattr(cache, "_MOST_SECONDS_REDONE", -1)
    refused = train(small, tmp_path, flags=DRY)
    refused.refused("only the code has changed", "--reuse")
    assert left(refused)


def test_it_refuses_what_the_run_would(small, tmp_path):
    data, output = copy_of(small, tmp_path), tmp_path / "out"
    (tmp_path / "file").write_text("no checkpoint")
    online = {"FEATURES.MODE": "online", "MODEL.PRETRAINED_DETECTOR_CKPT": tmp_path / "file"}
    train(data, output, online, flags=DRY).refused(tmp_path / "file")
    train(data, output, {"GLOVE_DIR": tmp_path}, flags=DRY).refused("glove.6B.8d.txt")
    train(data, tmp_path / "file/out", flags=DRY).refused("cannot be written")

    detector = {"MODEL.RELATION_ON": False}
    train(data, output, detector | {"MODEL.WEIGHT": tmp_path / "file"}, flags=DRY).refused(tmp_path / "file")
    (data / "test/27.jpg").unlink()
    train(data, output, detector, flags=DRY).refused("27.jpg")
    assert not output.exists()


def test_it_warns_of_a_disk_that_is_too_small(small, tmp_path, monkeypatch):
    assert "free" not in train(small, tmp_path, flags=DRY).succeeded().err
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "has 1.0 kB free" in train(small, tmp_path, flags=DRY).succeeded().err
