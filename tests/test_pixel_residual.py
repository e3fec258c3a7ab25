"""FEATURES.RESIDUAL: stored features count as far as validation supports, and otherwise change nothing."""

import json

import numpy as np
import pytest
import timm
import torch
from children import start_ranks
from helpers import (
    ROOT,
    TASKS,
    as_arguments,
    copy_of,
    editing,
    made,
    nicest,
    read,
    seeded_timm,
    weights,
)
from marked_scenes import PREDICATES, draw_scene, write_marked_scenes

from benchmarks.simulated_gpu import DEVICE, simulated_gpu
from nicest import Predictor

RECIPE = ROOT / "configs/boxes/best.yaml"
SHORT = {"REPORT": False, "SOLVER.MAX_ITER": 20, "CAME.ENABLED": False, "TEST.SAVE_PREDICTIONS": True}
PIXELS = {
    "FEATURES.RESIDUAL": True,
    "FEATURES.MODE": "cached",
    "FEATURES.BACKBONE": "test_vit",
    "FEATURES.IMAGE_SIZE": 192,
}


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    return write_marked_scenes(tmp_path_factory.mktemp("marked"), train=40, val=12, test=10)


@pytest.fixture(scope="module")
def run(marked, tmp_path_factory):
    """Runs a command on the marked scenes, with one cache and a backbone of seeded weights."""
    common = SHORT | {"DATASETS.DIR": marked, "CACHE_DIR": tmp_path_factory.mktemp("cache")}

    def command(output, settings, name="train_net"):
        options = as_arguments(common | {"OUTPUT_DIR": output} | settings)
        return nicest(name, "--config-file", RECIPE, *options).succeeded()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", seeded_timm([]))
        yield command


@pytest.fixture(scope="module")
def trained(run, tmp_path_factory):
    """The output folders without pixels and with them, and the work that the second run did."""
    blind, seeing = tmp_path_factory.mktemp("blind"), tmp_path_factory.mktemp("seeing")
    run(blind, {})
    return blind, seeing, made(run(seeing, PIXELS))


def recall(output):
    return read(output / "results.json")["baseline"]["R@20"]


def predictions(output):
    return dict(np.load(output / "baseline/predictions.npz"))


def test_it_finds_a_predicate_that_shows_in_the_pixels_alone(trained):
    blind, seeing, _ = trained
    assert recall(blind) < 15 and recall(seeing) > 50


def test_the_model_under_it_is_the_one_without_pixels_and_no_mirror_image_is_stored(trained):
    blind, seeing, work = trained
    under = weights(seeing)
    assert all(torch.equal(tensor, under[name]) for name, tensor in weights(blind).items())
    assert {name for name in work if "features" in name} == {"features-train", "features-val", "features-test"}


def test_its_checkpoint_tests_and_predicts(run, trained, tmp_path):
    checkpoint = trained[1] / "baseline/model.safetensors"
    run(tmp_path, PIXELS | {"MODEL.WEIGHT": checkpoint}, "test_net")
    assert read(tmp_path / "metrics.json")["R@20"] == recall(trained[1])

    picture, (boxes, labels, relations) = draw_scene(np.random.default_rng(9))
    graph = Predictor(checkpoint)(picture, boxes, [f"class {label}" for label in labels])
    best = {(one["subject"], one["object"], one["predicate"]) for one in graph.relations[:20]}
    assert sum((subject, object_, PREDICATES[label - 1]) in best for subject, object_, label in relations) >= 3


@pytest.mark.parametrize("validation", ["with the wrong photos", "of two images", "unlabelled"])
def test_without_support_from_validation_the_scores_stay_as_they_were(run, trained, marked, tmp_path, validation):
    data = copy_of(marked, tmp_path)
    with editing(data, "val") as document:
        if validation == "with the wrong photos":
            names = [image["file_name"] for image in document["images"]]
            for image, name in zip(document["images"], reversed(names), strict=True):
                image["file_name"] = name
        else:
            del document["rel_annotations"][12 if validation == "of two images" else 0 :]
    assert "are left out" in run(tmp_path / "out", PIXELS | {"DATASETS.DIR": data}).err
    np.testing.assert_equal(predictions(tmp_path / "out"), predictions(trained[0]))


def test_it_serves_detections(run, marked, tmp_path):
    detections = str(tmp_path / "{split}.json")
    for split in ("train", "val", "test"):
        boxes = read(marked / split / "_annotations.coco.json")["annotations"]
        (tmp_path / f"{split}.json").write_text(json.dumps([box | {"score": 0.9} for box in reversed(boxes)]))
    run(tmp_path / "out", PIXELS | TASKS["sgdet"] | {"DATASETS.DETECTIONS": detections})
    assert recall(tmp_path / "out") > 40


def test_it_is_fitted_on_a_gpu(run, tmp_path):
    with simulated_gpu():
        run(tmp_path, PIXELS | {"MODEL.DEVICE": DEVICE, "SOLVER.MAX_ITER": 2})
    assert recall(tmp_path) > 50


def test_two_ranks_save_a_fitted_one(marked, tmp_path):
    settings = SHORT | {"FEATURES.RESIDUAL": True, "FEATURES.MODE": "colours", "DATASETS.DIR": marked}
    options = ["--plugin", ROOT / "examples/colours.py", *as_arguments(settings | {"OUTPUT_DIR": tmp_path / "out"})]
    for child in start_ranks(2, ["train_net", "--config-file", RECIPE, *options], tmp_path):
        child.result().succeeded()
    assert weights(tmp_path / "out")["relation.pixels.weight"].any()


def test_nice_mines_beside_it(run, tmp_path):
    mining = {"PIPELINE.STAGES": "nice", "NICE.NEG_NSD.GROUPS": "[head,body,tail]", "SOLVER.MAX_ITER": 2}
    assert "neg-nsd" in made(run(tmp_path, PIXELS | mining))
    assert weights(tmp_path, "nice")["relation.pixels.weight"].any()
