"""Every context and head, under each task and feature mode, on drawn scenes."""

import json
from hashlib import sha1

import numpy as np
import pytest
import torch
from helpers import (
    HEAD,
    MODELS,
    TASKS,
    copy_of,
    editing,
    read,
    run_tiny,
    same_weights,
    train,
    weights,
    with_detector,
    write_detections,
)

from nicest.demo.scenes import write_dataset
from sgg.detector.backbone import Backbone, ResNet

EVERYTHING = {"PIPELINE.STAGES": "baseline,nice,nist", "JUDGE.FOLDS": 2, "JUDGE.EPOCHS": 1}
TIMM = {"FEATURES.MODE": "cached", "FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}
MODES = {"online": {}, "cached": {"FEATURES.MODE": "cached"}, "timm": TIMM, "none": {"FEATURES.MODE": "none"}}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """A few scenes, among them one without boxes, one with a single box and one with nothing to detect."""
    folder = tmp_path_factory.mktemp("few")
    write_dataset(folder, [6, 1, 4], 2)
    for split in ("train", "test"):
        with editing(folder, split) as document:
            name = document["images"][0]["file_name"]
            document["images"] += [
                {"id": f"{split} {n}", "file_name": name, "width": 256, "height": 256} for n in range(2)
            ]
            document["annotations"].append(
                {"id": 900, "image_id": f"{split} 1", "category_id": 1, "bbox": [9, 9, 50, 50]}
            )
            itself = {"subject_id": 900, "object_id": 900, "predicate_id": 1}
            document["rel_annotations"].append({"image_id": f"{split} 1", **itself})
    write_detections(folder, folder / "detections.json")
    return folder


def recipe(data, detector, cache, model, task, mode):
    objects = {"MODEL.PRETRAINED_DETECTOR_CKPT": detector}
    if mode in ("timm", "none"):
        objects = {"DATASETS.DETECTIONS": data / "detections.json"}
    return MODELS[model] | TASKS[task] | MODES[mode] | objects | {"CACHE_DIR": cache}


def saved_predictions(data, output, settings):
    with_detector("test_net", data, output, settings | {"TEST.SAVE_PREDICTIONS": True}).succeeded()
    return dict(np.load(output / "predictions.npz"))


@pytest.fixture(scope="module", autouse=True)
def backbone_runs_once(detector):
    """The same frozen backbone sees the same images in test after test, so its folded copy and its maps are kept."""
    forward, fold, kept = Backbone.forward, ResNet.with_batch_norm_folded, {}

    def folded(body):
        key = sha1(body.conv1.weight.detach().contiguous().numpy()).digest()
        if key not in kept:
            kept[key] = fold(body)
        return kept[key]

    def remembered(backbone, pixels):
        if torch.is_autocast_enabled("cpu"):
            return forward(backbone, pixels)
        key = id(backbone.body), pixels.shape, sha1(pixels.contiguous().numpy()).digest()
        if key not in kept:
            kept[key] = forward(backbone, pixels)
        return kept[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ResNet, "with_batch_norm_folded", folded)
        patch.setattr(Backbone, "forward", remembered)
        yield


@pytest.mark.parametrize(
    ("model", "task", "stages"),
    [
        ("motifs", "predcls", "baseline,nice,nist"),
        ("motifs", "sgcls", "baseline"),
        ("motifs", "sgdet", "baseline,nice,nist"),
        ("vctree", "predcls", "baseline"),
        ("vctree", "sgcls", "baseline,nice,nist"),
        ("vctree", "sgdet", "baseline"),
    ],
)
def test_every_stage_learns_on_a_detector_trained_from_nothing(drawn, detector, cache, tmp_path, model, task, stages):
    """Each model learns each task, and each stage learns with each model and under each task."""
    settings = recipe(drawn, detector, cache, model, task, "online") | {f"{HEAD}.PREDICT_USE_BIAS": False}
    with_detector("train_net", drawn, tmp_path / "untrained", settings | {"SOLVER.MAX_ITER": 0}).succeeded()
    settings |= EVERYTHING | {"PIPELINE.STAGES": stages, "SOLVER.MAX_ITER": 70}
    with_detector("train_net", drawn, tmp_path, settings).succeeded()
    untrained = read(tmp_path / "untrained/results.json")["baseline"]["R@20"]
    recalls = {stage: metrics["R@20"] for stage, metrics in read(tmp_path / "results.json").items()}
    assert ",".join(recalls) == stages and min(recalls.values()) > 2 * untrained + 10, (untrained, recalls)


@pytest.mark.parametrize(("task", "mode"), [(t, m) for t in TASKS for m in MODES if (t, m) != ("sgcls", "none")])
@pytest.mark.parametrize("model", MODELS)
def test_each_model_under_each_task_and_mode(few, detector, cache, tmp_path, downloads, model, task, mode):
    """Batches of one image reach the odd ones alone. A prediction is the same in any batch."""
    settings = recipe(few, detector, cache, model, task, mode)
    steps = {"SOLVER.IMS_PER_BATCH": 1, "SOLVER.MAX_ITER": 7, "TEST.IMS_PER_BATCH": 1, "TEST.SAVE_PREDICTIONS": True}
    with_detector("train_net", few, tmp_path, settings | steps).succeeded()
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())
    alone = dict(np.load(tmp_path / "baseline/predictions.npz"))
    together = saved_predictions(few, tmp_path, settings | {"TEST.IMS_PER_BATCH": 4})
    assert len(alone) == 5 * 6
    for name, array in alone.items():
        assert together[name] == pytest.approx(array, abs=1e-5)


@pytest.mark.parametrize(
    ("task", "mode"),
    [("sgcls", "timm"), ("sgdet", "timm"), ("sgdet", "none"), ("sgcls", "cached"), ("sgdet", "cached")],
)
def test_nice_and_nist_under_other_modes(few, detector, cache, tmp_path, downloads, task, mode):
    settings = recipe(few, detector, cache, "transformer", task, mode) | EVERYTHING | {"SOLVER.MAX_ITER": 2}
    with_detector("train_net", few, tmp_path, settings | {"NIST.OFFLINE": task == "sgcls"}).succeeded()
    assert {metrics["protocol"]["task"] for metrics in read(tmp_path / "results.json").values()} == {task}


def test_one_cleaning_serves_every_model_and_task(few, detector, tmp_path):
    def run(model, task, settings=None):
        settings = {"PIPELINE.STAGES": "nice", "SOLVER.MAX_ITER": 2, **(settings or {})}
        return with_detector(
            "train_net", few, tmp_path, recipe(few, detector, tmp_path / "cache", model, task, "online") | settings
        )

    assert "nice-labels: finished" in run("motifs", "predcls").succeeded().err
    assert "nice-labels: already finished" in run("vctree_te", "sgdet").succeeded().err
    cleaned_here = weights(tmp_path, "nice")
    given = {"NICE.LABELS": tmp_path / "nice/labels.safetensors", "CACHE_DIR": tmp_path / "other"}
    assert "neg-nsd" not in run("vctree_te", "sgdet", given).succeeded().err
    assert same_weights(weights(tmp_path, "nice"), cleaned_here)


@pytest.mark.parametrize("mode", ["online", "cached"])
@pytest.mark.parametrize("model", MODELS)
def test_a_batch_without_detections(few, detector, cache, tmp_path, objects_per_batch, model, mode):
    settings = recipe(few, detector, cache, model, "sgdet", mode) | {"MODEL.ROI_HEADS.SCORE_THRESH": 1}
    with_detector("train_net", few, tmp_path, settings | {"SOLVER.MAX_ITER": 2}).succeeded()
    assert objects_per_batch == [0, 0]
    assert read(tmp_path / "results.json")["baseline"]["R@100"] == 0
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


@pytest.mark.parametrize(
    ("task", "mode"),
    [("predcls", "online"), ("sgcls", "online"), ("sgcls", "timm"), ("sgdet", "online"), ("sgdet", "cached")],
)
def test_predictions_do_not_see_what_the_task_hides(few, detector, cache, tmp_path, downloads, task, mode):
    settings = recipe(few, detector, cache, "motifs", task, mode) | {"SOLVER.MAX_ITER": 2}
    with_detector("train_net", few, tmp_path, settings).succeeded()
    data = copy_of(few, tmp_path)
    with editing(data, "test") as document:
        document["rel_annotations"] = [relation | {"predicate_id": 7} for relation in document["rel_annotations"][::2]]
        for box in document["annotations"]:
            box.update(
                {"predcls": {}, "sgcls": {"category_id": 3}, "sgdet": {"category_id": 3, "bbox": [1, 1, 9, 9]}}[task]
            )
    before, after = (saved_predictions(folder, tmp_path, settings) for folder in (few, data))
    assert all(np.array_equal(before[name], after[name]) for name in before)


@pytest.mark.parametrize("model", ["motifs", "vctree", "transformer", "motifs_tde"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision_with_the_detector(few, detector, cache, tmp_path, computed_in, model, dtype):
    settings = recipe(few, detector, cache, model, "sgdet", "online") | {"DTYPE": dtype, "SOLVER.IMS_PER_BATCH": 2}
    with_detector("train_net", few, tmp_path, settings | {"SOLVER.MAX_ITER": 2}).succeeded()
    assert computed_in == {"Conv2d": {dtype}, "Linear": {dtype}}
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


def test_each_effect_changes_the_predictions(few, detector, cache, tmp_path):
    settings = recipe(few, detector, cache, "motifs_tde", "sgcls", "online") | {f"{HEAD}.CAUSAL.SEPARATE_SPATIAL": True}
    with_detector("train_net", few, tmp_path, settings | {"SOLVER.MAX_ITER": 8}).succeeded()
    scores = {
        saved_predictions(few, tmp_path, settings | {f"{HEAD}.CAUSAL.EFFECT_TYPE": effect})[
            "7/predicate_scores"
        ].tobytes()
        for effect in ("none", "TDE", "NIE", "TE")
    }
    assert len(scores) == 4


def test_a_tde_model_teaches(few, detector, cache, tmp_path):
    def settings(model, task):
        return recipe(few, detector, cache, model, task, "online") | {"SOLVER.MAX_ITER": 2}

    with_detector("train_net", few, tmp_path / "tde", settings("motifs_tde", "sgcls")).succeeded()
    teaching = {"PIPELINE.STAGES": "baseline,nist", "NIST.TAIL_TEACHER": tmp_path / "tde/baseline/model.safetensors"}
    for task in TASKS:
        with_detector("train_net", few, tmp_path / task, settings("vctree", task) | teaching).succeeded()
    with_detector("train_net", few, tmp_path / "tde", settings("motifs_tde", "sgdet")).succeeded()
    offline = settings("vctree", "predcls") | teaching | {"NIST.OFFLINE": True}
    with_detector("train_net", few, tmp_path / "no", offline).refused("TAIL_TEACHER", "NIST.OFFLINE")
    other_features = recipe(few, detector, cache, "motifs", "sgdet", "none") | teaching
    with_detector("train_net", few, tmp_path / "no", other_features).refused("TAIL_TEACHER", "features differ")


def test_a_predcls_model_of_boxes_scores_any_detectors_results(scenes, tmp_path):
    """A detector that finds exactly the true boxes, in another order, makes SGDet the same as PredCls."""
    train(scenes, tmp_path, {"SOLVER.MAX_ITER": 30, "SOLVER.MAX_EPOCHS": 0}).succeeded()
    true_boxes = read(scenes / "test/_annotations.coco.json")["annotations"]
    (tmp_path / "found.json").write_text(json.dumps([box | {"score": 0.5} for box in true_boxes[::-1]]))
    run_tiny(
        "test_net", scenes, tmp_path, TASKS["sgdet"] | {"DATASETS.DETECTIONS": tmp_path / "found.json"}
    ).succeeded()
    detected, given = read(tmp_path / "metrics.json"), read(tmp_path / "results.json")["baseline"]
    assert detected["mAP"] == pytest.approx(100) and 0 < given["R@20"] < 100
    assert detected["per_predicate"] == given["per_predicate"]


def test_a_predcls_checkpoint_is_refused_where_classes_must_be_named(few, detector, cache, tmp_path):
    settings = recipe(few, detector, cache, "motifs", "predcls", "online")
    with_detector("train_net", few, tmp_path, settings | {"SOLVER.MAX_ITER": 1}).succeeded()
    with_detector("test_net", few, tmp_path, settings | TASKS["sgcls"]).refused("trained for predcls")


@pytest.mark.parametrize(
    ("task", "mode", "change", "words"),
    [
        ("sgcls", "none", {}, ["none", "SGCls"]),
        ("sgdet", "none", {"DATASETS.DETECTIONS": ""}, ["DATASETS.DETECTIONS"]),
        ("sgdet", "online", {"DATASETS.DETECTIONS": "x.json"}, ["DATASETS.DETECTIONS"]),
        ("sgdet", "online", {f"{HEAD}.USE_GT_OBJECT_LABEL": True}, ["USE_GT_OBJECT_LABEL"]),
        ("sgdet", "online", EVERYTHING | {"NIST.OFFLINE": True}, ["NIST.OFFLINE"]),
        ("predcls", "timm", {"FEATURES.MODE": "online"}, ["FEATURES.BACKBONE"]),
        ("predcls", "none", {f"{HEAD}.CAUSAL.EFFECT_TYPE": "TED"}, ["EFFECT_TYPE", "'TED'"]),
        ("predcls", "none", {f"{HEAD}.CAUSAL.EFFECT_ANALYSIS": False}, ["EFFECT_ANALYSIS"]),
        ("predcls", "none", {"MODEL.ATTRIBUTE_ON": True}, ["MODEL.ATTRIBUTE_ON"]),
    ],
)
def test_what_is_not_built_is_refused(few, detector, tmp_path, task, mode, change, words):
    settings = recipe(few, detector, tmp_path, "motifs_tde", task, mode) | change
    with_detector("train_net", few, tmp_path, settings).refused(*words)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"category_id": 99}, ["category_id 99"]),
        ({"score": 7}, ["score"]),
        ({"bbox": [1, 2]}, ["bbox"]),
        ({"image_id": -1}, ["only 0 of", "image ids"]),
    ],
)
def test_bad_detections_are_refused(few, tmp_path, change, words):
    (tmp_path / "bad.json").write_text(json.dumps([record | change for record in read(few / "detections.json")]))
    train(few, tmp_path, TASKS["sgdet"] | {"DATASETS.DETECTIONS": tmp_path / "bad.json"}).refused("bad.json", *words)


def test_a_narrow_model_on_a_wide_detectors_features(few, detector, cache, tmp_path):
    settings = recipe(few, detector, cache, "motifs", "predcls", "cached") | {"SOLVER.MAX_ITER": 1, "FEATURES.WIDTH": 8}
    with_detector("train_net", few, tmp_path, settings | {"PIPELINE.STAGES": "nice"}).succeeded()
    assert weights(tmp_path, "nice")["relation.encoder.union_look.weight"].shape == (8, 48)
    with_detector("train_net", few, tmp_path, settings | {"FEATURES.MODE": "online"}).refused("FEATURES.WIDTH")
