"""Ordinary inputs and events that no other file's subject covers."""

import json
import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
from helpers import (
    EVERYTHING,
    MODELS,
    ROOT,
    TASKS,
    TINY,
    as_arguments,
    copy_of,
    editing,
    load_dataset,
    make_split,
    read,
    row_of_boxes,
    run_tiny,
    same_weights,
    train,
    weights,
    write_detections,
    write_split,
)

from nicest.config import load_config
from nicest.model.frozen import Job, build_frozen_half
from nicest.model.models import SceneGraphModel
from sgg.data.batching.order import TrainingOrder
from sgg.data.batching.sampling import PairSampler
from sgg.engine.checkpoint import Checkpoint
from sgg.engine.relation_training import RelationLosses, TrainingLoader
from sgg.losses import CrossEntropy
from sgg.models.layers.encoders import GeometryEncoder
from sgg.objectives import Supervised
from sgg.process.runtime import Runtime
from sgg.tasks import Task


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("boxes", [0, 1, 2])
def test_a_batch_of_one_image_with_few_boxes_and_no_relation(model, boxes):
    cfg = load_config(ROOT / "configs/boxes/baseline.yaml", as_arguments(TINY | MODELS[model]))
    split, runtime = make_split([(row_of_boxes(boxes), [1] * boxes, [])]), Runtime(torch.device("cpu"))
    frozen = build_frozen_half(cfg, split.vocabulary)
    learner = RelationLosses(SceneGraphModel(cfg, split.vocabulary, frozen).relation, Supervised(CrossEntropy()))
    order, source = (
        TrainingOrder(split, np.arange(1), 1, True, 0),
        frozen.unstored(Job(runtime, Task.PREDCLS, training=True, detects=False)),
    )
    (((batch, _),),) = TrainingLoader(order, source, PairSampler(), runtime, 1).microbatches([0])
    sum(learner(batch).values()).backward()
    gradients = [parameter.grad for parameter in learner.parameters() if parameter.grad is not None]
    assert gradients and all(tensor.isfinite().all() for tensor in [*gradients, *learner.buffers()])


def write_splits(folder, train_images, test_images, classes=4):
    for name, images in (("train", train_images), ("val", train_images[:1]), ("test", test_images)):
        write_split(folder, name, make_split(images, classes))
    return folder


def test_four_classes_three_predicates_and_a_box_of_no_area(tmp_path):
    image = ([[0, 0, 50, 50], [300, 300, 310, 310], [20, 20, 90, 90]], [1, 2, 4], [(0, 2, 3), (1, 0, 1)])
    data = write_splits(tmp_path, [image] * 4, [image])
    train(data, tmp_path, EVERYTHING | {"SOLVER.MAX_ITER": 40, "SOLVER.MAX_EPOCHS": 0}).succeeded()
    run_tiny("test_net", data, tmp_path, {"TEST.SAVE_PREDICTIONS": True}).succeeded()
    saved = np.load(tmp_path / "predictions.npz")
    assert saved["0/predicate_scores"].shape == (6, 4) and saved["0/predicate_scores"][1].argmax() == 3  # boxes 0 and 2
    assert read(tmp_path / "metrics.json")["protocol"]["relations"] == 2


def test_a_mined_triplet_stays_zero_shot(tmp_path):
    boxes = [[0, 0, 50, 50], [20, 20, 90, 90]]
    data = write_splits(tmp_path, [(boxes, [1, 2], [(0, 1, 1)])] * 4, [(boxes, [1, 2], [(1, 0, 1)])])
    mining = {"NICE.NEG_NSD.GROUPS": "head", "NICE.NEG_NSD.THRESHOLDS": "0,0,0", "SOLVER.MAX_EPOCHS": 0}
    train(data, tmp_path, EVERYTHING | mining | {"SOLVER.MAX_ITER": 40}).succeeded()
    assert '"change": "mined", "old": null, "new": "a"' in (tmp_path / "nice/changes.jsonl").read_text()
    assert all(metrics["zR@20"] == metrics["R@20"] for metrics in read(tmp_path / "results.json").values())


def test_a_named_checkpoint_is_scored_and_not_the_folders_own(scenes, finished, tmp_path):
    output, saves = shutil.copytree(finished, tmp_path / "out"), {"TEST.SAVE_PREDICTIONS": True}
    run_tiny("test_net", scenes, output, saves).succeeded()
    (output / "last_checkpoint").write_text("model_final.pth")
    named = {"MODEL.WEIGHT": finished / "nist/model.safetensors"}
    run_tiny("test_net", scenes, output, named).succeeded()
    assert [file.name for file in output.glob("*predictions.npz")] == ["earlier_predictions.npz"]
    assert read(output / "metrics.json")["curve"] == read(finished / "nist/metrics.json")["curve"]
    assert read(output / "metrics.json")["curve"] != read(finished / "baseline/metrics.json")["curve"]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_lone_overflow_skips_its_step_in_float16_alone(scenes, tmp_path, monkeypatch, dtype):
    forward, calls = Supervised.forward, iter(range(99))

    def overflows_once(*inputs):
        return {name: loss * (torch.inf if next(calls) == 2 else 1) for name, loss in forward(*inputs).items()}

    monkeypatch.setattr(Supervised, "forward", overflows_once)
    run = train(scenes, tmp_path, {"DTYPE": dtype})
    if dtype == "float32":
        assert run.code == 1 and "diverged at step 3: loss_rel is inf" in run.err
    else:
        assert run.code == 0 and all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


def test_damaged_weights_give_no_number(scenes, finished, tmp_path):
    checkpoint = Checkpoint.load(finished / "baseline/model.safetensors")
    broken = {**checkpoint.weights, "relation.head.classify.bias": torch.full((15,), torch.nan)}
    (tmp_path / "nan.safetensors").write_bytes(replace(checkpoint, weights=broken).to_bytes())
    run_tiny("test_net", scenes, tmp_path, {"MODEL.WEIGHT": tmp_path / "nan.safetensors"}).refused("not finite")


def test_held_out_boxes_and_classes_reach_no_weights_either(scenes, finished, tmp_path):
    data = copy_of(scenes, tmp_path)
    for split in ("val", "test"):
        with editing(data, split) as document:
            document["annotations"] = [
                box | {"category_id": 3, "bbox": [1, 2, 3, 4]} for box in document["annotations"]
            ]
            del document["rel_annotations"][::2]
    train(data, tmp_path / "out", EVERYTHING).succeeded()
    assert same_weights(weights(tmp_path / "out", "nist"), weights(finished, "nist"))
    assert (tmp_path / "out/nice/changes.jsonl").read_bytes() == (finished / "nice/changes.jsonl").read_bytes()


def test_test_labels_do_not_steer_a_plateau_schedule(scenes, tmp_path):
    with editing(data := copy_of(scenes, tmp_path), "test") as document:
        document["rel_annotations"] = [one | {"predicate_id": 14} for one in document["rel_annotations"]]
    plateau = {"SOLVER.SCHEDULE.TYPE": "WarmupReduceLROnPlateau", "SOLVER.VAL_PERIOD": 1, "SOLVER.SCHEDULE.PATIENCE": 1}
    for name, folder in (("a", scenes), ("b", data)):
        train(folder, tmp_path / name, plateau | {"TEST.TRADE_OFF": 0.5}).succeeded()
    assert same_weights(weights(tmp_path / "a"), weights(tmp_path / "b"))


def test_a_result_says_where_it_came_from(scenes, finished):
    protocol = read(finished / "results.json")["nist"]["protocol"]
    assert (protocol["seed"], protocol["task"], protocol["split"], protocol["trade_off"]) == (0, "predcls", "test", 0)
    assert (
        protocol["data"] == load_dataset(scenes).test.fingerprint and protocol["versions"]["torch"] in torch.__version__
    )
    assert protocol["settings"]["SOLVER.MAX_ITER"] == 6 and protocol["training"]["NIST.WEIGHTING"] == "group"


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("task", ["predcls", "sgdet"])
def test_scores_do_not_depend_on_batches_or_on_the_order_of_images_and_boxes(scenes, tmp_path, model, task):
    def scores_by_boxes(data, batch_size):
        saving = {"TEST.IMS_PER_BATCH": batch_size, "TEST.SAVE_PREDICTIONS": True}
        run_tiny("test_net", data, tmp_path, settings | saving).succeeded()
        saved, scores = np.load(tmp_path / "predictions.npz"), {}
        for image in map(str, range(68, 80)):
            ends = saved[f"{image}/boxes"][saved[f"{image}/pairs"]].reshape(-1, 8).tolist()
            scores |= {
                (image, *boxes): row for boxes, row in zip(ends, saved[f"{image}/predicate_scores"], strict=True)
            }
        return np.array([scores[key] for key in sorted(scores)]), read(tmp_path / "metrics.json")["Mean"]

    settings = MODELS[model] | TASKS[task] | {"DATASETS.DETECTIONS": write_detections(scenes, tmp_path / "found.json")}
    train(scenes, tmp_path, settings | {"SOLVER.MAX_ITER": 2}).succeeded()
    with editing(shuffled := copy_of(scenes, tmp_path), "test") as document:
        for records in document.values():
            np.random.default_rng(0).shuffle(records)
    (alone, mean), (together, same_mean) = scores_by_boxes(scenes, 1), scores_by_boxes(shuffled, 4)
    assert np.abs(alone - together).max() < 1e-5 and mean == pytest.approx(same_mean)


@pytest.mark.parametrize("at", [0, 2])
def test_an_overflow_spoils_neither_momentum_nor_running_statistics(scenes, tmp_path, monkeypatch, at):
    objects, calls = GeometryEncoder.objects, count()
    monkeypatch.setattr(
        GeometryEncoder, "objects", lambda *inputs: objects(*inputs) + (torch.inf if next(calls) == at else 0)
    )
    train(scenes, tmp_path, MODELS["motifs_tde"] | {"DTYPE": "float16", "SOLVER.OPTIMIZER": "SGD"}).succeeded()
    assert all(tensor.abs().max() < 100 for tensor in weights(tmp_path).values())
    assert weights(tmp_path)["relation.context.mean_decoded.updates"] == 5


def test_sgd_survives_a_first_batch_without_boxes(scenes, tmp_path, objects_per_batch):
    """Only the even images have detections, and then only the odd ones. So one run starts with an empty batch."""
    boxes, first_batches = read(write_detections(scenes, tmp_path / "found.json")), []
    settings = TASKS["sgdet"] | {"DATASETS.DETECTIONS": tmp_path / "found.json", "SOLVER.IMS_PER_BATCH": 1}
    for parity in (0, 1):
        (tmp_path / "found.json").write_text(json.dumps([box for box in boxes if box["image_id"] % 2 == parity]))
        objects_per_batch.clear()
        train(scenes, tmp_path, settings | {"SOLVER.OPTIMIZER": "SGD"}).succeeded()
        assert any(objects_per_batch) and all(tensor.isfinite().all() for tensor in weights(tmp_path).values())
        first_batches.append(objects_per_batch[0])
    assert first_batches.count(0) == 1


def test_categories_of_one_name_are_one_class_and_backslashes_part_a_path(scenes, tmp_path):
    with editing(data := copy_of(scenes, tmp_path), "train") as document:
        document["categories"].append({"id": 0, "name": "person"})
        document["images"][0]["file_name"] = "..\\train\\0.jpg"
    assert load_dataset(data).train.fingerprint == load_dataset(scenes).train.fingerprint
    assert load_dataset(data).train.path(0).exists()
