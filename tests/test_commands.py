"""check_data.py, clean_labels.py and compare_runs.py."""

import re
import runpy
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from cleaning_helpers import log_of
from helpers import (
    HEAD,
    ROOT,
    as_arguments,
    copy_of,
    editing,
    load_dataset,
    make_split,
    nicest,
    random_images,
    read,
    row_of_boxes,
    run_tiny,
    train,
    write_split,
)

from sgg.evaluation.recalls import Hits

WITHOUT_TORCH = "import sys; from nicest.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"


def test_help_needs_no_heavy_library():
    loaded = "import sys, nicest.cli; print(sorted({'torch', 'numpy', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", loaded], text=True).strip() == "[]"


def test_only_the_program_tunes_the_cycle_collector(tmp_path):
    script = (
        "import gc, sys; from nicest import cli\n"
        "for start in cli.main, cli.program: start(sys.argv[1:]); print(gc.isenabled(), gc.get_freeze_count() > 1000)"
    )
    done = subprocess.run([sys.executable, "-c", script, "check_data", tmp_path], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["True False", "True True"]


def test_each_script_is_the_command_of_its_name(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "argv", ["script", "--help"])
    for command in (ROOT / "nicest/commands").glob("[a-z]*.py"):
        with pytest.raises(SystemExit, match="0"):
            runpy.run_path(str(ROOT / "tools" / command.name), run_name="__main__")
        assert capsys.readouterr().out.startswith(f"usage: nicest {command.stem} ")


def test_check_data_lists_each_irregularity_with_its_image(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    with editing(data, "test") as document:
        first_box = {box["image_id"]: box for box in document["annotations"][::-1]}
        first_box[68]["bbox"], first_box[69]["bbox"], first_box[70]["bbox"] = (
            [250, 0, 9, 9],
            [5, 5, 0, 9],
            [50, 5, -9, 9],
        )
        relation = {entry["image_id"]: entry for entry in document["rel_annotations"]}
        relation[71]["object_id"] = relation[71]["subject_id"]
        document["rel_annotations"] += [
            relation[72],
            relation[73] | {"predicate_id": relation[73]["predicate_id"] % 14 + 1},
        ]
        document["images"][6]["width"] = 512
        document["images"].append({"id": "bare", "file_name": "../train/0.jpg", "width": 256, "height": 256})
    screen = nicest("check_data", data, "--details", tmp_path / "all.txt").succeeded().out
    printed = (tmp_path / "all.txt").read_text(encoding="utf-8")
    kinds = {"past the": 68, "no width": 69, "negative": 70, "themselves": 71, "copies": 72, "several": 73}
    for kind, image in (kinds | {"another size": 74, "without boxes": "bare", "leak": "bare"}).items():
        assert re.search(rf"^test: 1 .*{kind}.*\n +in {image}$", printed, re.MULTILINE), kind
        assert re.search(rf"{kind}.* 1$", screen, re.MULTILINE), kind
    assert re.search(r"^train +60 ", printed, re.MULTILINE) and re.search(r"^on +head ", printed, re.MULTILINE)


def test_check_data_fits_one_screen_however_much_is_wrong(tmp_path):
    predicates = [f"predicate {n}" for n in range(300)]
    for seed, split in enumerate(("train", "test")):
        images = make_split(random_images(np.random.default_rng(seed), 400), predicates=predicates)
        write_split(tmp_path, split, images)
    (tmp_path / "train/train0.jpg").touch()
    run = nicest("check_data", tmp_path)
    run.refused("train0.jpg")
    assert len(run.out.splitlines()) < 35


def test_check_data_says_what_a_flip_does(tmp_path):
    images = [(row_of_boxes(2), [1, 2], [(0, 1, 1), (1, 0, 2)])] * 20 + [(row_of_boxes(2), [1, 2], [(0, 1, 3)])] * 6
    write_split(tmp_path, "train", make_split(images, predicates=("leftof", "rightof", "west of")))
    printed = nicest("check_data", tmp_path, "DATASETS.NUM_VAL_IMAGES", 0).succeeded().out
    assert "A flip swaps 'leftof' with 'rightof'" in printed
    assert re.search("6 training images are never flipped.*'west of'", printed)


def test_check_data_needs_no_torch_and_is_quiet_when_its_reader_leaves(scenes):
    command = [sys.executable, "-c", WITHOUT_TORCH, "check_data", scenes, "FEATURES.MODE", "none"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_scoring_and_comparing_need_no_torch(scenes, finished, tmp_path):
    weights = {"MODEL.WEIGHT": finished / "baseline/model.safetensors"}
    run_tiny("test_net", scenes, tmp_path / "saved", weights | {"TEST.SAVE_PREDICTIONS": True}).succeeded()
    for arguments in (
        ["evaluate", "--dataset", scenes, "--task", "predcls", "--predictions", tmp_path / "saved/predictions.npz"],
        ["compare_runs", finished / "baseline", finished / "nice", "--output", tmp_path / "compared"],
    ):
        command = [sys.executable, "-c", WITHOUT_TORCH, *arguments]
        process = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
        assert process.returncode == 0 and "Mean" in process.stdout, process.stderr


def test_evaluate_decodes_as_test_net_does(scenes, finished, tmp_path):
    weights = {"MODEL.WEIGHT": finished / "baseline/model.safetensors"}
    decoding = {"TEST.TRADE_OFF": 1, "TEST.LOGIT_ADJUSTMENT": 0.5}
    run_tiny("test_net", scenes, tmp_path / "decoded", weights | decoding).succeeded()
    train(scenes, tmp_path / "plain", {"TEST.SAVE_PREDICTIONS": True}).succeeded()
    files = ["--predictions", tmp_path / "plain/baseline/predictions.npz", "--output", tmp_path / "m.json"]
    nicest("evaluate", "--dataset", scenes, "--task", "predcls", *files, *as_arguments(decoding)).succeeded()
    results = [read(tmp_path / file) for file in ("m.json", "decoded/metrics.json", "plain/baseline/metrics.json")]
    assert results[0]["Mean"] == results[1]["Mean"] != results[2]["Mean"]


@pytest.mark.parametrize("key", ["SEED", "DATASETS.DIR", "TEST.RELATION.REQUIRE_OVERLAP", "SOLVER.PRE_VAL"])
def test_a_setting_that_a_command_would_ignore_is_refused(scenes, tmp_path, key):
    nicest("evaluate", "--dataset", scenes, "--predictions", "p.npz", "--task", "sgdet", key, 1).refused(key)
    nicest("check_data", scenes, key, 1).refused(key)
    nicest("make_ood_split", scenes, "--output", tmp_path / "ood", key, 1).refused(key)
    assert not (tmp_path / "ood").exists()


def test_a_run_names_the_settings_that_it_does_not_read(scenes, finished, tmp_path):
    unread = {"SOLVER.PRE_VAL": False, "NIST.OFFLINE": True, "DATASETS.DETECTIONS": "a.json", "INPUT.MIN_SIZE_TEST": 9}
    for command, more in (("train_net", []), ("test_net", ["SOLVER.MAX_ITER"])):
        log = run_tiny(command, scenes, tmp_path, unread | {"TEST.TRADE_OFF": 0.5}).succeeded().err
        named = re.search("this run does not read (.*)", log)[1].split(", ")
        assert {*unread, *more} <= set(named) and not {"TEST.TRADE_OFF", f"{HEAD}.EMBED_DIM"} & set(named)


def test_a_run_names_the_settings_of_parts_that_it_lacks(scenes, tmp_path):
    settings = {"CAME.EXPERTS": 2, "CAME.ENABLED": False, "RTPB.EPSILON": 0.1, "DATASETS.COMMONEST.CLASSES": 3}
    settings |= {"SOLVER.MAX_ITER": 5000, "SOLVER.MAX_EPOCHS": 1, "SOLVER.IMS_PER_BATCH": 64}

    def warnings(more):
        log = run_tiny("train_net", scenes, tmp_path, settings | more, flags=["--skip-test"]).succeeded().err
        assert "MAX_EPOCHS ends training before" in log
        return set(re.search("does not read (.*)", log)[1].split(", ")) & settings.keys()

    assert warnings({}) == {"CAME.EXPERTS", "RTPB.EPSILON", "DATASETS.COMMONEST.CLASSES"}
    assert warnings({"CAME.ENABLED": True}) == {"RTPB.EPSILON", "DATASETS.COMMONEST.CLASSES"}


def test_check_data_fails_only_for_what_would_stop_a_run(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    (data / "train/1.jpg").unlink()
    (data / "test/69.jpg").write_bytes(b"")
    run = nicest("check_data", data)
    run.refused("train/1.jpg", "1 more")
    assert "69.jpg" in run.out
    nicest("check_data", data, "FEATURES.MODE", "none").succeeded()
    for image in data.rglob("*.jpg"):
        image.unlink()
    assert "configs/boxes" in nicest("check_data", data).succeeded().out
    with editing(data, "train") as document:
        document["rel_annotations"][0]["subject_id"] = 10**6
    nicest("check_data", data).refused("subject_id 1000000")


def test_clean_labels_exports_a_data_set(scenes, finished, tmp_path):
    run = run_tiny("clean_labels", scenes, tmp_path, {"REPORT": True}).succeeded()
    assert "nice: training" not in run.err and "Label review" in (tmp_path / "report.html").read_text(encoding="utf-8")
    original, exported = load_dataset(scenes), load_dataset(tmp_path / "cleaned")
    log = log_of(tmp_path / "cleaned")
    trained, unjudged = (
        {(one["relation"], one["new"]) for one in lines if one["trained"]} for lines in (log, log_of(finished / "nice"))
    )
    assert trained == unjudged and {line["change"] for line in log} >= {"mined", "corrected"}
    made = Counter(line["change"] for line in log if line["exported"])
    assert len(exported.train.relations) == len(original.train.relations) + made["mined"] - made["dropped"]
    assert (exported.test.fingerprint, exported.val.fingerprint) == (
        original.test.fingerprint,
        original.val.fingerprint,
    )
    assert "would stop a run." in nicest("check_data", tmp_path / "cleaned").succeeded().out  # its images are found
    run_tiny("clean_labels", tmp_path / "cleaned", tmp_path).refused("overwrite")


def test_compare_runs(scenes, finished, tmp_path):
    shutil.copytree(finished, tmp_path / "a", ignore=shutil.ignore_patterns("cache"))
    run_tiny(
        "test_net", scenes, tmp_path / "=same", {"MODEL.WEIGHT": finished / "baseline/model.safetensors"}
    ).succeeded()
    nicest("compare_runs", tmp_path / "a", tmp_path / "=same", "--output", tmp_path).succeeded()
    lines = (tmp_path / "comparison.csv").read_text().splitlines()
    assert [line.split(",")[0] for line in lines] == ["run", "a/baseline", "a/nice", "a/nist", "'=same"]
    assert lines[-1].count("(+0.0 to +0.0)") == 6 and (tmp_path / "comparison.png").exists()

    train(scenes, tmp_path / "val", {"DATASETS.TO_TEST": "val"}).succeeded()
    nicest("compare_runs", tmp_path / "a", tmp_path / "val", "--output", tmp_path).refused("other annotations")
    nicest("compare_runs", tmp_path / "absent").refused("results.json")


def test_hits_give_the_runs_own_metrics(finished):
    hits, metrics = Hits.load(finished / "nist/hits.npz"), read(finished / "nist/metrics.json")
    for name, values in hits.headline().items():
        assert values.item() == pytest.approx(metrics[name])
