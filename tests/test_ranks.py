"""Several processes, and gradient accumulation, against one process that takes each batch whole."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from children import start_ranks
from helpers import (
    EVERYTHING,
    HEAD,
    MODELS,
    ROOT,
    TASKS,
    TINY,
    as_arguments,
    copy_of,
    editing,
    nicest,
    read,
    train,
    weights,
    write_detections,
)
from safetensors.torch import load_file
from under_ranks import CLOUD, every_command, without_batch_statistics

from nice import local_density
from nicest.run.file_names import HITS_FILE, PREDICTIONS_FILE, SAMPLES_FILE
from sgg import distributed

# Plain SGD, so that a weight's change is its gradient. Five images do not divide evenly.
PLAIN = {
    "SOLVER.OPTIMIZER": "SGD",
    "SOLVER.IMS_PER_BATCH": 5,
    "SOLVER.MAX_ITER": 3,
    "SOLVER.BASE_LR": 0.02,
    "FEATURES.DROPOUT": 0,
    f"{HEAD}.CONTEXT_DROPOUT_RATE": 0,
    "DATALOADER.NUM_WORKERS": 1,
    f"{HEAD}.BATCH_SIZE_PER_IMAGE": 12,
    "TEST.IMS_PER_BATCH": 5,
    "TEST.SAVE_PREDICTIONS": True,
    "NICE.NEG_NSD.THRESHOLDS": "0,0,0",
    "NICE.NEG_NSD.GROUPS": "head,body,tail",
}
PIXELS = {"FEATURES.MODE": "cached", "FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}
ONLINE = {"config": "tests/drawn_detector.yaml", "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM": 48}


@pytest.fixture(scope="module")
def cases(scenes, detector, tmp_path_factory):
    """Settings by name. In `sparse`, most images have no detection, so a rank often draws a batch with no pairs."""
    folder = tmp_path_factory.mktemp("cases")
    data = copy_of(scenes, folder)
    with editing(data, "train") as document:  # padding must follow the whole batch, not a rank's share
        for image in document["images"][::3]:
            image["width"] += 150
    one_image = copy_of(scenes, folder / "one")
    with editing(one_image, "test") as document:
        for section, key in (("images", "id"), ("annotations", "image_id"), ("rel_annotations", "image_id")):
            document[section] = [entry for entry in document[section] if entry[key] == 68]
    few = [box for box in read(write_detections(scenes, folder / "boxes.json")) if box["image_id"] % 3 == 2]
    (folder / "boxes.json").write_text(json.dumps(few))
    online = ONLINE | {"MODEL.PRETRAINED_DETECTOR_CKPT": detector, "DATASETS.DIR": data}
    cases = {
        "pipeline": EVERYTHING | {"NIST.OFFLINE": True},
        "came_vctree": MODELS["came"] | MODELS["vctree"] | {"SOLVER.IMS_PER_PASS": 2},
        "debiased": {
            "LOSS.NAME": "gcl",
            f"{HEAD}.HEAD": "dlfe",
            "DATALOADER.SAMPLER": "bi_level",
            "DATALOADER.ALL_LABELS": True,
        },
        "more_ranks_than_images": {"SOLVER.IMS_PER_BATCH": 1, "DATASETS.DIR": one_image},
        "sparse": TASKS["sgdet"] | {"DATASETS.DETECTIONS": folder / "boxes.json"},
        "stored": PIXELS | TASKS["sgcls"],
        "online": online | TASKS["sgcls"],
        "detector": ONLINE | {"MODEL.RELATION_ON": False, "MODEL.WEIGHT": detector, "SOLVER.BASE_LR": 1e-5},
    }
    return {name: TINY | PLAIN | {"DATASETS.DIR": scenes} | case for name, case in cases.items()}


def arguments(case, output):
    settings = {key: value for key, value in case.items() if key != "config"} | {"OUTPUT_DIR": output}
    return [
        "train_net",
        "--config-file",
        str(ROOT / case.get("config", "configs/boxes/baseline.yaml")),
        *as_arguments(settings),
    ]


@pytest.fixture(scope="module")
def on_two_ranks(cases, tmp_path_factory):
    """One pair of real processes runs every case."""
    folder = tmp_path_factory.mktemp("ranks")
    commands = {name: arguments(case, folder / name) for name, case in cases.items()}
    (folder / "commands.json").write_text(json.dumps(commands))
    runs = [child.result().succeeded() for child in start_ranks(2, [folder], folder, program=every_command)]
    assert "F@100" in runs[0].out and not runs[1].out
    return folder


@pytest.fixture(scope="module")
def seen(on_two_ranks):
    """What each rank noted."""
    return [read(on_two_ranks / f"{rank}.json") for rank in range(2)]


@pytest.fixture(scope="module")
def on_one_rank(cases, tmp_path_factory):
    """The output folder of a case whose batches are taken whole, or of its untrained model."""

    @cache
    def run(name, untrained=False):
        output, settings = tmp_path_factory.mktemp(name), cases[name] | {"SOLVER.IMS_PER_PASS": 0}
        if untrained:
            settings |= {"SOLVER.MAX_ITER": 0, "PIPELINE.STAGES": "baseline"}
        with without_batch_statistics():
            nicest(*arguments(settings, output)).succeeded()
        return output

    return run


def assert_close(first, second, start):
    """The two sets of weights moved alike from `start`."""
    moved = max((first[name] - start[name]).abs().max().item() for name in first if name in start)
    assert moved > 1e-3
    torch.testing.assert_close({name: second[name] for name in first}, first, atol=1e-4 * moved + 1e-6, rtol=0)


@pytest.mark.parametrize(
    "name", ["pipeline", "came_vctree", "debiased", "more_ranks_than_images", "sparse", "stored", "online"]
)
def test_two_processes_give_the_gradient_of_one(on_one_rank, on_two_ranks, downloads, name):
    one, start = on_one_rank(name), weights(on_one_rank(name, untrained=True))
    for stage in read(one / "results.json"):
        assert_close(weights(one, stage), weights(on_two_ranks / name, stage), start)


def test_two_processes_clean_the_same_labels(on_one_rank, on_two_ranks):
    folders = on_one_rank("pipeline"), on_two_ranks / "pipeline"
    one, two = (load_file(folder / "nice/labels.safetensors") for folder in folders)
    assert set(one["origins"].tolist()) == {0, 1, 2}
    for name, array in one.items():
        torch.testing.assert_close(two[name], array)
    one, two = (np.load(folder / "nice/proposals.npz") for folder in folders)
    for name in ("chances", "label_chances"):
        assert two[name] == pytest.approx(one[name], abs=1e-3, nan_ok=True)


@pytest.mark.parametrize("name", ["pipeline", "more_ranks_than_images", "sparse", "online", "detector"])
def test_two_processes_give_the_test_pass_of_one(cases, on_two_ranks, tmp_path, name):
    stage = on_two_ranks / name / ("detector" if name == "detector" else "baseline")
    _, *rest = arguments(cases[name] | {"MODEL.WEIGHT": stage / "model.safetensors"}, tmp_path)
    nicest("test_net", *rest).succeeded()
    two = read(stage / "metrics.json")
    del two["protocol"]["training"]
    assert read(tmp_path / "metrics.json") == two
    for file in [PREDICTIONS_FILE] if name == "detector" else [PREDICTIONS_FILE, HITS_FILE]:
        np.testing.assert_equal(*(list(np.load(folder / file).items()) for folder in (tmp_path, stage)))
    if name != "detector":
        assert (tmp_path / SAMPLES_FILE).read_text() == (stage / SAMPLES_FILE).read_text()


def test_each_rank_scores_its_own_images(seen):
    first, second = (set(rank["scored"]["debiased"]) for rank in seen)
    assert len(first | second) == 8 + 12 and len(second) == 3 + 5 and not first & second  # in batches of 5


def test_nothing_is_pickled_after_the_first_step(seen, cases):
    for rank in seen:
        events = rank["events"]
        after_step_2 = [events[place + 1] for place, event in enumerate(events) if event == "step 2"]
        assert "pickle" in events and len(after_step_2) >= len(cases) and set(after_step_2) == {"step 3"}


def test_a_loss_that_some_ranks_lack_is_summed(seen):
    sums = [{"a": 3}, {"a": 4, "vector": [1, 2]}, {"vector": [6, 7]}, {"a": 1, "b": 7, "c": 0}]
    assert [rank["sums"] for rank in seen] == [sums, sums]


def test_ranks_share_the_blocks_of_pos_nsd(seen):
    assert seen[0]["densities"] == seen[1]["densities"] == local_density(CLOUD, 0.25).tolist()


def test_accumulation_gives_the_gradient_of_one_pass(cases, on_one_rank, tmp_path):
    with without_batch_statistics():
        nicest(*arguments(cases["pipeline"] | {"SOLVER.IMS_PER_PASS": 2}, tmp_path)).succeeded()
    start = weights(on_one_rank("pipeline", untrained=True))
    for stage in ("baseline", "nice", "nist"):
        assert_close(weights(on_one_rank("pipeline"), stage), weights(tmp_path, stage), start)


@pytest.mark.parametrize(("device", "gpus"), [("", 1), ("cuda", 1), ("cuda:1", 2)])
def test_two_processes_on_one_gpu_are_refused(scenes, tmp_path, monkeypatch, device, gpus):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    train(scenes, tmp_path, {"MODEL.DEVICE": device}).refused("2 processes", "gives them 1", "--nproc-per-node")
