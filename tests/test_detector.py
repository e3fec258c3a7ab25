"""The detector by itself: its training, its ImageNet start and box mAP."""

import numpy as np
import pytest
import timm
import torch
from helpers import copy_of, editing, make_split, random_images, read, weights, with_detector
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors.torch import load_file

from sgg.data.batch import Regions
from sgg.data.scenes import take_scenes
from sgg.detector.backbone import ResNet
from sgg.detector.box_coder import BoxCoder
from sgg.detector.imagenet import load_imagenet_weights
from sgg.detector.pixels import PixelFormat, Resizer
from sgg.detector.rpn import cell_anchors
from sgg.evaluation.box_precision import BoxPrecision
from sgg.evaluation.predictions import Predictions

ALONE = {"MODEL.RELATION_ON": False}


def test_it_learns_from_nothing(drawn, detector, tmp_path):
    with_detector("train_net", drawn, tmp_path, ALONE | {"SOLVER.MAX_ITER": 0}).succeeded()
    assert read(tmp_path / "results.json")["detector"]["mAP"] < 5
    assert read(detector.with_name("metrics.json"))["mAP"] > 45
    # Weights that started at random must all have trained.
    before, after = weights(tmp_path, "detector"), load_file(detector)
    assert not [name for name in before if name.endswith("weight") and torch.equal(before[name], after[name])]


def test_test_net_finds_the_detector_in_its_output_folder(drawn, detector):
    output = detector.parents[1]
    run = with_detector("test_net", drawn, output, ALONE).succeeded()
    assert run.out == f"mAP {read(output / 'results.json')['detector']['mAP']:.1f}\n"


def test_it_starts_from_imagenet_where_the_widths_fit(scenes, tmp_path, downloads):
    widths = {"WIDTH_PER_GROUP": 64, "STEM_OUT_CHANNELS": 64, "RES2_OUT_CHANNELS": 256}
    settings = ALONE | {f"MODEL.RESNETS.{key}": value for key, value in widths.items()}
    small = {"SOLVER.MAX_ITER": 2, "SOLVER.IMS_PER_BATCH": 1, "INPUT.MIN_SIZE_TRAIN": 64, "INPUT.MIN_SIZE_TEST": 32}
    with_detector("train_net", scenes, tmp_path, settings | small | {"SOLVER.TO_VAL": True}).succeeded()
    assert downloads == ["resnet50"]
    start, trained = timm.create_model("resnet50", True, num_classes=0).state_dict(), weights(tmp_path, "detector")
    kept = {
        name: torch.equal(start[name], trained[f"frozen.detector.backbone.body.{name}"])
        for name in ("layer1.0.conv1.weight", "layer2.0.bn1.running_mean", "layer2.0.downsample.0.weight")
    }
    assert list(kept.values()) == [True, True, False]


@pytest.mark.parametrize(
    "pixels", [PixelFormat([103, 116, 123], [1, 1, 1], True), PixelFormat([0.5] * 3, [0.2, 0.3, 0.4], False)]
)
def test_imagenet_weights_compute_what_timm_computes(downloads, pixels):
    network = timm.create_model("resnext50_32x4d", True, num_classes=0).eval()
    body = ResNet(depth=50, groups=32, group_width=4, stem_width=64, first_width=256, stride_in_1x1=False).eval()
    load_imagenet_weights(body, "resnext50_32x4d", pixels)
    image = torch.randint(256, (1, 3, 64, 64), generator=torch.Generator().manual_seed(0))
    mean, std = (torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    with torch.no_grad():
        theirs = network.layer1(network.maxpool(network.bn1(network.conv1((image / 255 - mean) / std)).relu()))
        ours = body(pixels.normalise(image, torch.tensor([[64.0, 64]])))[0]
    # The edges differ, since padding stands for another colour.
    torch.testing.assert_close(ours[..., 5:-5, 5:-5], theirs[..., 5:-5, 5:-5], atol=1e-4, rtol=1e-4)


def test_anchors_and_box_coding():
    # The anchors of the Faster R-CNN paper's code, at a stride of 16 and a size of 128.
    assert cell_anchors(16, 128, [0.5, 1, 2]).tolist() == [[-84, -40, 99, 55], [-56, -56, 71, 71], [-36, -80, 51, 95]]
    anchor, target, coder = torch.tensor([[0.0, 0, 9, 19]]), torch.tensor([[5.0, 0, 24, 19]]), BoxCoder([10, 10, 5, 5])
    assert coder.encode(target, anchor)[0].tolist() == pytest.approx([10, 0, 5 * np.log(2), 0])
    assert torch.allclose(coder.decode(coder.encode(target, anchor), anchor), target, atol=1e-5)


def test_resizing():
    resizer = Resizer(600, 1000, 32)
    assert [resizer.size(*size) for size in [(400, 300), (300, 400), (2000, 1000)]] == [
        (800, 600),
        (600, 800),
        (1000, 500),
    ]


def test_a_box_follows_its_square_through_a_flip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = Image.new("RGB", (200, 200))
    image.paste("red", (20, 40, 60, 80))
    image.save("0.jpg", format="PNG")
    scenes = take_scenes(make_split([([[24, 44, 55, 75]], [1], [])]), np.array([0, 0]), np.array([False, True]))
    loaded = Resizer(100, 100, 32).load(scenes)
    boxes = Regions.annotated(scenes.annotations, torch.device("cpu")).resized(loaded["sizes"]).boxes.long()
    assert boxes[:, 0].tolist() == [12, 72]
    assert all(
        (red[y1:y2, x1:x2] == 255).all() for red, (x1, y1, x2, y2) in zip(loaded["pixels"][:, 0], boxes, strict=True)
    )


def test_a_damaged_image_stops_the_run_before_training(scenes, detector, tmp_path):
    data = copy_of(scenes, tmp_path)
    (data / "train/1.jpg").write_bytes((data / "train/1.jpg").read_bytes()[:900])
    for settings in (ALONE, {"MODEL.PRETRAINED_DETECTOR_CKPT": detector}):
        with_detector("train_net", data, tmp_path / "out", settings).refused("1.jpg")


def test_a_detector_that_does_not_fit_is_refused(scenes, detector, tmp_path):
    def train(data, settings):
        return with_detector(
            "train_net", data, tmp_path / "out", {"MODEL.PRETRAINED_DETECTOR_CKPT": detector} | settings
        )

    train(scenes, {"MODEL.PRETRAINED_DETECTOR_CKPT": ""}).refused("MODEL.PRETRAINED_DETECTOR_CKPT")
    train(scenes, {"MODEL.RESNETS.STRIDE_IN_1X1": False}).refused("STRIDE_IN_1X1")
    train(scenes, {"MODEL.BACKBONE.CONV_BODY": "R-101-FPN"}).refused("lacks", "layer3.6")
    data = copy_of(scenes, tmp_path)
    for split in ("train", "val", "test"):
        with editing(data, split) as document:
            document["categories"][1]["name"] = "wolf"
    train(data, {}).refused("'dog'", "'wolf'")


@given(seed=st.integers(0, 10**6), batch=st.integers(1, 5))
def test_box_map_in_batches_equals_coco_on_the_whole(seed, batch):
    rng = np.random.default_rng(seed)
    images = [*random_images(rng, 4), ([[0, 0, 30, 30]], [1], [])]
    guesses = [*random_images(rng, 4), ([[0, 0, 33, 30]], [1], [])]
    scores = [rng.random(len(labels)).astype(np.float32) for _, labels, _ in guesses]
    precision = BoxPrecision(4)
    for part in (slice(start, start + batch) for start in range(0, 5, batch)):
        found = make_split(guesses[part])
        predictions = Predictions(
            found.object_counts, None, found.boxes, found.labels, np.concatenate(scores[part]), None, None
        )
        precision.add(make_split(images[part]), predictions)

    def records(scenes):
        rows = [
            (image, box, label) for image, scene in enumerate(scenes) for box, label in zip(*scene[:2], strict=True)
        ]
        return [
            {
                "id": n,
                "image_id": image,
                "category_id": label,
                "bbox": [x, y, x2 - x + 1, y2 - y + 1],
                "area": 1,
                "iscrowd": 0,
            }
            for n, (image, (x, y, x2, y2), label) in enumerate(rows, start=1)
        ]

    truth = COCO()
    truth.dataset = {"images": [{"id": n} for n in range(5)], "categories": [{"id": n} for n in (1, 2, 3)], "info": {}}
    truth.dataset["annotations"] = records(images)
    truth.createIndex()
    results = [
        record | {"score": score} for record, score in zip(records(guesses), np.concatenate(scores), strict=True)
    ]
    whole = COCOeval(truth, truth.loadRes(results), "bbox")
    whole.evaluate(), whole.accumulate(), whole.summarize()
    assert precision.mean() == pytest.approx(100 * whole.stats[1])
