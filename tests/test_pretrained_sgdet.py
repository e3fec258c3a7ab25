"""Training, testing and predicting on a pretrained detector."""

import shutil

import numpy as np
import pytest
import tiny_detectors
import torch
import torchvision
from helpers import EVERYTHING, ROOT, TASKS, made, make_split, nicest, read, train, weights
from PIL import Image

from nicest.demo.scenes import write_dataset
from sgg.data.scenes import take_scenes
from sgg.engine.checkpoint import Checkpoint
from sgg.features.candidates import FromCandidates, described, truth_among_detections
from sgg.pretrained.detector import Selection
from sgg.pretrained.loading import load_detector
from sgg.pretrained.owl import Owl

IMAGES = {"train": 24, "val": 2, "test": 4}
VECTORS = {"DETECTOR.VECTORS": True}


@pytest.fixture(scope="module")
def owl(tmp_path_factory):
    return tiny_detectors.save("owlvit", tmp_path_factory.mktemp("owl"))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    write_dataset(folder, list(IMAGES.values()), 0)
    return folder


@pytest.fixture
def passes(monkeypatch):
    """Lists the photos that the detector is run on."""
    seen, candidates = [], Owl.candidates
    monkeypatch.setattr(Owl, "candidates", lambda owl, photos: seen.extend(photos) or candidates(owl, photos))
    return seen


def run(data, output, detector, settings=None):
    small = {"DETECTOR.NAME": detector, "DETECTOR.IMAGE_SIZE": 48, "MODEL.ROI_HEADS.DETECTIONS_PER_IMG": 6}
    return train(data, output, small | (settings or {}), "configs/sgdet/baseline.yaml")


def without_photos(data, folder, *splits):
    shutil.copytree(data, folder)
    for split in splits:
        for image in read(folder / split / "_annotations.coco.json")["images"]:
            (folder / split / image["file_name"]).unlink()
    return folder


def test_photos_of_the_test_split_are_enough_and_give_the_detectors_own_objects(photos, owl, tmp_path, passes):
    data, output = without_photos(photos, tmp_path / "data", "train", "val"), tmp_path / "run"
    assert "validation takes its annotated boxes" in run(data, output, owl).succeeded().err
    assert len(passes) == IMAGES["test"]

    checkpoint = Checkpoint.load(output / "baseline/model.safetensors")
    assert [name for name in checkpoint.weights if name.startswith("frozen.")] == ["frozen.class_counts"]
    predict = ["predict", "--checkpoint", output / "baseline/model.safetensors", "--output", tmp_path, data / "test"]
    nicest(*predict, "--set", "DETECTOR.MERGE_IOU", 0.5).refused("DETECTOR.MERGE_IOU changes nothing")
    nicest("test_net", "OUTPUT_DIR", output, "TEST.SAVE_PREDICTIONS", True).succeeded()
    assert len(passes) == IMAGES["test"]

    image = read(data / "test/_annotations.coco.json")["images"][0]
    labels = [box["category_id"] for box in read(data / "train/_annotations.coco.json")["annotations"]]
    counts = torch.tensor([max(labels.count(label), 1) for label in range(1, len(checkpoint.vocabulary.classes))])
    settings = {key.removeprefix("DETECTOR."): value for key, value in checkpoint.settings.items()}
    select = Selection(
        per_image=6,
        merge_iou=1,
        size_prior=settings["SIZE_PRIOR"],
        class_weights=(counts / counts.max()) ** settings["CLASS_PRIOR"],
        score_power=settings["SCORE_POWER"],
    )
    picture = Image.open(data / "test" / image["file_name"]).convert("RGB")
    (expected,) = load_detector(owl, checkpoint.vocabulary.classes[1:], image_size=48)([picture], select)
    with np.load(output / "predictions.npz") as saved:
        np.testing.assert_allclose(saved[f"{image['id']}/boxes"], expected.boxes, atol=1e-3)
        np.testing.assert_allclose(saved[f"{image['id']}/scores"], expected.scores, rtol=3e-3)
        assert saved[f"{image['id']}/labels"].tolist() == (expected.labels + 1).tolist()


def test_missing_photos_are_refused_wherever_they_would_be_read(photos, owl, tmp_path):
    data = without_photos(photos, tmp_path / "data", "train", "val")
    run(data, tmp_path / "run", owl, VECTORS).refused(data / "train")
    run(data, tmp_path / "run", owl, {"DATASETS.TO_TEST": "val"}).refused(data / "val")
    run(without_photos(photos, tmp_path / "other", "test"), tmp_path / "run", owl).refused(tmp_path / "other/test")


def test_each_photo_is_run_once_for_every_stage_task_and_choice_of_detections(photos, owl, tmp_path, passes):
    run(photos, tmp_path, owl, VECTORS | EVERYTHING).succeeded()
    assert list(read(tmp_path / "results.json")) == ["baseline", "nice", "nist"]
    fewer = {"MODEL.ROI_HEADS.DETECTIONS_PER_IMG": 3, "DETECTOR.SIZE_PRIOR": 0.5}
    assert made(run(photos, tmp_path, owl, VECTORS | fewer)) == {"baseline-test"}
    for settings in (VECTORS | TASKS["predcls"], VECTORS | TASKS["sgcls"], {}):
        assert "baseline-test" in made(run(photos, tmp_path, owl, settings))
    assert len(passes) == sum(IMAGES.values())

    prompt = {"DETECTOR.PROMPT": "a {}"}  # a model that reads no vectors does not depend on its detector
    assert made(run(photos, tmp_path, owl, prompt)) == {"features-val", "features-test", "baseline-test"}


def test_a_model_that_reads_vectors_takes_its_own_detector_alone(photos, owl, tmp_path):
    run(photos, tmp_path / "run", owl, VECTORS).succeeded()
    moved, other = shutil.copytree(owl, tmp_path / "moved"), tiny_detectors.save("owlvit", tmp_path / "other", seed=1)
    test = ("test_net", "MODEL.WEIGHT", tmp_path / "run/baseline/model.safetensors", "DATASETS.DIR", photos)
    nicest(*test, "OUTPUT_DIR", tmp_path / "test", "DETECTOR.NAME", other).refused(other, "not the detector")
    predict = ("predict", "--checkpoint", test[2], "--output", tmp_path, next((photos / "test").glob("*.jpg")))
    nicest(*predict).succeeded()
    assert made(run(photos, tmp_path / "run", moved, VECTORS)) == set()
    before = weights(tmp_path / "run")
    assert "features-train" in made(run(photos, tmp_path / "run", other, VECTORS))
    name = "relation.encoder.object_look.weight"
    assert not torch.equal(before[name], weights(tmp_path / "run")[name])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (TASKS["sgcls"], "DETECTOR.VECTORS True"),
        ({"DETECTOR.CLASS_MAP": "man"}, "tv=monitor"),
        ({"DETECTOR.CLASS_MAP": "man=human"}, "'human'"),
    ],
)
def test_settings_that_cannot_work_are_refused(photos, owl, tmp_path, settings, words):
    run(photos, tmp_path, owl, settings).refused(words)


@pytest.mark.parametrize("flip", [False, True])
def test_a_given_box_takes_the_vector_of_the_candidate_on_it(flip):
    split = make_split(
        [([[0, 0, 40, 40], [150, 0, 199, 40], [80, 150, 120, 190]], [1, 2, 3], []), ([[0, 0, 9, 9]], [1], [])]
    )
    stored = {
        "counts": torch.tensor([3, 0]),
        "boxes": torch.tensor([[0.7, 0, 1, 0.2], [0, 0, 0.5, 0.5], [0, 0, 0.2, 0.25]]),
        "scores": torch.tensor([[0, 0, 0.9], [0.8, 0, 0], [0, 0.7, 0]]),
        "objects": torch.tensor([[1.0], [2], [3]]),
    }
    scenes = take_scenes(split, np.arange(2), flip)
    given = FromCandidates(None, described, detects=False).regions(scenes, stored)
    assert given.features["objects"].flatten().tolist() == [3, 1, 0, 0]

    mixed = FromCandidates(None, truth_among_detections, detects=True).regions(scenes, stored)
    assert mixed.counts.tolist() == [6, 1]
    assert mixed.labels.tolist() == [1, 2, 3, 3, 1, 2, 1]
    assert mixed.features["objects"].flatten().tolist() == [3, 1, 0, 1, 2, 3, 0]
    assert mixed.boxes[3].tolist() == pytest.approx([0, 0, 60, 40] if flip else [140, 0, 199, 40])


def test_the_example_of_ones_own_detector(photos, tmp_path, monkeypatch):
    class OnePerson(torch.nn.Linear):
        def forward(self, images):
            found = {"boxes": [[8.0, 4, 40, 60]], "labels": [1], "scores": [0.5]}
            return [{name: torch.tensor(values) for name, values in found.items()}]

    monkeypatch.setattr(torchvision.models, "get_model", lambda name, weights: OnePerson(1, 1))
    plugin = ["--plugin", ROOT / "examples/torchvision_detector.py"]
    train(photos, tmp_path, {"FEATURES.MODE": "torchvision"}, "configs/sgdet/baseline.yaml", plugin).succeeded()
    photo, checkpoint = next((photos / "test").glob("*.jpg")), tmp_path / "baseline/model.safetensors"
    nicest("predict", *plugin, "--checkpoint", checkpoint, "--output", tmp_path, photo).succeeded()
    (found,) = read(tmp_path / f"{photo.name}.json")["objects"]
    assert (found["label"], found["box"], found["score"]) == ("person", pytest.approx([8, 4, 40, 60]), 0.5)
