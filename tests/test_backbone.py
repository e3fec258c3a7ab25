"""A timm model that trains with the relation model. Those here are tiny, with seeded weights in place of a download."""

import re
import signal
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from children import start_training
from helpers import (
    EVERYTHING,
    HEAD,
    MODELS,
    TASKS,
    as_arguments,
    editing,
    load_dataset,
    made,
    make_split,
    nicest,
    read,
    run_tiny,
    same_weights,
    train,
    weights,
    write_detections,
)
from marked_scenes import write_marked_scenes
from PIL import Image

from nicest import Predictor
from nicest.demo.scenes import write_dataset
from sgg.data.batch import Regions
from sgg.data.scenes import take_scenes
from sgg.features import backbone_encoder
from sgg.features.backbone_encoder import BackboneEncoder
from sgg.features.timm_backbone import TimmBackbone, load_squares
from sgg.models.layers.encoders import RegionEncoder

pytestmark = pytest.mark.usefixtures("downloads")

RECIPE = "configs/backbone/baseline.yaml"
SMALL = {"FEATURES.MODE": "backbone", "FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}
SHORT = SMALL | {"SOLVER.MAX_ITER": 2}
NETWORK = "relation.encoder.backbone.network."
# Plain SGD, so that a weight's change is its gradient.
PLAIN = SMALL | {"SOLVER.OPTIMIZER": "SGD", "SOLVER.WEIGHT_DECAY": 0, f"{HEAD}.CONTEXT_DROPOUT_RATE": 0}


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """A few scenes, among them one without boxes, and one of another size with a single box."""
    folder = tmp_path_factory.mktemp("few")
    write_dataset(folder, [10, 2, 4], 2)
    for split in ("train", "test"):
        Image.new("L", (301, 7), 9 * len(split)).save(folder / split / f"{split}.png")
        with editing(folder, split) as document:
            thin = {"file_name": f"{split}.png", "width": 301, "height": 7}
            document["images"] += [{"id": f"{split} {n}", **thin} for n in range(2)]
            box = {"id": 900, "image_id": f"{split} 1", "category_id": 1, "bbox": [9, 1, 50, 4]}
            document["annotations"].append(box)
    write_detections(folder, folder / "detections.json")
    return folder


def backbone_of(output, stage="baseline"):
    return {name.removeprefix(NETWORK): one for name, one in weights(output, stage).items() if name.startswith(NETWORK)}


def pretrained(name="test_resnet"):
    overlay = {"input_size": (3, 64, 64)}
    return timm.create_model(name, True, num_classes=0, pretrained_cfg_overlay=overlay).state_dict()


def differing(first, second):
    return {name for name in first if not torch.equal(first[name], second[name])}


def test_it_learns_a_predicate_that_shows_in_the_pixels_alone(tmp_path):
    data = write_marked_scenes(tmp_path / "data", train=200, val=2, test=50)
    settings = {"DATASETS.DIR": data, "REPORT": False, "SOLVER.MAX_ITER": 100, "FEATURES.IMAGE_SIZE": 128}
    settings |= {"FEATURES.BACKBONE": "test_resnet", "FEATURES.FROZEN_STAGES": 0, "FEATURES.LR_FACTOR": 0.3}
    recalls = {}
    for mode in ("backbone", "none"):
        options = as_arguments(settings | {"FEATURES.MODE": mode, "OUTPUT_DIR": tmp_path / mode})
        nicest("train_net", "--config-file", RECIPE, *options).succeeded()
        recalls[mode] = read(tmp_path / mode / "results.json")["baseline"]["R@20"]
    assert recalls["none"] < 12  # 20 guesses among 132 pairs and 3 predicates hit 5 in 100
    assert recalls["backbone"] > recalls["none"] + 20


@pytest.mark.parametrize(
    ("name", "frozen", "trained"),
    [
        ("test_resnet", r"conv1|bn1|layer1", "layer2.0.downsample"),
        ("test_convnext", r"stem|stages\.0", "stages.1.downsample"),
        ("test_vit3", r"reg_token|pos_embed|patch_embed|blocks\.0", "blocks.1.attn"),
    ],
)
def test_the_first_stages_and_all_statistics_stay_as_they_were(few, tmp_path, name, frozen, trained):
    train(few, tmp_path, SHORT | {"FEATURES.BACKBONE": name, "FEATURES.FROZEN_STAGES": 2}).succeeded()
    moved = differing(pretrained(name), backbone_of(tmp_path))
    assert any(tensor.startswith(trained) for tensor in moved)
    assert not [tensor for tensor in moved if re.match(frozen, tensor) or "running" in tensor]


def test_from_scratch_all_of_it_trains_and_nothing_is_fetched(few, tmp_path, downloads):
    for steps in (0, 2):
        settings = SMALL | {"FEATURES.PRETRAINED": False, "SOLVER.MAX_ITER": steps}
        train(few, tmp_path / str(steps), settings).succeeded()
    assert not downloads
    assert {"conv1.0.weight", "bn1.running_mean"} <= differing(backbone_of(tmp_path / "0"), backbone_of(tmp_path / "2"))


def test_the_factor_scales_the_backbones_step_and_no_other(few, tmp_path):
    for factor in (0.25, 1):
        settings = PLAIN | {"SOLVER.MAX_ITER": 1, "SOLVER.BASE_LR": 1, "FEATURES.LR_FACTOR": factor}
        assert "baseline" in made(train(few, tmp_path / str(factor), settings | {"CACHE_DIR": tmp_path / "cache"}))
    assert all(name.startswith(NETWORK) for name in differing(weights(tmp_path / "0.25"), weights(tmp_path / "1")))
    slow, fast, start = backbone_of(tmp_path / "0.25"), backbone_of(tmp_path / "1"), pretrained()
    assert max((fast[name] - start[name]).abs().max() for name in start) > 1e-3
    for name in start:
        torch.testing.assert_close(4.0 * (slow[name] - start[name]), 1.0 * (fast[name] - start[name]))


def test_other_pretrained_weights_train_it_again(few, tmp_path, monkeypatch):
    assert "baseline" in made(train(few, tmp_path, SHORT))
    assert not made(train(few, tmp_path, SHORT))
    create = timm.create_model

    def updated(name, pretrained, **options):
        network = create(name, pretrained, **options)
        network.bn1.running_mean += pretrained
        return network

    monkeypatch.setattr(timm, "create_model", updated)
    assert "baseline" in made(train(few, tmp_path, SHORT))


@pytest.mark.parametrize(
    ("task", "model"), [("predcls", "came"), ("sgcls", "vctree"), ("sgdet", "motifs_tde"), ("sgdet", "transformer")]
)
def test_a_checkpoint_alone_gives_the_same_scores_in_batches_of_any_size(few, tmp_path, downloads, task, model):
    detections = {"DATASETS.DETECTIONS": few / "detections.json"} if task == "sgdet" else {}
    train(few, tmp_path / "run", SHORT | TASKS[task] | MODELS[model] | detections).succeeded()
    checkpoint = tmp_path / "run/baseline/model.safetensors"
    downloads.clear()
    for size in (1, 5):
        settings = {"MODEL.WEIGHT": checkpoint, "DATASETS.DIR": few, "OUTPUT_DIR": tmp_path / str(size), **detections}
        nicest(
            "test_net", *as_arguments(settings | {"TEST.IMS_PER_BATCH": size, "TEST.SAVE_PREDICTIONS": 1})
        ).succeeded()
    alone, together = (np.load(tmp_path / f"{size}/predictions.npz") for size in (1, 5))
    for name in alone:
        assert alone[name] == pytest.approx(together[name], abs=1e-5), name
    assert read(tmp_path / "5/metrics.json")["R@20"] == read(tmp_path / "run/results.json")["baseline"]["R@20"]
    assert not downloads


def test_the_predictor_gives_what_test_net_scores(few, tmp_path, downloads):
    for command in ("train_net", "test_net"):
        run_tiny(command, few, tmp_path, SHORT | {"TEST.SAVE_PREDICTIONS": True, "SOLVER.TO_VAL": False}).succeeded()
    downloads.clear()
    image = load_dataset(few).test.select(np.array([0]))
    names = [image.vocabulary.classes[label] for label in image.labels]
    graph = Predictor(tmp_path / "baseline/model.safetensors")(image.files[0], boxes=image.boxes, labels=names)
    scores = np.load(tmp_path / "predictions.npz")[f"{image.image_ids[0]}/predicate_scores"]
    assert graph.relations[0]["score"] == pytest.approx(scores[:, 1:].max(), abs=1e-5) and not downloads


def test_training_goes_on_from_a_checkpoints_backbone_on_other_classes(few, tmp_path, downloads):
    train(few, tmp_path / "first", SHORT).succeeded()
    downloads.clear()
    data = write_marked_scenes(tmp_path / "data", train=4, val=1, test=1)
    settings = SHORT | {"MODEL.WEIGHT": tmp_path / "first/baseline/model.safetensors", "FEATURES.FROZEN_STAGES": 4}
    train(data, tmp_path / "second", settings).succeeded()
    moved = differing(backbone_of(tmp_path / "first"), backbone_of(tmp_path / "second"))
    assert moved and all(name.startswith("layer4") for name in moved) and not downloads


@pytest.mark.parametrize("extra", [{"NIST.OFFLINE": True, "REPORT": True}, TASKS["sgdet"] | {"DTYPE": "bfloat16"}])
def test_each_stage_trains_a_backbone_of_its_own(few, tmp_path, extra):
    detections = {} if "REPORT" in extra else {"DATASETS.DETECTIONS": few / "detections.json"}
    run = train(few, tmp_path, SHORT | EVERYTHING | detections | extra | {"NICE.NEG_NSD.GROUPS": "head,body,tail"})
    assert {"neg-nsd", "nice-labels", "nist"} <= made(run)
    baseline, start = backbone_of(tmp_path), pretrained()
    for stage in ("nice", "nist"):
        assert differing(backbone_of(tmp_path, stage), start) and differing(backbone_of(tmp_path, stage), baseline)


def test_the_judge_cleans_the_labels_of_its_run(few, tmp_path):
    run = train(few, tmp_path, SHORT | {"PIPELINE.STAGES": "nice", "CLEANING.METHOD": "judge"})
    assert {"nice-judge", "nice"} <= made(run)


def test_a_table_builds_its_rows_on_it(few, tmp_path):
    rows = "[{name: CAME, model: motifs, came: true}, {name: FREQ, model: freq}]"
    (tmp_path / "t.yaml").write_text(f"title: T\ncolumns: [R@20]\ntasks: [predcls, sgcls]\nrows: {rows}")
    flags = ["--table", tmp_path / "t.yaml", "--data", few, "--output", tmp_path, "--mode", "backbone"]
    run = nicest("run_table", *flags, *as_arguments(SHORT)).succeeded()
    assert re.search(r"\| CAME \| [\d.]+ \| [\d.]+ \|", run.out) and re.search(r"\| FREQ \| [\d.]+ \|", run.out)
    assert "Feature mode backbone" in run.out


def test_a_teacher_reads_the_images_at_its_own_size(few, tmp_path):
    """Online it then says what it has stored offline."""
    train(few, tmp_path / "teacher", SHORT | {"FEATURES.BACKBONE": "test_vit", "FEATURES.IMAGE_SIZE": 48}).succeeded()
    teachers = dict.fromkeys(
        ("NIST.HEAD_TEACHER", "NIST.TAIL_TEACHER"), tmp_path / "teacher/baseline/model.safetensors"
    )
    for offline in (False, True):
        settings = PLAIN | teachers | {"PIPELINE.STAGES": "nist", "NIST.OFFLINE": offline}
        train(few, tmp_path / str(offline), settings).succeeded()
    torch.testing.assert_close(weights(tmp_path / "False", "nist"), weights(tmp_path / "True", "nist"))


def test_the_backbone_runs_once_for_a_batch_whose_pairs_are_pooled_in_chunks(few, tmp_path, monkeypatch):
    train(few, tmp_path, SHORT | TASKS["sgcls"]).succeeded()
    passes, pooled = [], []
    feature_map, pool = TimmBackbone.feature_map, backbone_encoder.pool_boxes
    predictor = Predictor(tmp_path / "baseline/model.safetensors")
    monkeypatch.setattr(TimmBackbone, "feature_map", lambda *given: passes.append(1) or feature_map(*given))
    monkeypatch.setattr(backbone_encoder, "pool_boxes", lambda *given: pooled.append(len(given[1])) or pool(*given))
    corners = np.random.default_rng(0).uniform(0, 100, (150, 2))
    predictor(Image.new("RGB", (200, 200)), boxes=np.hstack([corners, corners + 50]))
    assert len(passes) == 1 and len(pooled) > 5 and max(pooled) <= RegionEncoder.pairs_per_chunk


def test_a_pair_reads_its_own_image_mirrored_with_its_boxes(tmp_path):
    """Flipped scenes give what files of their mirror images give, in any order of images and pairs."""
    rng, boxes = np.random.default_rng(0), np.array([[0, 10, 60, 90], [80, 20, 150, 190], [30, 120, 70, 180]])
    for number in range(2):
        pixels = rng.integers(0, 255, (8, 8, 3), np.uint8).repeat(25, 0).repeat(25, 1)
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
        Image.fromarray(pixels[:, ::-1]).save(tmp_path / f"mirrored {number}.png")
    mirrored = np.column_stack([199 - boxes[:, 2], boxes[:, 1], 199 - boxes[:, 0], boxes[:, 3]])
    encoder = BackboneEncoder(TimmBackbone("test_resnet", 128, pretrained=True), 16, 4, 0, pretrained=True)

    def vectors(names, boxes, pairs, flip):
        split = make_split([(boxes.tolist(), [1, 2, 3], [])] * len(names))
        split = replace(split, files=np.array([tmp_path / name for name in names]))
        scenes = take_scenes(split, np.arange(len(names)), flip)
        regions = Regions.annotated(scenes.annotations, torch.device("cpu"))
        regions = encoder.prepare(replace(regions, features=load_squares(scenes, 128)))
        return encoder.pairs(regions, torch.tensor(pairs), regions.labels)

    together = vectors(["0.png", "1.png"], boxes, [[5, 3], [2, 0], [0, 1]], flip=True)
    first = vectors(["mirrored 0.png"], mirrored, [[2, 0], [0, 1]], flip=False)
    second = vectors(["mirrored 1.png"], mirrored, [[2, 0]], flip=False)
    torch.testing.assert_close(together, torch.cat([second, first]), atol=1e-4, rtol=0)
    assert (together[0] - together[1]).abs().max() > 0.01


def test_ranks_and_microbatches_give_the_step_of_a_whole_batch(few, tmp_path):
    settings = PLAIN | {
        "SOLVER.IMS_PER_BATCH": 5,
        "SOLVER.MAX_ITER": 3,
        "SOLVER.BASE_LR": 0.05,
        "FEATURES.LR_FACTOR": 1,
    }
    settings[f"{HEAD}.PREDICTOR"] = "IMPPredictor"  # Motifs has a batch norm of its own
    train(few, tmp_path / "whole", settings).succeeded()
    for child in start_training(few, tmp_path / "cut", settings | {"SOLVER.IMS_PER_PASS": 1}, ranks=2):
        child.result().succeeded()
    whole, start = backbone_of(tmp_path / "whole"), pretrained()
    assert max((whole[name] - start[name]).abs().max() for name in start) > 1e-3
    torch.testing.assert_close(weights(tmp_path / "cut"), weights(tmp_path / "whole"), atol=1e-5, rtol=0)


def test_an_interrupted_run_ends_as_an_unbroken_one(few, tmp_path):
    settings = SMALL | {"SOLVER.MAX_ITER": 60, "SOLVER.MAX_EPOCHS": 0, "SOLVER.IMS_PER_BATCH": 2}
    start_training(few, tmp_path / "unbroken", settings)[0].result().succeeded()
    (child,) = start_training(few, tmp_path / "out", settings)
    replace(child.wait_for("training for"), log=tmp_path / "out/log.txt").wait_for("step 20 ").send(signal.SIGTERM)
    assert child.result().code == 143
    resumed = start_training(few, tmp_path / "out", settings)[0].result().succeeded()
    assert 20 <= int(re.search(r"from step (\d+)", resumed.err)[1]) < 60
    assert same_weights(weights(tmp_path / "out"), weights(tmp_path / "unbroken"))


def test_a_model_that_caches_its_attention_biases_takes_those_of_a_checkpoint():
    """timm 1.0 caches them, and 1.1 no longer does."""
    saved, loaded = (TimmBackbone("tiny_vit_5m_224", 64, pretrained=True) for _ in range(2))
    for name, parameter in saved.named_parameters():
        if name.endswith("attention_biases"):
            torch.nn.init.normal_(parameter)
    saved.train().eval()
    loaded.load_state_dict(saved.state_dict())
    pixels = 255 * torch.rand(1, 3, 64, 64)
    assert torch.equal(loaded.feature_map(pixels), saved.feature_map(pixels))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"FEATURES.BACKBONE": ""}, ["needs a timm model in FEATURES.BACKBONE"]),
        ({"FEATURES.BACKBONE": "resnet19"}, ["'resnet19' cannot be loaded"]),
        ({"FEATURES.FROZEN_STAGES": 6}, ["FEATURES.FROZEN_STAGES 6", "only 5 stages"]),
        ({"FEATURES.LR_FACTOR": -1}, ["FEATURES.LR_FACTOR"]),
        ({"FEATURES.IMAGE_SIZE": 32}, ["every box would get the same"]),
        ({"FEATURES.IMAGE_SIZE": 32, "FEATURES.PRETRAINED": False}, ["every box would get the same"]),
        (TASKS["sgdet"], ["DATASETS.DETECTIONS"]),
    ],
)
def test_wrong_settings_are_refused(few, tmp_path, settings, words):
    train(few, tmp_path, SMALL | settings).refused(*words)


OWN_NETWORK = """
from timm.models import register_model
from torch import nn

import nicest


class Patches(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, 8, 16, stride=16)

    def forward_features(self, pixels):
        return self.embed(pixels).relu()


@register_model
def patches(pretrained=False, **options):
    return Patches()


@nicest.register_metric("unused")
def unused(cfg, task, train):
    return None
"""


@pytest.mark.filterwarnings("ignore:Overwriting patches in registry")
@pytest.mark.parametrize("mode", [{"FEATURES.PRETRAINED": False}, {"FEATURES.MODE": "timm"}])
def test_a_network_of_ones_own_trains_again_when_it_is_edited(few, tmp_path, mode):
    """Its file also defines a part, so it is not taken for one that may have changed anything."""
    settings = SHORT | {"FEATURES.BACKBONE": "patches"} | mode
    trained = []
    for activation in ("relu", "relu", "tanh"):
        (tmp_path / "patches.py").write_text(OWN_NETWORK.replace("relu", activation))
        run = train(few, tmp_path / "out", settings, flags=["--plugin", tmp_path / "patches.py"])
        trained.append("baseline" in made(run))
    assert trained == [True, False, True]
