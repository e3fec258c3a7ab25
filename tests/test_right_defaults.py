"""Defaults that must not spoil a result, the papers' recipes, and starting from another data set's checkpoint."""

from math import exp, log
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import (
    ROOT,
    TASKS,
    TINY,
    as_arguments,
    copy_of,
    editing,
    labelled,
    load_dataset,
    make_split,
    nicest,
    read,
    same_weights,
    train,
    weights,
    with_detector,
    write_detections,
)

from nicest.build.runtime import build_runtime
from nicest.config import load_config
from nicest.model.checkpoints import load_frozen_detector, own_config
from sgg.data.readers.coco import FILE_NAME, write_coco
from sgg.objectives.ldam import LDAM

STILL = {"SOLVER.MAX_ITER": 0, "SOLVER.TO_VAL": False, "SEED": 1}


def test_the_default_detector_computes_what_timm_computes(scenes, tmp_path, downloads):
    widths = {"WIDTH_PER_GROUP": 64, "STEM_OUT_CHANNELS": 64, "RES2_OUT_CHANNELS": 256}
    settings = {f"MODEL.RESNETS.{key}": value for key, value in widths.items()} | {"MODEL.RELATION_ON": False}
    small = {"INPUT.MIN_SIZE_TEST": 32, "DATASETS.TO_TEST": "val"}
    with_detector("train_net", scenes, tmp_path, settings | STILL | small).succeeded()
    path, cfg = tmp_path / "detector/model.safetensors", load_config(tmp_path / "config.yaml")
    assert cfg.MODEL.RESNETS.STRIDE_IN_1X1 and not own_config(path).MODEL.RESNETS.STRIDE_IN_1X1

    body = load_frozen_detector(path, load_dataset(scenes).vocabulary, cfg).detector.backbone.body.eval()
    network, maps = timm.create_model("resnet50", True, num_classes=0).eval(), torch.rand(1, 256, 8, 8)
    with torch.no_grad():
        torch.testing.assert_close(body.layer2(maps), network.layer2(maps), atol=1e-4, rtol=1e-4)


def test_sgdet_without_a_recipe_learns_and_scores_pairs_that_do_not_overlap(tmp_path):
    apart = make_split([([[0, 0, 20, 20], [100, 100, 150, 150]], [1, 2], [(0, 1, 1)])] * 6, 2, ["a"])
    for number, split in enumerate(("train", "val", "test")):
        write_coco(tmp_path / split / FILE_NAME, apart.select(np.array([2 * number, 2 * number + 1])))
    settings = TINY | TASKS["sgdet"] | {"FEATURES.MODE": "none", "DATASETS.DIR": tmp_path, "OUTPUT_DIR": tmp_path}
    settings["DATASETS.DETECTIONS"] = write_detections(tmp_path, tmp_path / "boxes.json")
    nicest("train_net", *as_arguments(settings)).succeeded()
    assert read(tmp_path / "results.json")["baseline"]["R@20"] == 100


@pytest.mark.parametrize(
    ("name", "side", "words"),
    [
        ("pit_ti_224", 0, "one vector"),
        ("test_resnet", 32, "one vector"),
        ("vit_tiny_patch16_224", 72, "IMAGE_SIZE to 64 or 80"),
        ("test_convnext", 80, "IMAGE_SIZE to 64 or 96"),
    ],
)
def test_a_timm_model_that_would_misplace_boxes_is_refused(scenes, tmp_path, downloads, name, side, words):
    settings = {"FEATURES.MODE": "cached", "FEATURES.BACKBONE": name, "FEATURES.IMAGE_SIZE": side}
    train(scenes, tmp_path, settings).refused(name, words)


def test_float32_is_not_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    build_runtime(load_config(None))
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32


def test_the_first_log_line_says_what_the_run_is_on(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("helpers.ROOT", Path())  # so the recipe is named by a path that is not on disk
    first = train(scenes, tmp_path, STILL | {"DTYPE": "float16"}, flags=["--skip-test"]).succeeded().err.splitlines()[0]
    recipe = ROOT / "configs/boxes/baseline.yaml"
    assert first == f"device: cpu (torch finds no GPU that it can use), precision: float32, ranks: 1, config: {recipe}"
    assert (tmp_path / "log.txt").read_text().splitlines()[0].endswith(first)


def test_the_papers_recipes_follow_the_authors_runs():
    motifs, came, reweighted, detector = (
        load_config(ROOT / f"configs/vg/{name}.yaml")
        for name in ("motifs_predcls", "came", "came_reweighted", "detector")
    )
    assert motifs.SOLVER.STEPS == [10_000, 16_000] and detector.SOLVER.DETECTOR_GRAD_NORM_CLIP == 0
    assert (came.LOSS.NAME, came.CAME.GAMMA, came.LOSS.SCALE) == ("cross_entropy", 1, 3 / 6)
    assert ("class_balanced_ldam", pytest.approx(1 / 6)) == (reweighted.LOSS.NAME, reweighted.LOSS.SCALE)


def test_only_its_own_setting_clips_a_detector(drawn, tmp_path):
    def trained(name, settings):
        one_step = {
            "MODEL.RELATION_ON": False,
            "SOLVER.MAX_ITER": 1,
            "SOLVER.OPTIMIZER": "SGD",
            "DATASETS.TO_TEST": "val",
        }
        with_detector("train_net", drawn, tmp_path / name, one_step | settings).succeeded()
        return weights(tmp_path / name, "detector")

    unclipped = trained("a", {"SOLVER.DETECTOR_GRAD_NORM_CLIP": 0})
    assert same_weights(unclipped, trained("b", {"SOLVER.DETECTOR_GRAD_NORM_CLIP": 0, "SOLVER.GRAD_NORM_CLIP": 0.01}))
    assert not same_weights(unclipped, trained("c", {"SOLVER.DETECTOR_GRAD_NORM_CLIP": 0.01}))


def test_cames_background_has_a_margin():
    margin = 2 * (10 / 64) ** 0.25  # it counts 0.4 of the commonest predicate's 160
    loss = LDAM(np.array([0, 160, 10]), 2, background_margin=True)(torch.tensor([[0.5, 0.3, 0.2]]).log(), labelled([0]))
    assert loss.item() == pytest.approx(-log(exp(-margin) / (1 + exp(-margin))))


def test_the_loss_scale_scales_the_step(scenes, tmp_path):
    plain = {"SOLVER.OPTIMIZER": "SGD", "SOLVER.WEIGHT_DECAY": 0, "SOLVER.GRAD_NORM_CLIP": 0, "SOLVER.TO_VAL": False}

    def after(steps, scale):
        train(
            scenes, tmp_path, plain | {"SOLVER.MAX_ITER": steps, "LOSS.SCALE": scale}, flags=["--skip-test"]
        ).succeeded()
        return weights(tmp_path)["relation.head.classify.bias"]

    assert after(0, 1).abs().max() == 0 < after(1, 1).abs().max()
    torch.testing.assert_close(after(1, 0.25) * 4, after(1, 1))


def renamed(scenes, folder, section):
    """As many names as before, so that no shape tells them apart."""
    data = copy_of(scenes, folder)
    for split in ("train", "val", "test"):
        with editing(data, split) as document:
            document[section][0]["name"] = "other"
    return data


def differing(first, second):
    return {name for name in first if not torch.equal(first[name], second[name])}


@pytest.mark.parametrize(
    ("section", "anew"),
    [
        ("rel_categories", {"head.classify.weight", "head.classify.bias", "head.frequency.bias"}),
        (
            "categories",
            {"encoder.subject_class.weight", "encoder.object_class.weight", "head.frequency.bias"}
            | {f"context.{name}.weight" for name in ("given_class", "decoded_class", "decoder.label_above")}
            | {"context.decoder.classify.weight", "context.decoder.classify.bias"},
        ),
    ],
)
def test_a_relation_model_is_fine_tuned_on_other_names(scenes, finished, tmp_path, section, anew):
    start = {"MODEL.WEIGHT": finished / "baseline/model.safetensors"}
    run = train(renamed(scenes, tmp_path, section), tmp_path, start | STILL).succeeded()
    assert differing(weights(tmp_path), weights(finished)) == {f"relation.{name}" for name in anew}
    assert all(name in run.err for name in anew)


def test_a_detector_and_the_model_on_it_are_fine_tuned_on_other_classes(scenes, detector, tmp_path):
    data, box_head = renamed(scenes, tmp_path, "categories"), "frozen.detector.box_head"
    settings = STILL | {"DATASETS.TO_TEST": "val"}
    with_detector(
        "train_net", data, tmp_path, settings | {"MODEL.RELATION_ON": False, "MODEL.WEIGHT": detector}
    ).succeeded()
    old, new = weights(detector.parents[1], "detector"), weights(tmp_path, "detector")
    assert differing(old, new) == {
        f"{box_head}.{layer}.{kind}" for layer in ("classify", "regress") for kind in ("weight", "bias")
    }

    with_detector(
        "train_net", scenes, tmp_path / "old", settings | {"MODEL.PRETRAINED_DETECTOR_CKPT": detector}
    ).succeeded()
    settings |= {"MODEL.WEIGHT": tmp_path / "old/baseline/model.safetensors", "SEED": 2}
    with_detector("train_net", data, tmp_path / "new", settings).refused("other classes", "PRETRAINED_DETECTOR_CKPT")
    tuned = {"MODEL.PRETRAINED_DETECTOR_CKPT": tmp_path / "detector/model.safetensors"}
    for more in (tuned, TASKS["predcls"]):
        with_detector("train_net", data, tmp_path / "new", settings | more).succeeded()
        anew = differing(weights(tmp_path / "old"), weights(tmp_path / "new"))
        assert f"{box_head}.classify.weight" in anew and not any("backbone" in name or "lstm" in name for name in anew)


def test_numbers_with_separators_are_refused_and_a_yaml_merge_is_read(scenes, tmp_path):
    for key, text in (("SOLVER.STEPS", "(12,500, 16,500)"), ("SOLVER.MAX_ITER", "40.000")):
        train(scenes, tmp_path, {key: text}).refused(key)
    (tmp_path / "a.yaml").write_text("TEST: &both {IMS_PER_BATCH: 3}\nSOLVER: {<<: *both, MAX_ITER: 7}")
    assert load_config(tmp_path / "a.yaml").SOLVER.IMS_PER_BATCH == 3
    (tmp_path / "a.yaml").write_text("TEST: &both {IMS_PER_BATCH: 3}\nSOLVER: {IMS_PER_BATCH: 5, <<: *both}")
    assert load_config(tmp_path / "a.yaml").SOLVER.IMS_PER_BATCH == 5
