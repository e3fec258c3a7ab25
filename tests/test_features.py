"""Stored features from timm models. The models here are tiny, with seeded weights in place of a download."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import copy_of, editing, load_dataset, make_split, read, run_tiny, train
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn.functional import scaled_dot_product_attention
from torchvision.ops import roi_align

from nicest.demo.scenes import write_dataset
from sgg import boxes as box_ops
from sgg.data.batch import Regions
from sgg.data.scenes import take_scenes
from sgg.errors import UserError
from sgg.features import store
from sgg.features.box_means import box_means
from sgg.features.extraction import VectorExtractor, distinct_unions, extract
from sgg.features.sources import StoreLoader
from sgg.features.timm_backbone import TimmBackbone
from sgg.ops import linear
from sgg.process.runtime import Runtime

CPU = torch.device("cpu")
CONFIG = "configs/cached/nicest.yaml"
SMALL = {"FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}


@pytest.fixture
def photos(tmp_path):
    write_dataset(tmp_path / "photos", [12, 2, 3], 0)
    return tmp_path / "photos"


@pytest.mark.parametrize(
    ("name", "side", "width"),
    [("test_resnet", 0, 96), ("test_vit", 64, 64), ("test_vit2", 0, 64), ("swin_tiny_patch4_window7_224", 0, 768)],
)
def test_convolutional_and_transformer_models(scenes, name, side, width):
    backbone = TimmBackbone(name, side, pretrained=False)
    scene = take_scenes(load_dataset(scenes).test, np.array([0]))
    vectors = backbone.describe(backbone.load(scene), Regions.annotated(scene.annotations, CPU))[:2]
    assert vectors.shape == (2, width) and not torch.allclose(vectors[0], vectors[1])


@given(seed=st.integers(0, 10**6), rows=st.integers(1, 9), columns=st.integers(1, 9))
def test_box_means_are_those_of_roi_align(seed, rows, columns):
    """Stores that RoIAlign made must still serve."""
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(3, 2, rows, columns, generator=generator)
    corners = torch.rand(8, 2, 2, generator=generator).sort(dim=1).values.flatten(1)
    edges = torch.cat([corners, torch.tensor([[0, 0, 1, 1]])]) * torch.tensor([columns, rows] * 2)
    expected = roi_align(features, list(edges.split([4, 0, 5])), 1, aligned=True).flatten(1)
    torch.testing.assert_close(box_means(features, edges, np.array([4, 0, 5])), expected, atol=1e-5, rtol=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("uses_before_packing", [0, 1, 100])
def test_onednn_gives_the_same_features_after_other_weights_are_loaded(scenes, monkeypatch, uses_before_packing):
    scene = take_scenes(load_dataset(scenes).test, np.array([0]))
    regions = Regions.annotated(scene.annotations, CPU)
    monkeypatch.setattr(linear, "PREFERS_ONEDNN", False)
    saved = TimmBackbone("test_vit", 0, pretrained=False)
    expected = saved.describe(saved.load(scene), regions)

    monkeypatch.setattr(linear, "PREFERS_ONEDNN", True)
    monkeypatch.setattr(linear, "_USES_BEFORE_PACKING", uses_before_packing)
    backbone = TimmBackbone("test_vit", 0, pretrained=False)  # it runs once, on its own random weights
    backbone.load_state_dict(saved.state_dict())
    products = Mock(wraps=torch.ops.mkldnn._linear_pointwise)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", products)
    torch.testing.assert_close(backbone.describe(backbone.load(scene), regions), expected, atol=1e-4, rtol=0)
    assert products.call_count == 4 * len(backbone.network.blocks)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize(
    ("inputs", "options", "onednn_products"),
    [
        ({}, {}, 12),
        ({}, {"attn_mask": None, "dropout_p": 0.0, "scale": 0.1}, 12),
        ({}, {"is_causal": True, "scale": 0.1}, 0),
        ({}, {"attn_mask": torch.arange(400)[None] < 7}, 0),
        ({}, {"dropout_p": 0.5}, 0),
        ({"keys": 7}, {}, 0),
        ({"queries": 399, "keys": 399}, {}, 0),
        ({"requires_grad": True}, {}, 0),
        ({"dtype": torch.bfloat16}, {}, 0),
    ],
)
def test_onednn_gives_the_same_attention(monkeypatch, inputs, options, onednn_products):
    def attend(queries=400, keys=400, **kind):
        torch.manual_seed(0)
        # With gaps, as a ViT's one projection leaves them.
        query, key, value = torch.randn(2, 400, 3, 3, 8, **kind).permute(2, 0, 3, 1, 4)
        return scaled_dot_product_attention(query[:, :, :queries], key[:, :, :keys], value[:, :, :keys], **options)

    expected = attend(**inputs)
    monkeypatch.setattr(linear, "PREFERS_ONEDNN", True)
    products = Mock(wraps=torch.ops.mkldnn._linear_pointwise)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", products)
    with linear.frozen_products():
        torch.testing.assert_close(attend(**inputs), expected, check_stride=True)
    assert products.call_count == onednn_products


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_onednn_gives_the_same_gradients(monkeypatch):
    layer, rows, gradients = linear.Linear(512, 512), torch.randn(64, 512, requires_grad=True), []
    for prefers_onednn in (False, True):
        monkeypatch.setattr(linear, "PREFERS_ONEDNN", prefers_onednn)
        gradients.append(torch.autograd.grad(layer(rows).square().sum(), [rows, *layer.parameters()]))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_each_distinct_union_is_kept_once():
    boxes = np.array([[0, 0, 99, 99], [10, 10, 20, 20], [30, 30, 40, 40]], np.float32)
    unions, rows = distinct_unions(boxes)
    assert sorted(unions.tolist()) == [[0, 0, 99, 99], [10, 10, 20, 20], [10, 10, 40, 40], [30, 30, 40, 40]]
    assert np.array_equal(unions[rows], box_ops.union(boxes[:, None], boxes[None]))


def test_a_box_follows_its_square_through_a_flip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = Image.new("RGB", (200, 200))
    image.paste("red", (20, 40, 60, 80))
    image.save("0.jpg", format="PNG")
    split = make_split([([[22, 42, 57, 77], [142, 42, 177, 77]], [1, 2], [])])
    backbone = TimmBackbone("test_resnet", 200, pretrained=False)
    backbone.network.forward_features = lambda pixels: pixels  # a vector is then its box's mean colour

    stores = []
    for flipped in (False, True):
        (folder := tmp_path / str(flipped)).mkdir()
        extract(folder, VectorExtractor(backbone, CPU, unions=True), split, Runtime(CPU), flipped=flipped)
        stores.append(store.Store(folder))
    loaded = StoreLoader(stores)(take_scenes(split, np.array([0, 0]), np.array([False, True])))
    assert torch.equal(loaded["unions"][loaded["union_rows"][[0, 3, 4, 7]]], loaded["objects"])
    colours = loaded["objects"] * backbone.std.flatten() + backbone.mean.flatten()
    assert colours.numpy() == pytest.approx(np.array([[255, 0, 0], [0, 0, 0]] * 2), abs=1)


def test_an_interrupted_store_goes_on_from_its_last_whole_batch(tmp_path):
    starts = []

    def records(start):
        starts.append(start)
        for image in range(start, 6):
            if image == 4 and not start:
                yield [{"x": np.zeros((9, 2), np.float16)}, Mock(items=Mock(side_effect=KeyboardInterrupt))]
            yield [{"x": np.full((image, 2), image, np.float16)}]

    with pytest.raises(KeyboardInterrupt):
        store.write_store(tmp_path, 6, records, expected_bytes=60, title="x")
    store.write_store(tmp_path, 6, records, expected_bytes=60, title="x")
    assert starts == [0, 4]
    assert [store.Store(tmp_path).record(image)["x"][:, 0].tolist() for image in range(6)] == [
        [n] * n for n in range(6)
    ]


def test_a_store_checks_the_disk_first(tmp_path):
    with pytest.raises(UserError, match="GB free"):
        store.write_store(tmp_path, 1, lambda start: [], expected_bytes=10**18, title="features")


def test_features_are_computed_once(photos, tmp_path, downloads, monkeypatch):
    described, describe = [], TimmBackbone.describe
    monkeypatch.setattr(TimmBackbone, "describe", lambda *inputs: described.append(1) or describe(*inputs))

    def images_described(data, settings=None):
        described.clear()
        train(data, tmp_path / "out", SMALL | (settings or {}), CONFIG).succeeded()
        return len(described)

    assert images_described(photos) == 2 * 12 + 2 + 3  # for all three stages
    baseline = {"PIPELINE.STAGES": "baseline"}
    data = copy_of(photos, tmp_path / "moved")
    with editing(data, "train") as document:
        document["rel_annotations"].pop()
    assert images_described(data, baseline | {"SEED": 1}) == 0
    with editing(data, "val") as document:
        document["annotations"][0]["bbox"][2] += 1
    Image.new("RGB", (256, 256)).save(data / "test/14.jpg")
    assert images_described(data, baseline) == 2 + 3


def test_a_checkpoint_carries_its_backbone_to_a_test_or_to_a_student_without_one(photos, tmp_path, downloads):
    train(photos, tmp_path / "a", SMALL, "configs/cached/baseline.yaml").succeeded()
    settings = SMALL | {"MODEL.WEIGHT": tmp_path / "a/baseline/model.safetensors"}
    run = run_tiny(
        "test_net", photos, tmp_path / "b", settings | {"CACHE_DIR": tmp_path / "a/cache"}, CONFIG
    ).succeeded()
    assert downloads == ["test_resnet"] and "features-test: already finished" in run.err
    trained = read(tmp_path / "a/results.json")["baseline"]
    assert trained["protocol"].pop("training")["method"] == "baseline"
    assert read(tmp_path / "b/metrics.json") == trained
    run_tiny("test_net", photos, tmp_path / "b", settings | {"FEATURES.IMAGE_SIZE": 96}, CONFIG).refused("IMAGE_SIZE")

    settings = {"PIPELINE.STAGES": "baseline,nist", "NIST.TAIL_TEACHER": tmp_path / "a/baseline/model.safetensors"}
    assert "features-train-flipped: finished" in train(photos, tmp_path / "c", settings).succeeded().err


def test_a_missing_or_damaged_image_is_refused(photos, tmp_path, downloads):
    # The first bad image is the one that is named, so they are spoilt from the last.
    for name, bytes_left in (("16.jpg", 900), ("15.jpg", 0), ("14.jpg", None)):
        path = photos / "test" / name
        if bytes_left is None:
            path.unlink()
        else:
            path.write_bytes(path.read_bytes()[:bytes_left])
        train(photos, tmp_path / "out", SMALL, CONFIG).refused(path)
    train(photos, tmp_path / "out").succeeded()  # boxes alone need no pixels


def test_an_unknown_backbone_is_refused(photos, tmp_path):
    train(photos, tmp_path, {"FEATURES.BACKBONE": "resnet7000"}, CONFIG).refused("resnet7000")
