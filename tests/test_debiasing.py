"""The debiasing methods, and training on all of a pair's labels: against worked values, and through `train_net`."""

import json
from collections import Counter
from dataclasses import replace
from math import exp, log, sqrt

import numpy as np
import pytest
import torch
from helpers import (
    HEAD,
    MODELS,
    ROOT,
    TASKS,
    TINY,
    as_arguments,
    copy_of,
    editing,
    image_rng,
    labelled,
    made,
    make_split,
    nicest,
    read,
    row_of_boxes,
    train,
    weights,
    write_detections,
)
from under_ranks import without_batch_statistics

from nicest.build.training import build_objective, build_sampler
from nicest.config import load_config
from nicest.run.pipeline import training_of
from nicest.run.stages.cleaning import CleanedLabels
from nicest.run.workspace import Workspace
from sgg.data.batching.sampling import PairSampler
from sgg.models.context import Contextual
from sgg.models.dlfe import LabelFrequencyHead
from sgg.models.heads import Head, PairScores
from sgg.models.model import Outputs
from sgg.objectives.cogtree import biased_confusion, tree_from
from sgg.objectives.gcl import classifier_sizes


def config(settings):
    return load_config(None, as_arguments({f"{HEAD}.PREDICT_USE_BIAS": False, **settings}))


def split_of(triplets, predicates="abcd"):
    """One image for each of the counted (subject class, object class, predicate)."""
    images = [(row_of_boxes(2), [s, o], [(0, 1, p)]) for (s, o, p), count in triplets.items() for _ in range(count)]
    return make_split(images, predicates=tuple(predicates))


def batch_of(predicates, size=5):
    """Pairs of an object of class 1 and one of class 2."""
    due = torch.bincount(torch.tensor(predicates), minlength=size).float()
    pairs = torch.tensor([[0, 1]] * len(predicates))
    return replace(labelled([0] * len(predicates)), predicates=torch.tensor(predicates), pairs=pairs, due_labels=due)


def losses_of(objective, probabilities, predicates, classes=(1, 2)):
    """Every pair has the same `probabilities`."""
    logits = torch.tensor([probabilities] * len(predicates)).log()
    outputs = Outputs(Contextual(None, None, torch.tensor(classes)), PairScores(logits, torch.zeros(len(logits), 1)))
    return {name: loss.item() for name, loss in objective(outputs, batch_of(predicates, len(probabilities))).items()}


@pytest.mark.parametrize(
    ("settings", "classes", "prior"),
    [
        ({"RTPB.BIAS": "count"}, (1, 2), [1 / 3, 0.76, 0.26, 0.01]),
        ({"RTPB.POWER": 0.5}, (1, 2), [1 / 3, sqrt(3) / (1 + sqrt(3)) + 0.01, 1 / (1 + sqrt(3)) + 0.01, 0.01]),
        ({"RTPB.BIAS": "valid"}, (1, 2), [1 / 3, 2 / 3 + 0.01, 1 / 3 + 0.01, 0.01]),
        ({"RTPB.BIAS": "pair"}, (1, 2), [1 / 3, 1 / 3 + 0.01, 2 / 3 + 0.01, 1]),
        ({"RTPB.BIAS": "pair"}, (3, 3), [1 / 3, 1, 1, 1]),
        ({"RTPB.BIAS": "estimated"}, (1, 2), [1 / 3, sqrt(6) / (2 + sqrt(6)) + 0.01, 2 / (2 + sqrt(6)) + 0.01, 1]),
    ],
)
def test_rtpb(settings, classes, prior):
    split = split_of({(1, 2, 1): 1, (1, 2, 2): 2, (1, 3, 1): 5}, "abc")
    objective = build_objective(config({"RTPB.EPSILON": 0.01, **settings}), "rtpb", split)
    resisted = np.array([0.4, 0.3, 0.2, 0.1]) * prior
    expected = -log(resisted[0] * resisted[2] / resisted.sum() ** 2) / 2
    assert losses_of(objective, [0.4, 0.3, 0.2, 0.1], [0, 2], classes) == {"loss_rel": pytest.approx(expected)}


@pytest.mark.parametrize(
    ("counts", "sizes"),
    [
        ([100, 25, 24, 6, 5, 0], [2, 4, 6]),
        ([9, 8, 7], [3]),
        ([3000, 7, 1], [1, 3]),  # a quarter of 7 is under a 1,500th of the pairs, so that group is the last
    ],
)
def test_gcl_groups(counts, sizes):
    assert classifier_sizes(np.array(counts), 4) == sizes


def test_gcl():
    # The first classifier knows c and a, whose median count is 30. The second knows all, with a median of 12.
    split = split_of({(1, 2, 3): 40, (1, 2, 1): 20, (1, 2, 4): 4, (1, 2, 2): 2})
    objective = build_objective(config({"GCL.DISTILLATION": 2}), "gcl", split)
    first = {"classify.weight": torch.zeros(3, 1), "classify.bias": torch.tensor([0.5, 0.125, 0.375]).log()}
    objective.earlier[0].load_state_dict(first)
    divergence = 0.25 * log(0.25 / 0.6) + 0.75 * log(0.75 / 0.4)  # between c and a
    assert losses_of(objective, [0.35, 0.2, 0.1, 0.3, 0.05], [0, 3, 1, 2]) == pytest.approx(
        {
            "loss_group_1": -(0.5 * log(0.5) + 0.75 * log(0.125) + log(0.375) + log(0.5)) / 3.25,
            "loss_group_2": -(0.5 * log(0.35) + 0.3 * log(0.3) + 0.6 * log(0.2) + log(0.1)) / 2.4,
            "loss_group_distillation": 2 * divergence * (0.1 * 0.5 + 0.3 + 0.6 + 0.1 * 1) / 2.4,
        }
    )


def test_a_gcl_classifier_has_the_frequency_bias_of_its_own_predicates():
    touching = [[0, 0, 20, 20], [5, 5, 30, 30]]
    split = make_split([(touching, [1, 2], [(0, 1, predicate)]) for predicate in [2] * 9 + [1]])
    objective = build_objective(config({f"{HEAD}.PREDICT_USE_BIAS": True}), "gcl", split)
    expected = [log(11 / 20 + 0.001), log(9 / 20 + 0.001)]  # the background counts each touching pair, and one more
    assert objective.earlier[0].frequency.bias[1, 2].tolist() == pytest.approx(expected, abs=1e-6)


def test_cogtree_builds_its_tree_from_the_mistakes_of_a_biased_guess():
    counts = np.array([[0, 9, 0, 2, 0, 0, 0], [0, 0, 5, 1, 1, 0, 0], [0, 0, 0, 0, 0, 3, 0], [0, 0, 1, 0, 0, 1, 0]])
    confusion = biased_confusion(counts)
    guessed = {(1, 1): 9, (2, 2): 5, (2, 5): 1, (3, 1): 2, (3, 2): 1, (4, 2): 1, (5, 5): 3, (5, 2): 1}
    assert {cell: count for cell, count in np.ndenumerate(confusion) if count} == guessed
    # 5 is no other's usual guess, so it is no concept. 6 never occurs, and joins the commonest.
    assert tree_from(confusion) == {1: [3, 6], 2: [4, 5]}
    assert tree_from(np.diag([0, 4, 2])) == {1: [], 2: []}


def test_cogtree(tmp_path):
    (tmp_path / "tree.json").write_text(json.dumps({"a": ["b", "c"], "d": []}))
    split = split_of({(1, 2, 1): 100, (1, 2, 2): 2, (1, 2, 3): 1, (1, 2, 4): 100})
    settings = {"COGTREE.TREE": tmp_path / "tree.json", "COGTREE.BETA": 0.5, "COGTREE.WEIGHT": 3}
    objective = build_objective(config(settings), "cogtree", split)
    background, a, b, c, d = 0.5, 0.5, 2 / 3, 1, 0.5  # (1 - 0.5) / (1 - 0.5^count)
    logits = [0, 1, 2, 6, 4]
    total = sum(map(exp, logits))

    def choosing(own, other):
        return log(1 + exp(other - own))

    # The labels are the background, a, b and d. The root's first branch has the mean logit 3, and the fine one 4.
    abc, bc = (a + b + c) / 3, (b + c) / 2
    root = (2 * abc * choosing(3, 4) + d * choosing(4, 3)) / (2 * abc + d)
    coarse_or_fine = (a * choosing(1, 4) + bc * choosing(4, 1)) / (a + bc)
    nodes = (1.4 * root + 1.3 * coarse_or_fine + 1.2 * choosing(2, 6)) / 3
    assert losses_of(objective, [exp(logit) / total for logit in logits], [0, 1, 2, 4]) == pytest.approx(
        {
            "loss_rel": log(total) - (a * 1 + b * 2 + d * 4) / (background + a + b + d),
            "loss_tree": 3 * nodes * (3 + 2 + 1) / (3 * 3 / 2),  # 3 labelled pairs pass the 3 nodes 6 times
        },
        rel=1e-5,
    )


class GivenLogits(Head):
    def forward(self, contextual, regions, pairs, pair_vectors):
        return PairScores(pair_vectors, pair_vectors)


@pytest.mark.parametrize("power", [1, 0.5])
def test_dlfe(power):
    head = LabelFrequencyHead(GivenLogits(), outputs=3, momentum=0.5, power=power)
    given = torch.tensor([[0.5, 0.4, 0.1], [0.7, 0.2, 0.1], [0.9, 0.05, 0.05]])
    scores = head(None, None, None, given.log())
    assert torch.equal(scores.logits, given.log())
    head.after_step({name: value.numpy() for name, value in head.losses(scores, labelled([1, 1, 0])).items()})
    assert head.label_frequencies.tolist() == pytest.approx([1, (0.03 + 0.3) / 2, 0.03])

    recovered = head.eval()(None, None, None, given.log()).logits.softmax(dim=1)[:, 1:]
    expected = given[:, 1:] / torch.tensor([0.165, 0.03]) ** power
    torch.testing.assert_close(recovered / 0.03**power, expected, rtol=1e-3, atol=0)  # one factor for all pairs


def test_a_weaker_effect_lies_between_the_plain_logits_and_tdes_and_trains_nothing(scenes, tmp_path):
    def run_with(**causal):
        settings = {f"{HEAD}.CAUSAL.{key}": value for key, value in causal.items()}
        settings |= {"TEST.SAVE_PREDICTIONS": True, "SOLVER.TO_VAL": False}
        run = train(scenes, tmp_path, settings, "configs/boxes/motifs_tde.yaml")
        saved = np.load(tmp_path / "baseline/predictions.npz")
        logits = np.log(np.concatenate([saved[name] for name in saved if name.endswith("predicate_scores")]))
        return logits - logits[:, :1], made(run)

    (plain, _), (whole, _) = run_with(EFFECT_TYPE="none"), run_with(EFFECT_STRENGTH=1)
    weaker, stages = run_with(EFFECT_STRENGTH=0.25)
    assert weaker == pytest.approx(0.75 * plain + 0.25 * whole, abs=1e-3) and np.abs(plain - whole).max() > 0.1
    assert stages == {"baseline-test"}


def test_bi_level():
    # Of 360 pairs, b has 40 and c has 10, so under a threshold of 4 / 9 they are repeated 2 and 4 times.
    three = (row_of_boxes(3), [1, 1, 1], [(0, 1, 1), (1, 2, 2), (2, 0, 3)])
    one = [(row_of_boxes(2), [1, 1], [(0, 1, predicate)]) for predicate in [1] * 300 + [2] * 30]
    split = make_split([three] * 10 + one)
    settings = {"DATALOADER.SAMPLER": "bi_level", "BI_LEVEL.THRESHOLD": 4 / 9, "BI_LEVEL.DROP_RATE": 0.8}
    sampler = build_sampler(config(settings), split)
    assert np.bincount(sampler.epoch(np.arange(340))).tolist() == [4] * 10 + [1] * 300 + [2] * 30

    visits = split.select(np.repeat([0, 10], 1000))
    drawn, _ = sampler(visits, image_rng(visits))
    kept = np.bincount(drawn.predicates[drawn.pairs[:, 0] < 3000]) / 1000
    assert kept[1:3] == pytest.approx([1 - 0.8 * 3 / 4, 1 - 0.8 * 2 / 4], abs=0.04)
    assert (kept[0], kept[3]) == (3, 1)  # no dropped pair becomes background
    assert (drawn.predicates[drawn.pairs[:, 0] >= 3000] == 1).sum() == 1000


def test_bi_level_rounds_by_the_seed():
    split = split_of({(1, 2, 1): 8, (1, 2, 2): 1})
    settings = {"DATALOADER.SAMPLER": "bi_level", "BI_LEVEL.THRESHOLD": 0.25}  # b asks for 1.5 visits
    visits = [len(build_sampler(config(settings | {"SEED": seed}), split).epoch(np.array([8]))) for seed in range(8)]
    assert set(visits) == {1, 2}


def rows_by_pair(sampler, drawn):
    rows = {}
    for pair, predicate, weight in zip(drawn.pairs.tolist(), drawn.predicates, sampler.row_weights(drawn), strict=True):
        rows.setdefault(tuple(pair), Counter())[predicate] += weight
    return rows


@pytest.mark.parametrize("seed", range(4))
def test_all_labels_of_a_pair_are_drawn_together_and_share_its_weight(seed):
    truth = make_split([(row_of_boxes(3), [1, 2, 3], [(0, 1, 1), (0, 1, 2), (0, 1, 3), (1, 2, 1), (1, 2, 3)])])
    labels = {(0, 1): dict.fromkeys([1, 2, 3], 1 / 3), (1, 2): {1: 0.5, 3: 0.5}}
    sampler = PairSampler(pairs_per_image=4, all_labels=True)
    rows = rows_by_pair(sampler, sampler(truth, image_rng(truth, seed))[0])
    (pair,) = rows.keys() & labels.keys()  # the budget counts pairs, and not labels
    assert rows.pop(pair) == labels[pair] and list(rows.values()) == [{0: 1}] * 3

    detected = truth.with_objects(np.array([6]), truth.boxes[[0, 0, 0, 1, 1, 1]], np.array([1, 1, 1, 2, 2, 2]))
    sampler = PairSampler(pairs_per_relation=2, with_background=False, all_labels=True)
    rows = rows_by_pair(sampler, sampler.among_detections(truth, detected, image_rng(truth, seed))[0])
    assert list(rows.values()) == [labels[0, 1]] * 2


# Plain SGD without dropout, so that a weight's change is its gradient.
PLAIN = {
    "SOLVER.OPTIMIZER": "SGD",
    "SOLVER.IMS_PER_BATCH": 5,
    "SOLVER.MAX_ITER": 2,
    "SOLVER.BASE_LR": 0.02,
    "SOLVER.TO_VAL": False,
    "FEATURES.DROPOUT": 0,
    f"{HEAD}.CONTEXT_DROPOUT_RATE": 0,
}


def trained(data, output, settings, recipe="baseline"):
    with without_batch_statistics():
        train(data, output, PLAIN | settings, f"configs/boxes/{recipe}.yaml", ["--skip-test"]).succeeded()
    return weights(output)


def distance(first, second):
    return max((first[name] - second[name]).abs().max().item() for name in first)


def with_labels(scenes, folder, predicates):
    """A copy in which every labelled pair has these predicates, by their places in the list."""
    data = copy_of(scenes, folder)
    with editing(data, "train") as document:
        ids = [document["rel_categories"][place]["id"] for place in predicates]
        pairs = {(one["subject_id"], one["object_id"]): one for one in document["rel_annotations"]}
        relations = [one | {"predicate_id": predicate} for one in pairs.values() for predicate in ids]
        document["rel_annotations"] = [one | {"id": number} for number, one in enumerate(relations)]
    return data


def test_the_gradient_of_all_labels_is_the_mean_of_each_labels(scenes, tmp_path):
    one_step = {"SOLVER.MAX_ITER": 1, "SOLVER.GRAD_NORM_CLIP": 0, f"{HEAD}.PREDICT_USE_BIAS": False}
    one_step[f"{HEAD}.PREDICTOR"] = "IMPPredictor"  # its messages run along the pairs, and must do so once
    # IMP starts from the labels' prior, which differs among these copies.
    trained(scenes, tmp_path / "start", one_step)
    one_step["MODEL.WEIGHT"] = tmp_path / "start/baseline/model.safetensors"
    each = [trained(with_labels(scenes, tmp_path / str(n), [n]), tmp_path / str(n), one_step) for n in range(3)]
    mean = {name: sum(one[name] for one in each) / 3 for name in each[0]}
    data = with_labels(scenes, tmp_path, [0, 1, 2])
    together = trained(data, tmp_path, one_step | {"DATALOADER.ALL_LABELS": True, "SOLVER.IMS_PER_PASS": 2})
    assert distance(together, mean) < 1e-6 < 1e-4 < distance(together, each[0])


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("gcl", MODELS["motifs_tde"] | {"DATALOADER.ALL_LABELS": True}),
        ("cogtree", {"CAME.ENABLED": True, "COGTREE.BETA": 0.9}),
        ("dlfe", MODELS["vctree"]),
        ("bi_level", TASKS["sgdet"] | {"LOSS.NAME": "rtpb", "RTPB.BIAS": "pair", "DATALOADER.ALL_LABELS": True}),
    ],
)
def test_cutting_a_step_into_microbatches_changes_nothing(scenes, tmp_path, recipe, settings):
    if recipe == "bi_level":
        settings = settings | {"DATASETS.DETECTIONS": write_detections(scenes, tmp_path / "boxes.json")}
    whole = trained(scenes, tmp_path / "whole", settings, recipe)
    parts = trained(scenes, tmp_path / "parts", settings | {"SOLVER.IMS_PER_PASS": 2}, recipe)
    for name in [name for name in whole if name.endswith((".value", ".updates"))]:  # running means go by microbatch
        del whole[name]
    assert distance(whole, parts) < 1e-5


def test_a_dlfe_checkpoint_predicts_alone_but_teaches_nobody(scenes, tmp_path):
    train(scenes, tmp_path, {"SOLVER.TO_VAL": False}, "configs/boxes/dlfe.yaml").succeeded()
    assert len(weights(tmp_path)["relation.head.label_frequencies"].unique()) > 3
    checkpoint = tmp_path / "baseline/model.safetensors"
    nicest("test_net", "MODEL.WEIGHT", checkpoint, "DATASETS.DIR", scenes, "OUTPUT_DIR", tmp_path / "alone").succeeded()
    assert read(tmp_path / "alone/metrics.json")["Mean"] == read(tmp_path / "results.json")["baseline"]["Mean"]
    distilled = {"PIPELINE.STAGES": "baseline,nist", "NIST.TAIL_TEACHER": checkpoint}
    train(scenes, tmp_path / "student", distilled).refused("NIST.TAIL_TEACHER", "dlfe")


def test_a_cleaner_learns_from_a_model_without_dlfe(scenes, tmp_path):
    def cleaning_key(head):
        settings = TINY | {"CLEANING.METHOD": "ietrans", "DATASETS.DIR": scenes, "OUTPUT_DIR": tmp_path}
        cfg = load_config(ROOT / "configs/boxes/baseline.yaml", as_arguments(settings | {f"{HEAD}.HEAD": head}))
        return CleanedLabels(training_of(Workspace(cfg))).artifact.key

    assert cleaning_key("dlfe") == cleaning_key("")


@pytest.mark.parametrize(
    ("recipe", "settings", "words"),
    [
        ("gcl", {"CAME.ENABLED": True}, ["GCL", "CAME"]),
        ("dlfe", {"PIPELINE.STAGES": "baseline,nice,nist"}, ["DLFE", "NIST"]),
        ("dlfe", {f"{HEAD}.PREDICTOR": "FrequencyPredictor"}, ["DLFE", "no step"]),
    ],
)
def test_what_cannot_be_combined_is_refused(scenes, tmp_path, recipe, settings, words):
    train(scenes, tmp_path, settings, f"configs/boxes/{recipe}.yaml").refused(*words)


@pytest.mark.parametrize(
    ("tree", "words"),
    [(["a"], "must list"), ({"a": ["e"]}, "'e' is no"), ({"a": ["b"]}, "'c' 0 times"), ({"a": ["a"]}, "'a' 2 times")],
)
def test_a_wrong_tree_is_refused(tmp_path, tree, words):
    (tmp_path / "tree.json").write_text(json.dumps(tree))
    with pytest.raises(ValueError, match=f"tree.json.*{words}"):
        build_objective(config({"COGTREE.TREE": tmp_path / "tree.json"}), "cogtree", split_of({(1, 2, 1): 1}))
