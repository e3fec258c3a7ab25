"""Which images are trained, validated and tested on, and what a flip does to them."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    ROOT,
    TASKS,
    copy_of,
    editing,
    load_dataset,
    make_split,
    nicest,
    read,
    row_of_boxes,
    run_tiny,
    train,
    with_detector,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from sgg.data.dataset import carve_validation
from sgg.data.readers.coco import FILE_NAME, write_coco
from sgg.data.scenes import take_scenes

LEFT, RIGHT = [10, 0, 29, 19], [100, 0, 119, 19]


def flipped_labels(names, sides):
    """What a flip makes of each predicate, or None if it does not happen. `sides` spells its subjects' places."""
    images = [
        ([LEFT, RIGHT] if side == "L" else [RIGHT, LEFT], [1, 2], [(0, 1, label)])
        for label, examples in enumerate(sides, start=1)
        for side in examples
    ]
    split = make_split(images, predicates=names)
    firsts = np.cumsum([0, *map(len, sides[:-1])])
    scenes = take_scenes(split, firsts, True)
    labels = scenes.annotations.relations.predicates
    return [names[label - 1] if flipped else None for label, flipped in zip(labels, scenes.flipped, strict=True)]


@pytest.mark.parametrize("names", [("to the left of", "to the right of"), ("leftof", "rightof"), ("isLeft", "isRight")])
def test_a_flip_swaps_left_and_right(names):
    assert flipped_labels((*names, "bright as"), ["L" * 19 + "R", "R" * 6, "LR" * 9]) == [*names[::-1], "bright as"]


@pytest.mark.parametrize(
    ("names", "sides"),
    [
        (("west of", "east of"), ["L" * 5, "R" * 30 + "L" * 5]),
        (("在左边", "справа от"), ["L" * 20, "R" * 20]),
        (("right behind", "left behind"), ["LR" * 10, "LR" * 10]),
        (("left of", "right wing of"), ["L" * 20, "R"]),
    ],
)
def test_a_side_without_a_known_mirror_image_stops_the_flip(names, sides):
    assert flipped_labels((*names, "near"), [*sides, "LLLR" * 3]) == [None, None, "near"]


def test_flipped_boxes():
    scenes = take_scenes(make_split([([LEFT, RIGHT], [1, 2], [(0, 1, 1)])]), np.arange(1), True)
    assert scenes.annotations.boxes.tolist() == [[170, 0, 189, 19], [80, 0, 99, 19]]


def of_predicates(labels):
    names = [f"p{label}" for label in range(max(labels))]
    return make_split([(row_of_boxes(2), [1, 1], [(0, 1, label)]) for label in labels], predicates=names)


@pytest.mark.parametrize("labels", [np.repeat(np.arange(1, 11), 100), np.tile(np.arange(1, 11), 100)])
def test_validation_takes_its_share_of_a_sorted_or_periodic_file(labels):
    _, val = carve_validation(of_predicates(labels), -1)
    assert len(val) == 100 and np.bincount(val.relations.predicates)[1:] == pytest.approx([10] * 10, abs=3)


@given(st.lists(st.integers(1, 8), min_size=12, max_size=60))
def test_validation_leaves_every_predicate_in_training(labels):
    kept, val = carve_validation(of_predicates(labels), -1)
    assert set(kept.relations.predicates) == set(labels) and len(val) == -(-len(labels) // 10)
    assert sorted(map(int, [*kept.image_ids, *val.image_ids])) == list(range(len(labels)))


def as_of_0_1_0(checkpoint, path):
    """Without what that release did not record."""
    with safe_open(checkpoint, "np") as file:
        header = json.loads(file.metadata()["nicest"])
    del header["trained_on"]
    save_file(load_file(checkpoint), path, {"nicest": json.dumps(header)})
    return path


def test_what_was_made_with_the_first_images_as_validation_keeps_them(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    shutil.rmtree(data / "val")
    nice = {"PIPELINE.STAGES": "nice", "DATASETS.TO_TEST": "val"}
    train(data, tmp_path / "a", nice | {"DATASETS.VAL_FROM": "start"}).succeeded()
    expected = read(tmp_path / "a/nice/metrics.json")
    assert expected["protocol"]["training_data"] != load_dataset(data).train.fingerprint

    checkpoint = tmp_path / "a/nice/model.safetensors"
    for weights in (checkpoint, as_of_0_1_0(checkpoint, tmp_path / "old.safetensors")):
        run_tiny("test_net", data, tmp_path / "b", {"MODEL.WEIGHT": weights, "DATASETS.TO_TEST": "val"}).succeeded()
        metrics = read(tmp_path / "b/metrics.json")
        assert all(metrics[key] == expected[key] for key in expected if "@" in key)
        assert metrics["protocol"]["data"] == expected["protocol"]["data"]
    train(data, tmp_path / "c", nice | {"NICE.LABELS": tmp_path / "a/nice/labels.safetensors"}).succeeded()
    assert read(tmp_path / "c/nice/metrics.json")["protocol"]["data"] == expected["protocol"]["data"]


def test_saved_predictions_are_scored_with_their_runs_validation_split(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    shutil.rmtree(data / "val")
    train(data, tmp_path, {"DATASETS.NUM_VAL_IMAGES": 45, "TEST.SAVE_PREDICTIONS": True}).succeeded()
    files = ["--predictions", tmp_path / "baseline/predictions.npz", "--output", tmp_path / "m.json"]
    nicest("evaluate", "--dataset", data, "--task", "predcls", *files).succeeded()
    ours, expected = read(tmp_path / "m.json"), read(tmp_path / "baseline/metrics.json")
    assert ours["ng-zR@20"] == expected["ng-zR@20"]
    assert ours["protocol"]["training_data"] == expected["protocol"]["training_data"]


def add_training_images(data, count, name=lambda image: image["file_name"]):
    """To the test file, with their boxes."""
    source = read(data / "train" / FILE_NAME)
    with editing(data, "test") as document:
        document["images"] += [image | {"file_name": name(image)} for image in source["images"][:count]]
        taken = [box for box in source["annotations"] if box["image_id"] < count]
        document["annotations"] += [box | {"id": f"copy {box['id']}"} for box in taken]


def test_test_images_that_training_lists_too(scenes, tmp_path):
    add_training_images(few := copy_of(scenes, tmp_path / "few"), 1)
    assert "also trained on 1 of the test images" in train(few, tmp_path / "out").succeeded().out
    assert read(tmp_path / "out/results.json")["baseline"]["protocol"]["images_trained_on"] == 1

    add_training_images(many := copy_of(scenes, tmp_path / "many"), 2)
    train(many, tmp_path / "out").refused("2 of the 14 test images", many / "test/0.jpg")
    nicest("check_data", many, "FEATURES.MODE", "none").refused("2 of the 14 test images")
    nicest("evaluate", "--dataset", many, "--predictions", "p.npz", "--task", "sgdet").refused("2 of the 14")
    train(many, tmp_path / "out", flags=["--skip-test"]).succeeded()


def test_test_images_that_are_copies_under_other_names(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    for number in (1, 2, 3):
        shutil.copy(data / f"train/{number}.jpg", data / f"test/{70 + number}.jpg")
    train(data, tmp_path / "out").refused("3 of the 12 test images", "71.jpg")


def test_splits_that_number_their_files_alike_or_share_a_blank_do_not_leak(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    with editing(data, "test") as document:
        for number, image in enumerate(document["images"]):
            image["file_name"] = f"{number}.jpg"
    for number in range(12):
        for split in ("train", "test"):
            Image.new("RGB", (256, 256)).save(data / split / f"{number}.jpg")
    assert "trained on" not in nicest("check_data", data).succeeded().out


def test_a_checkpoint_knows_its_images_in_another_split_or_set(scenes, finished, tmp_path):
    weights = {"MODEL.WEIGHT": finished / "baseline/model.safetensors"}
    lists = {"source": str(scenes), "train": list(range(20, 80)), "test": list(range(20))}
    (tmp_path / "split.json").write_text(json.dumps(lists))
    run_tiny("test_net", tmp_path, tmp_path / "out", weights).refused("20 of the 20 test images", "model.safetensors")
    train(tmp_path, tmp_path / "out", weights).refused("20 of the 20 test images")

    (tmp_path / "halved").mkdir()
    document = read(scenes / "train" / FILE_NAME)
    for image in document["images"]:
        image.update(width=128, height=128)
    for box in document["annotations"]:
        box["bbox"] = [value / 2 for value in box["bbox"]]
    (tmp_path / "halved" / FILE_NAME).write_text(json.dumps(document))
    run_tiny("test_net", tmp_path / "halved", tmp_path / "out", weights).refused("60 of the 60 test images")


def test_a_test_split_alone(scenes, finished, tmp_path):
    shutil.copytree(scenes / "test", tmp_path / "data/test")
    settings = {"MODEL.WEIGHT": finished / "baseline/model.safetensors", "TEST.SAVE_PREDICTIONS": True}
    run_tiny("test_net", tmp_path / "data", tmp_path / "out", settings).succeeded()
    scoring = ["--predictions", tmp_path / "out/predictions.npz", "--task", "predcls", "--output", tmp_path / "m.json"]
    nicest("evaluate", "--dataset", tmp_path / "data/test", *scoring).succeeded()
    expected = read(finished / "baseline/metrics.json")
    for metrics in (read(tmp_path / "out/metrics.json"), read(tmp_path / "m.json")):
        assert [metrics["R@20"], metrics["mR@20"], metrics["zR@20"]] == [expected["R@20"], expected["mR@20"], None]
    nicest("evaluate", "--dataset", tmp_path / "data", *scoring, "TEST.TRADE_OFF", 1).refused("training split")
    assert "only be scored" in nicest("check_data", tmp_path / "data").succeeded().out
    train(tmp_path / "data", tmp_path / "out").refused("training split")


def test_training_alone_needs_no_test_split(scenes, tmp_path):
    shutil.copytree(scenes / "train", tmp_path / "data/train")
    train(tmp_path / "data", tmp_path / "out").refused("test split", "DATASETS.TO_TEST val")
    train(tmp_path / "data", tmp_path / "out", flags=["--skip-test"]).succeeded()


def test_the_table_says_how_many_predicates_the_split_lacks(tmp_path):
    absent = 14 - len(set(load_dataset(ROOT / "tests/formats/1/data").test.relations.predicates))
    remark = (
        f"The test split lacks {absent} of 14 predicates. They count 0, so mR cannot pass {100 - absent / 0.14:.1f}"
    )
    assert remark in train(ROOT / "tests/formats/1/data", tmp_path).succeeded().out
    assert remark in run_tiny("test_net", ROOT / "tests/formats/1/data", tmp_path).succeeded().out


def recordings(folder, names, seed, frames=100, fixtures=8, walks=False):
    """One split of a fixed camera, whose frames are numbered from 0 in each recording. It has no files."""
    rng = np.random.default_rng(seed)
    shelves = np.array([[10 + 22 * k, 20, 30 + 22 * k, 120] for k in range(fixtures)])
    images = []
    for frame in np.tile(np.arange(frames), len(names)):
        x, y = (150 * frame / frames, 90) if walks else rng.uniform((0, 60), (150, 110))
        boxes = [*(shelves + rng.uniform(-0.6, 0.6, shelves.shape)).tolist(), [x, y, x + 25, y + 80]]
        images.append((boxes, [1] * fixtures + [2], [(fixtures, 0, 1)]))
    files = np.array([f"{folder}/{name}/{frame:06}.jpg" for name in names for frame in range(frames)], object)
    write_coco(folder / FILE_NAME, replace(make_split(images), files=files))


@pytest.mark.parametrize("videos", ["a", "abc", "abcde"])
@pytest.mark.parametrize("camera", [{}, {"walks": True}, {"fixtures": 1, "frames": 1000}])
def test_a_fixed_cameras_frames_are_no_leak(tmp_path, videos, camera):
    recordings(tmp_path / "data/train", videos, 0, **camera)
    recordings(tmp_path / "data/test", "z", 1, **camera)
    train(tmp_path / "data", tmp_path).succeeded()
    run_tiny("test_net", tmp_path / "data", tmp_path).succeeded()
    for file in ("baseline/metrics.json", "metrics.json"):
        assert read(tmp_path / file)["protocol"]["images_trained_on"] == 0


@pytest.mark.parametrize(
    ("name", "shift", "leaks"),
    [("../train/{}", 9, True), ("copy of {}", 0, True), ("{}", 9, False)],
    ids=["same paths, other boxes", "renamed, with the same ids and boxes", "only numbered alike"],
)
def test_leaks_without_image_files(scenes, tmp_path, name, shift, leaks):
    document = read(scenes / "train" / FILE_NAME)
    for split in ("train", "val", "test"):
        (tmp_path / split).mkdir()
    shutil.copy(scenes / "val" / FILE_NAME, tmp_path / "val")
    (tmp_path / "train" / FILE_NAME).write_text(json.dumps(document))
    for image in document["images"]:
        image["file_name"] = name.format(image["file_name"])
    for box in document["annotations"]:
        box["bbox"][0] += shift
    (tmp_path / "test" / FILE_NAME).write_text(json.dumps(document))
    result = nicest("check_data", tmp_path)
    if leaks:
        result.refused("60 of the 60 test images")
    else:
        assert "a leak" not in result.succeeded().out


def test_a_leak_is_scored_once_it_is_allowed(scenes, tmp_path):
    add_training_images(data := copy_of(scenes, tmp_path), 4)
    train(data, tmp_path).refused("4 of the 16", "DATASETS.MAX_LEAKED_SHARE 1")
    allowed = {"DATASETS.MAX_LEAKED_SHARE": 1, "TEST.SAVE_PREDICTIONS": True}
    assert "also trained on 4 of the test images" in train(data, tmp_path, allowed).succeeded().out
    nicest("check_data", data, "FEATURES.MODE", "none", "DATASETS.MAX_LEAKED_SHARE", 1).succeeded()
    scoring = ["--dataset", data, "--predictions", tmp_path / "baseline/predictions.npz", "--task", "predcls"]
    assert "trained on 4" in nicest("evaluate", *scoring, "DATASETS.MAX_LEAKED_SHARE", 1).succeeded().out


@pytest.mark.parametrize("asked", [{"DATASETS.TO_TEST": "train"}, {"DATASETS.TEST": "shelves_train"}])
def test_the_training_split_is_scored_and_marked(scenes, tmp_path, asked):
    remark = "These are scores on the training split"
    assert remark in train(scenes, tmp_path, asked | {"TEST.SAVE_PREDICTIONS": True, "REPORT": True}).succeeded().out
    assert remark in run_tiny("test_net", scenes, tmp_path, asked).succeeded().out
    scoring = ["--predictions", tmp_path / "baseline/predictions.npz", "--output", tmp_path / "again.json"]
    run = nicest("evaluate", "--dataset", scenes, "--task", "predcls", *scoring, "DATASETS.TO_TEST", "train")
    assert remark in run.succeeded().out
    results = [read(tmp_path / file) for file in ("baseline/metrics.json", "metrics.json", "again.json")]
    assert len({metrics["Mean"] for metrics in results}) == 1
    assert {(one["protocol"]["split"], one["protocol"]["images_trained_on"]) for one in results} == {("train", 60)}


@pytest.mark.parametrize("mode", ["online", "cached"])
def test_sgdet_on_the_training_split_gets_no_help_from_its_boxes(scenes, detector, tmp_path, mode):
    """Its predictions are those for the same images as a test split."""
    settings = TASKS["sgdet"] | {"MODEL.PRETRAINED_DETECTOR_CKPT": detector, "FEATURES.MODE": mode}
    settings |= {"SOLVER.MAX_ITER": 2, "TEST.SAVE_PREDICTIONS": True, "DATASETS.MAX_LEAKED_SHARE": 1}
    for split in ("train", "val"):
        shutil.copytree(scenes / "val", tmp_path / "data" / split)
    with_detector("train_net", tmp_path / "data", tmp_path, settings | {"DATASETS.TO_TEST": "train"}).succeeded()
    with_detector("test_net", tmp_path / "data", tmp_path, settings | {"DATASETS.TO_TEST": "val"}).succeeded()
    ours, expected = (dict(np.load(folder / "predictions.npz")) for folder in (tmp_path / "baseline", tmp_path))
    assert ours.keys() == expected.keys() and all(np.array_equal(ours[name], expected[name]) for name in ours)
