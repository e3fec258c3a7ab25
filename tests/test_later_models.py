"""IMP, VTransE, PE-Net and relation NMS. test_reference.py holds them to their authors' outputs."""

from math import sqrt

import numpy as np
import pytest
import torch
from helpers import (
    EVERYTHING,
    HEAD,
    TASKS,
    copy_of,
    editing,
    load_dataset,
    make_split,
    read,
    run_tiny,
    train,
    weights,
    with_detector,
)

from sgg.data.statistics import predicate_counts
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.predictions import Predictions
from sgg.models.layers.encoders import GeometryEncoder
from sgg.models.penet import matching_loss, separation_loss, similarity_loss
from sgg.tasks import Task

LATER = {
    "imp": {f"{HEAD}.PREDICTOR": "IMPPredictor", f"{HEAD}.CONTEXT_HIDDEN_DIM": 24},
    "vtranse": {f"{HEAD}.PREDICTOR": "vtranse"},
    "penet": {f"{HEAD}.PREDICTOR": "PrototypeEmbeddingNetwork", "PENET.WIDTH": 32, "PENET.EMBED_DIM": 16},
}
TDE = {f"{HEAD}.PREDICTOR": "CausalAnalysisPredictor", f"{HEAD}.CAUSAL.CONTEXT_LAYER": "vtranse"}


@pytest.mark.parametrize("model", LATER)
def test_it_learns(scenes, tmp_path, model):
    settings = {
        f"{HEAD}.PREDICT_USE_BIAS": False,
        f"{HEAD}.CONTEXT_DROPOUT_RATE": 0,
        "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM": 32,
        "FEATURES.DROPOUT": 0.1,  # the scenes are few
    }
    settings |= {"DATALOADER.SAMPLER": "without_background", "SOLVER.MAX_EPOCHS": 0, "SOLVER.MAX_ITER": 120}
    train(
        scenes, tmp_path, LATER[model] | settings | {"SOLVER.BASE_LR": 0.003 if model == "penet" else 0.01}
    ).succeeded()
    metrics = read(tmp_path / "results.json")["baseline"]
    commonest = max(row["relations"] for row in metrics["per_predicate"].values()) / metrics["protocol"]["relations"]
    assert metrics["A@20"] > 100 * commonest + 20


@pytest.mark.parametrize("model", LATER)
def test_as_experts_in_every_stage_and_on_images_without_pairs(scenes, finished, tmp_path, model):
    data = copy_of(scenes, tmp_path)
    with editing(data, "test") as document:
        document["images"] += [{"id": name, "file_name": f"{name}.jpg", "width": 99, "height": 99} for name in "ab"]
        document["annotations"].append({"id": "only", "image_id": "a", "category_id": 1, "bbox": [1, 1, 9, 9]})
    settings = {"CAME.ENABLED": True, "NICE.LABELS": finished / "nice/labels.safetensors", "TEST.IMS_PER_BATCH": 1}
    train(data, tmp_path, LATER[model] | EVERYTHING | settings | {"SOLVER.MAX_ITER": 2}).succeeded()
    assert any(".experts.2." in name for name in weights(tmp_path, "nist"))
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path, "nist").values())


@pytest.mark.parametrize("mode", ["online", "cached"])
@pytest.mark.parametrize("model", [LATER["imp"], LATER["penet"], TDE], ids=["imp", "penet", "vtranse"])
def test_sgdet(scenes, detector, tmp_path_factory, model, mode):
    settings = {"FEATURES.MODE": mode, "MODEL.PRETRAINED_DETECTOR_CKPT": detector, "SOLVER.MAX_ITER": 2}
    settings |= {"CACHE_DIR": tmp_path_factory.getbasetemp() / "later", "INPUT.FLIP": False, "DATASETS.TO_TEST": "val"}
    output = tmp_path_factory.mktemp("out")
    with_detector("train_net", scenes, output, model | TASKS["sgdet"] | settings).succeeded()
    assert read(output / "results.json")["baseline"]["mAP"] is not None
    assert "loss_refine_obj" in (output / "log.txt").read_text()


def linear(inputs, outputs, *names):
    return {
        f"{name}.{part}": shape
        for name in names
        for part, shape in (("weight", (outputs, inputs)), ("bias", (outputs,)))
    }


def mlp(inputs, hidden, outputs, *names):
    first, second = ([f"{name}.layers.{place}" for name in names] for place in (0, 1))
    return linear(inputs, hidden, *first) | linear(hidden, outputs, *second)


def imp_shapes(classes, predicates, inputs, pooling, width, **_):
    shapes = linear(width, predicates, "rel_fc") | linear(width, classes, "obj_fc")
    shapes |= linear(inputs, width, "obj_unary") | linear(pooling, width, "edge_unary")
    shapes |= linear(2 * width, 1, *(f"{gate}_w_fc.0" for gate in ("sub_vert", "obj_vert", "out_edge", "in_edge")))
    for gru in ("node_gru", "edge_gru"):
        shapes |= {f"{gru}.{name}": one.shape for name, one in torch.nn.GRUCell(width, width).state_dict().items()}
    up_dim = {} if pooling == inputs else linear(inputs, pooling, "up_dim")
    return up_dim | {f"context_layer.{name}": shape for name, shape in shapes.items()}


def penet_shapes(classes, predicates, inputs, width, hidden, embedding, **_):
    shapes = {"logit_scale": (), "rel_embed.weight": (predicates, embedding)}
    shapes |= {f"{name}.weight": (classes, embedding) for name in ("obj_embed", "obj_embed1")}
    shapes |= mlp(embedding, width // 2, width, "W_sub", "W_obj", "W_pred") | mlp(inputs, width, width, "down_samp")
    shapes |= mlp(width, width, 2 * width, "project_head") | linear(inputs, 2 * width, "post_emb")
    shapes |= linear(2 * width, width, "gate_sub", "gate_obj", "gate_pred", "vis2sem.3") | linear(
        width, 2 * width, "vis2sem.0"
    )
    shapes |= linear(width, width, "linear_sub", "linear_obj", "linear_pred", "linear_rel_rep")
    shapes |= {f"norm_{name}.{part}": (width,) for name in ("sub", "obj", "rel_rep") for part in ("weight", "bias")}
    shapes |= linear(9, 32, "pos_embed.0") | linear(32, 128, "pos_embed.2")
    shapes |= {f"pos_embed.1.{name}": one.shape for name, one in torch.nn.BatchNorm1d(32).state_dict().items()}
    return shapes | linear(inputs + embedding + 128, hidden, "lin_obj_cyx") | linear(hidden, classes, "out_obj")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("model", "shapes_of"), [("imp", imp_shapes), ("penet", penet_shapes)])
def test_an_authors_checkpoint_of_any_widths_is_tested_and_fine_tuned(scenes, tmp_path, model, shapes_of, seed):
    """No key of the authors' configs has `width` or `embedding`. The encoder is ours, so that no detector is needed."""
    inputs, pooling, width, hidden, embedding = np.random.default_rng(seed).permutation(40)[:5] + 3
    sizes = {
        "inputs": inputs,
        "pooling": pooling if seed else inputs,
        "width": width,
        "hidden": hidden,
        "embedding": embedding,
    }
    classes, predicates = map(len, vars(load_dataset(scenes).vocabulary).values())
    settings = {f"{HEAD}.PREDICTOR": LATER[model][f"{HEAD}.PREDICTOR"], "MODEL.WEIGHT": tmp_path / "model.pth"}
    settings |= {"MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM": inputs, f"{HEAD}.CONTEXT_POOLING_DIM": sizes["pooling"]}
    settings |= {f"{HEAD}.CONTEXT_HIDDEN_DIM": hidden, "SOLVER.MAX_ITER": 1, "SOLVER.TO_VAL": False}

    def save(predicates):
        torch.manual_seed(seed)
        saved = {
            f"predictor.{name}": torch.rand(shape) / 9
            for name, shape in shapes_of(classes, predicates, **sizes).items()
        }
        saved |= GeometryEncoder(inputs, classes, 0).state_dict()
        torch.save({f"roi_heads.relation.{name}": tensor for name, tensor in saved.items()}, tmp_path / "model.pth")
        return saved

    save(predicates)
    run_tiny("test_net", scenes, tmp_path / "tested", settings).succeeded()
    saved = save(predicates + 2)
    train(scenes, tmp_path / "tuned", settings).succeeded()
    theirs, ours = {
        "imp": ("context_layer.edge_unary", "context.from_pair"),
        "penet": ("gate_sub", "head.subject.gate"),
    }[model]
    tuned = weights(tmp_path / "tuned")[f"relation.{ours}.weight"]
    torch.testing.assert_close(tuned, saved[f"predictor.{theirs}.weight"], atol=0.002, rtol=0)


def test_imp_starts_from_the_prior_of_the_predicates(scenes, tmp_path):
    untrained = {"SOLVER.MAX_ITER": 1, "SOLVER.BASE_LR": 0, "SOLVER.TO_VAL": False}
    train(scenes, tmp_path, LATER["imp"] | untrained, flags=["--skip-test"]).succeeded()
    prior, counts = weights(tmp_path)["relation.head.classify.bias"].exp(), predicate_counts(load_dataset(scenes).train)
    assert (prior[1:] / prior[1:].sum()).numpy() == pytest.approx((counts[1:] + 1) / (counts[1:] + 1).sum(), rel=1e-4)
    assert prior[0] > 0.8


def test_pe_nets_losses():
    prototypes = torch.tensor([[1.0, 0], [0, 2], [3, 0]])  # squared distances: 5, 4 and 13
    assert similarity_loss(prototypes).item() == pytest.approx((sqrt(2) + 1 + sqrt(2)) / 9)
    assert separation_loss(prototypes).item() == pytest.approx((3 + 2 + 3) / 3)
    losses = matching_loss(torch.tensor([[0.0, 0], [1, 0]]), prototypes, torch.tensor([1, 0]))
    assert losses.tolist() == pytest.approx([4 - (1 + 9) / 10 + 1, 0 - (5 + 4) / 10 + 1])


@pytest.mark.parametrize(("shift", "nms", "recall"), [(2, 0, 50), (2, 0.6, 100), (15, 0.6, 50)])
def test_relation_nms_gives_twin_pairs_different_predicates(shift, nms, recall):
    """Box 1 matches box 0 at either shift, but reaches an IoU of 0.6 only at the smaller."""
    boxes = [[0, 0, 50, 50], [shift, 0, 50 + shift, 50], [100, 100, 150, 150]]
    split = make_split([(boxes, [1, 1, 2], [(0, 2, 1), (0, 2, 2)])])
    scores = np.array([[0, 0.5, 0.3, 0.2], [0, 0.4, 0.35, 0.1]])
    guess = Predictions(
        np.array([3]), np.array([2]), split.boxes, split.labels, np.ones(3), np.array([[0, 2], [1, 2]]), scores
    )
    evaluator = Evaluator(Task.PREDCLS, split, np.zeros(4, int), relation_nms=nms)
    evaluator.add(split, guess)
    assert evaluator.metrics()["R@20"] == recall
