"""What earlier releases stored must open. tests/formats has a folder of their files for each format version."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT, editing, load_dataset, made, make_split, nicest, random_images, read, train
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nice.record import load_labels, save_labels
from sgg.errors import UserError
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.predictions_file import predictions_writer, read_predictions
from sgg.features.store import Store, write_store
from sgg.tasks import Task

V1 = ROOT / "tests/formats/1"


def test_a_checkpoint_of_version_1(tmp_path):
    files = ["--boxes", V1 / "data/test/_annotations.coco.json", V1 / "data/test/5.jpg"]
    nicest("predict", "--checkpoint", V1 / "model.safetensors", "--output", tmp_path, "--draw", 0, *files).succeeded()
    graph, expected = read(tmp_path / "5.jpg.json"), read(V1 / "expected.json")["graph"]
    assert graph["objects"] == expected["objects"]
    assert graph["relations"] == [
        one | {"score": pytest.approx(one["score"], abs=1e-5)} for one in expected["relations"]
    ]


def test_cleaned_labels_of_version_1(tmp_path):
    relations = load_labels(V1 / "labels.safetensors", load_dataset(V1 / "data").train).relations
    assert {name: array.tolist() for name, array in relations.arrays().items()} == read(V1 / "expected.json")["labels"]
    train(V1 / "data", tmp_path, {"PIPELINE.STAGES": "nice", "NICE.LABELS": V1 / "labels.safetensors"}).succeeded()


def test_a_store_of_version_1():
    record = Store(V1 / "store").record(1)
    assert {name: array.tolist() for name, array in record.items()} == read(V1 / "expected.json")["record"]


@pytest.fixture
def release_c77(tmp_path, monkeypatch):
    """Runs commands beside what c77bf4c left: drawn data, its example colours.py, a run with that, and decisions."""
    shutil.unpack_archive(V1 / "run-c77bf4c.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return lambda command, *more: nicest(command, "--plugin", "colours.py", "--config-file", "run/config.yaml", *more)


def trained(run):
    return {name for name in made(run) if not name.endswith(("-test", "-check"))}


def test_reuse_takes_the_models_of_c77bf4c(release_c77):
    before = read("run/results.json")
    assert trained(release_c77("train_net", "--reuse")) == set()
    for stage, metrics in read("run/results.json").items():
        assert metrics["mR@100"] == before[stage]["mR@100"] and metrics["R@20"] == before[stage]["R@20"]
        assert metrics["protocol"]["reused_despite_changes_to"] == ["the code of an earlier release"]


@pytest.mark.parametrize(
    ("setting", "value", "again"),
    [("NIST.WEIGHTING", "fixed", {"nist"}), ("NICE.NSC.K", 1, {"nice-labels", "nice", "nist"})],
)
def test_reuse_takes_no_model_of_c77bf4c_with_other_settings(release_c77, setting, value, again):
    run = release_c77("train_net", "--reuse", "--skip-test", setting, value)
    assert trained(run) == again and f"changed since the last run here: {setting} " in run.err


def test_reuse_takes_no_model_of_c77bf4c_for_other_labels(release_c77, tmp_path):
    with editing(tmp_path / "data", "train") as document:
        document["rel_annotations"].pop()
    baseline = ["--skip-test", "PIPELINE.STAGES", "baseline"]
    assert trained(release_c77("train_net", "--reuse", *baseline)) == {"baseline"}
    assert made(release_c77("train_net", *baseline)) == set()  # the stores were checked, so the model is current


def test_without_reuse_the_stores_of_c77bf4c_stay_and_its_models_do_not(release_c77, tmp_path):
    (record,) = (file for file in tmp_path.glob("run/cache/*/stage.json") if read(file)["name"] == "nist")
    record.write_text(json.dumps(read(record) | {"seconds": 3600}))
    release_c77("train_net").refused("an earlier release", "60 minutes", "--reuse")
    run = release_c77("train_net", "PIPELINE.STAGES", "baseline")
    assert trained(run) == {"baseline"} and "baseline: only the code has changed" in run.err


def test_what_c77bf4c_left_unfinished_is_named_and_kept(release_c77, tmp_path):
    state = tmp_path / "run/cache/0123456789abcdef.partial/.scratch/training_state.pt"  # it had no record yet
    state.parent.mkdir(parents=True)
    state.touch()
    run = release_c77("train_net", "--reuse", "--skip-test", "PIPELINE.STAGES", "baseline").succeeded()
    assert "left run/cache/0123456789abcdef.partial unfinished" in run.err and state.exists()


def test_a_plug_in_that_only_patches_takes_no_model_of_c77bf4c(release_c77, tmp_path):
    (tmp_path / "ablation.py").write_text("from sgg.engine.trainer import Trainer\nTrainer.step = Trainer.step")
    flags = ["--plugin", "ablation.py", "--reuse", "--skip-test", "PIPELINE.STAGES", "baseline"]
    assert trained(release_c77("train_net", *flags)) == {"baseline"}


def test_a_damaged_store_of_c77bf4c_is_made_again(release_c77, tmp_path):
    (store,) = (
        file.parent for file in tmp_path.glob("run/cache/*/stage.json") if read(file)["name"] == "features-train"
    )
    (store / "objects").write_bytes((store / "objects").read_bytes()[:-2] + b"\1\1")  # in an image that is not tried
    assert "features-train" in made(release_c77("train_net", "--skip-test", "PIPELINE.STAGES", "baseline"))


def test_a_run_folder_of_c77bf4c(release_c77):
    release_c77("test_net", "MODEL.WEIGHT", "run/nice/model.safetensors", "OUTPUT_DIR", "tested").succeeded()
    assert read("tested/metrics.json")["Mean"] == read("run/results.json")["nice"]["Mean"]
    table = nicest("compare_runs", "run", "tested", "--output", "both").succeeded().out
    assert all(name in table for name in ("run/baseline", "run/nist", "tested"))


@pytest.mark.parametrize("source", [["--reuse"], ["NICE.LABELS", "run/nice/labels.safetensors"]])
def test_decisions_of_c77bf4c(release_c77, tmp_path, source):
    release_c77("clean_labels", "--decisions", "decisions.json", *source).succeeded()
    lines = map(json.loads, (tmp_path / "run/cleaned/changes.jsonl").read_text().splitlines())
    decided = {line["relation"]: (line["new"], line["exported"]) for line in lines if line.get("decision")}
    assert decided == {45: ("sitting on", True), 37: ("sitting on", False), 47: ("holding", True)}


def test_newer_stores_and_labels_are_refused(tmp_path):
    newer = shutil.copytree(V1, tmp_path / "newer")
    for name, old in (("store/store.json", b'"format": 1'), ("labels.safetensors", b'format\\": 1')):
        (newer / name).write_bytes((V1 / name).read_bytes().replace(old, old[:-1] + b"2"))
    with pytest.raises(UserError, match="version 2 is newer"):
        Store(newer / "store")
    with pytest.raises(UserError, match="version 2 is newer"):
        load_labels(newer / "labels.safetensors", load_dataset(V1 / "data").train)


@given(st.lists(arrays(np.float16, st.tuples(st.integers(0, 4), st.just(3))), min_size=1, max_size=5))
def test_a_store_round_trips(tmp_path_factory, images):
    folder = tmp_path_factory.mktemp("store")
    write_store(folder, len(images), lambda start: [[{"x": rows}] for rows in images], expected_bytes=0, title="x")
    assert [Store(folder).record(n)["x"].tobytes() for n in range(len(images))] == [rows.tobytes() for rows in images]


@given(st.integers(0, 10**6))
def test_predictions_and_labels_round_trip(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.getbasetemp()
    split = make_split(random_images(rng, 4))
    pairs = split.grid.distinct_pairs
    images, scores = split.object_images[pairs[:, 0]], rng.random(len(split.labels))
    objects = split.object_counts, np.bincount(images, minlength=4), split.boxes, split.labels, scores
    written = Predictions(*objects, pairs - split.object_offsets[images, None], rng.random((len(pairs), 4)))
    with predictions_writer(folder / "p.npz") as write:
        write(split, written)
    ((_, back),) = read_predictions(folder / "p.npz", split, Task.SGDET)
    assert all(np.array_equal(array, vars(back)[name]) for name, array in vars(written).items())

    soft = replace(split.relations, second_shares=rng.random(len(split.relations), np.float32))
    save_labels(folder / "l.safetensors", split.with_relations(soft), split)
    assert load_labels(folder / "l.safetensors", split).fingerprint == split.with_relations(soft).fingerprint
