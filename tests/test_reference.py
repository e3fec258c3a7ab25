"""What Scene-Graph-Benchmark recorded, reproduced from its own configs and checkpoints."""

import shutil

import numpy as np
import pytest
import torch
from helpers import HEAD, SHARED, TASKS, as_arguments, load_dataset, make_split, nicest, read
from scipy.optimize import linear_sum_assignment

from nicest.config import load_config
from nicest.model.checkpoints import load_model
from nicest.run.regions import inference_on
from nicest.run.workspace import Workspace
from sgg.data.batching.order import TrainingOrder
from sgg.data.batching.sampling import PairSampler
from sgg.data.readers.coco import FILE_NAME, write_coco
from sgg.data.statistics import frequency_bias
from sgg.engine.relation_training import RelationLosses, TrainingLoader
from sgg.losses import CrossEntropy
from sgg.objectives import Supervised

MODELS = ["motifs", "vctree", "transformer", "motifs_tde", "vctree_tde", "imp", "vtranse_tde", "penet"]


def on_vg(reference, output):
    return {"DATASETS.DIR": reference / "vg", "DATASETS.NUM_VAL_IMAGES": 6, "OUTPUT_DIR": output}


def run_test_net(reference, model, output, settings=None):
    weights = {"MODEL.WEIGHT": reference / model / "model_final.pth", "TEST.SAVE_PREDICTIONS": True}
    settings = on_vg(reference, output) | weights | (settings or {})
    return nicest("test_net", "--config-file", reference / model / "config.yml", *as_arguments(settings))


def matched_objects(ours, expected, image):
    """Our row for each expected object, once they are seen to agree."""
    assert len(ours[f"{image}/boxes"]) == len(expected[f"{image}/boxes"])
    gaps = np.abs(expected[f"{image}/boxes"][:, None] - ours[f"{image}/boxes"]).max(axis=2)
    rows = linear_sum_assignment(gaps + np.abs(expected[f"{image}/scores"][:, None] - ours[f"{image}/scores"]))[1]
    for name, tolerance in (("boxes", 0.05), ("labels", 0), ("scores", 1e-3)):
        np.testing.assert_allclose(ours[f"{image}/{name}"][rows], expected[f"{image}/{name}"], atol=tolerance, rtol=0)
    return rows


def image_ids(arrays):
    return {name.split("/")[0] for name in arrays}


def test_scenes_and_frequency_bias(reference):
    data = load_dataset(reference / "vg", 6)
    for split, expected in read(reference / "vg/expected_scenes.json").items():
        for image, scene in zip(data[split].chunks(1), expected, strict=True):
            assert image.image_ids.tolist() == [str(scene["image_id"])]
            assert image.clipped_boxes == pytest.approx(np.array(scene["boxes"]), abs=0.01)
            assert image.labels.tolist() == scene["labels"]
            triplets = np.column_stack([image.relations.pairs, image.relations.predicates])
            assert sorted(triplets.tolist()) == sorted(scene["relations"])
    assert frequency_bias(data.train) == pytest.approx(np.load(reference / "vg/expected_frequency_bias.npy"), abs=1e-5)


def test_detections(reference, tmp_path):
    run_test_net(reference, "detector", tmp_path).succeeded()
    ours, expected = np.load(tmp_path / "predictions.npz"), np.load(reference / "detector/expected_detections.npz")
    assert len(image_ids(expected)) == 16
    for image in image_ids(expected):
        matched_objects(ours, expected, image)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("model", MODELS)
def test_predictions_and_metrics(reference, tmp_path, model, task):
    """The record is of one image a batch. No other batch size may change it."""
    run_test_net(reference, model, tmp_path, TASKS[task] | {"TEST.IMS_PER_BATCH": 4}).succeeded()
    ours, expected = np.load(tmp_path / "predictions.npz"), np.load(reference / model / f"expected_{task}.npz")
    assert image_ids(ours) == image_ids(expected)
    for image in image_ids(expected):
        pairs = matched_objects(ours, expected, image)[expected[f"{image}/pairs"]]
        order = np.lexsort(pairs.T[::-1])
        assert np.array_equal(ours[f"{image}/pairs"], pairs[order])
        name = f"{image}/predicate_scores"
        np.testing.assert_allclose(ours[name], expected[name][order], atol=1e-3, rtol=0)
    metrics, recorded = read(tmp_path / "metrics.json"), read(reference / model / "expected.json")[task]
    assert {key: metrics[key] for key in recorded} == pytest.approx(recorded, abs=0.01)


@pytest.mark.parametrize(
    ("model", "task"), [(model, task) for model in MODELS for task in ("predcls", "sgcls")[: 2 - ("vctree" in model)]]
)
def test_training_step(reference, tmp_path, model, task):
    recorded = read(reference / model / "expected.json")[f"{task}_training_step"]
    no_dropout = {f"{HEAD}.CONTEXT_DROPOUT_RATE": 0, f"{HEAD}.TRANSFORMER.DROPOUT_RATE": 0}
    cfg = load_config(
        reference / model / "config.yml", as_arguments(on_vg(reference, tmp_path) | TASKS[task] | no_dropout)
    )
    workspace = Workspace(cfg)
    train = workspace.data.train
    loaded = load_model(reference / model / "model_final.pth", train.vocabulary, cfg)
    source = inference_on(workspace, loaded, "train").source
    images = np.flatnonzero(np.isin(train.image_ids.astype(int), recorded.pop("image_ids")))
    order = TrainingOrder(train, images, len(images), flip=False, seed=0)
    (((batch, _),),) = TrainingLoader(order, source, PairSampler(), workspace.runtime, 1).microbatches([0])
    losses = RelationLosses(loaded.relation, Supervised(CrossEntropy())).train()(batch)
    sum(losses.values()).backward()
    norm = torch.nn.utils.clip_grad_norm_(loaded.parameters(), torch.inf)
    ours = {"loss_refine_obj": 0, "gradient_norm": norm.item()} | {name: loss.item() for name, loss in losses.items()}
    assert ours == pytest.approx(recorded, rel=1e-3)


@pytest.mark.parametrize("task", ["predcls", "sgcls"])
def test_relation_nms(reference, tmp_path, task):
    """The authors' A@K is left out: they re-sort the triplets, but not its mask."""
    recorded, folder, nms = read(reference / "penet/expected.json"), reference / "scoring", {"TEST.RELATION.NMS": 0.6}
    run_test_net(reference, "penet", tmp_path, TASKS[task] | nms).succeeded()
    files = ["--dataset", folder, "--predictions", folder / f"predictions_{task}.npz", "--output", tmp_path / "m.json"]
    nicest("evaluate", *files, "--task", task, *as_arguments(nms)).succeeded()
    for name, file in ((f"{task}_rel_nms", "metrics.json"), (f"scoring_{task}_rel_nms", "m.json")):
        metrics, expected = read(tmp_path / file), {key: one for key, one in recorded[name].items() if key[0] != "A"}
        assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=0.01)
        assert metrics["protocol"]["relation_nms"] == 0.6


def test_the_references_command_line(reference, tmp_path, monkeypatch):
    """Data set names, a catalog:// weight, and a last_checkpoint that was written on another machine."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "datasets").mkdir()
    (tmp_path / "datasets/vg").symlink_to(reference / "vg")
    (tmp_path / "out").mkdir()
    shutil.copyfile(reference / "motifs/model_final.pth", "out/model_0004000.pth")
    (tmp_path / "out/last_checkpoint").write_text("/elsewhere/motifs/model_0004000.pth")
    settings = {
        "MODEL.WEIGHT": "catalog://ImageNetPretrained/FAIR/20171220/X-101-32x8d",
        "MODEL.PRETRAINED_DETECTOR_CKPT": "out",
        "GLOVE_DIR": "/elsewhere/glove",
        "OUTPUT_DIR": "out",
        "DATASETS.NUM_VAL_IMAGES": 6,
    }
    nicest(
        "test_net", "--local_rank=0", "--config-file", reference / "motifs/config.yml", *as_arguments(settings)
    ).succeeded()
    assert read("out/metrics.json")["R@50"] == pytest.approx(
        read(reference / "motifs/expected.json")["predcls"]["R@50"]
    )


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        ("motifs", {f"{HEAD}.PREDICTOR": "VCTreePredictor"}, ["lacks", "links.class_prior"]),
        ("motifs_tde", {f"{HEAD}.CAUSAL.FUSION_TYPE": "gate"}, ["lacks", "head.gate.weight"]),
        ("vctree_tde", {f"{HEAD}.CAUSAL.FUSION_TYPE": "sum"}, ["no place", "head.gate.weight"]),
        ("transformer", {f"{HEAD}.TRANSFORMER.OBJ_LAYER": 1}, ["no place", "layers.1"]),
        ("motifs", {"DATASETS.DIR": SHARED / "reference/scoring"}, ["shapes differ", "box_head.classify.weight"]),
        ("detector", {"MODEL.RELATION_ON": True}, ["detector alone"]),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(reference, tmp_path, model, settings, words):
    run_test_net(reference, model, tmp_path, settings).refused("model_final.pth", *words)


def test_a_full_size_checkpoint_runs_on_a_photo(reference, tmp_path):
    generator, weights = torch.Generator().manual_seed(0), {}
    for name, shape in read(reference / "full_size/shapes.json").items():
        spread = 1 / np.sqrt(np.prod(shape[1:])) if len(shape) > 1 else 0.01
        is_scale = len(shape) == 1 and name.endswith(("running_var", "weight"))
        weights[name] = (torch.rand(shape, generator=generator) - 0.5).mul_(spread).add_(is_scale)
    torch.save({"model": weights}, tmp_path / "model_final.pth")
    del weights

    image = ([[10, 10, 90, 150], [60, 40, 190, 190]], [1, 150], [(0, 1, 50)])
    one = make_split([image], 150, [f"predicate {n}" for n in range(50)])
    one.files[0] = str(min((SHARED / "data/gqa-photos/test").glob("*.jpg")))
    write_coco(tmp_path / "test" / FILE_NAME, one)
    settings = {"MODEL.WEIGHT": tmp_path / "model_final.pth", "MODEL.DEVICE": "cpu", "DATASETS.DIR": tmp_path}
    settings |= {"OUTPUT_DIR": tmp_path, "TEST.SAVE_PREDICTIONS": True, "DATALOADER.NUM_WORKERS": 0}
    run = nicest("test_net", "--config-file", reference / "full_size/config.yml", *as_arguments(settings))
    (tmp_path / "model_final.pth").unlink()
    run.succeeded()
    assert np.load(tmp_path / "predictions.npz")["0/predicate_scores"].sum(axis=1) == pytest.approx([1, 1], abs=1e-5)
