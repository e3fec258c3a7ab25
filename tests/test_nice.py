"""NICE's equations against worked values, and its steps through `train_net`."""

import json
import tracemalloc
from collections import Counter
from dataclasses import replace
from math import exp, log

import numpy as np
import pytest
import torch
from helpers import ROOT, labelled, load_dataset, make_split, row_of_boxes, train
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import nice
from nice import distances, pos_nsd
from nice.neg_nsd import ConfidenceObjective, candidate_pairs, confidence_loss
from nice.nsc import Kernel, Votes
from nice.record import load_labels
from nice.steps import backed_by_people, pick_labels
from nicest.config import load_config
from sgg.data.annotations import Origin, Relations
from sgg.data.statistics import triplet_types
from sgg.losses import BinaryCrossEntropy, CrossEntropy
from sgg.models.heads import PairScores
from sgg.models.model import Outputs

MINES_ALL = {
    "NICE.NEG_NSD.GROUPS": "head,body,tail",
    "NICE.NEG_NSD.THRESHOLDS": "0,0,0",
    "NICE.NEG_NSD.MAX_MINED_SHARE": -1,
}


def test_confidence_loss_equations_2_and_3():
    p, c = torch.tensor([[0.2, 0.8], [0.6, 0.4]]), torch.tensor([0.25, 0.5])
    weights, batch = torch.tensor([1, 1 / 10, 1 / 30]), labelled([1, 2], draws=[0.4, 0.6])  # the first gets the hint
    fit, penalty = confidence_loss(p.log(), c.logit(), batch, weights)
    # The hint lifts 0.2 to 0.25 * 0.2 + 0.75 = 0.8, and that pair weighs three times the other.
    assert fit.item() == pytest.approx(-(0.75 * log(0.8) + 0.25 * log(0.4)))
    assert penalty.item() == pytest.approx(-(log(0.25) + log(0.5)) / 2)


@pytest.mark.parametrize(("confidence", "divisor"), [(0.9, 1.01), (0.5, 0.99)])
def test_lambda_steers_the_penalty_and_is_saved(confidence, divisor):
    objective = ConfidenceObjective(np.array([0, 5, 5]))
    outputs = Outputs(
        None, PairScores(torch.zeros(1, 2), None, extras={"confidence": torch.tensor([confidence]).logit()})
    )
    losses = {name: loss.item() for name, loss in objective(outputs, labelled([1])).items()}
    assert losses["loss_confidence"] == pytest.approx(-0.1 * log(confidence))
    objective.after_step(losses)
    assert objective.state_dict()["penalty_weight"].item() == pytest.approx(0.1 / divisor)


def test_candidates_overlap_and_are_unannotated():
    split = make_split([([[0, 0, 20, 20], [10, 10, 30, 30], [90, 90, 99, 99]], [1, 1, 1], [(0, 1, 1)])])
    assert candidate_pairs(split).tolist() == [[1, 0]]


def test_one_label_is_picked_for_each_pair():
    split = make_split([(row_of_boxes(2), [1, 1], [(0, 1, 1), (0, 1, 2), (1, 0, 3)])])
    assert {tuple(pick_labels(split, seed).relations.predicates) for seed in range(12)} == {(1, 3), (2, 3)}


def test_local_density_equations_4_and_5():
    # The 16 distances, sorted: 0 0 0 0 1 1 2 2 3 3 4 4 6 6 7 7.
    points = [[0], [1], [3], [7]]
    assert nice.local_density(points, 0.25).tolist() == [0, 0, 0, 0]  # cutoff 0
    assert nice.local_density(points, 0.5).tolist() == [1, 1, 0, 0]  # cutoff 2
    assert nice.local_density(points, 0.75).tolist() == [2, 2, 2, 0]  # cutoff 4
    assert nice.local_density(points[:1], 0.5).tolist() == [0]
    assert nice.local_density(np.zeros((0, 3)), 0.5).tolist() == []


def plain_density(points, quantile):
    distances = cdist(points, points, "sqeuclidean")
    cutoff = np.sort(distances, axis=None)[max(int(distances.size * quantile) - 1, 0)]
    np.fill_diagonal(distances, np.inf)
    return (distances < cutoff).sum(axis=1)


@given(
    seed=st.integers(0, 10**6),
    count=st.sampled_from([2, 3, 17, 300, 900]),
    quantile=st.sampled_from([0, 0.001, 0.125, 0.25, 0.5, 1]),
    kind=st.sampled_from(["normal", "grid", "copies", "far away", "outlier"]),
)
def test_local_density_equals_the_plain_version(seed, count, quantile, kind):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(count, 5)).astype(np.float32)
    if kind == "outlier":
        points[0] *= 1e4
    points = {"grid": (2 * points).round(), "copies": points[rng.integers(count, size=count) ** 2 // count]}.get(
        kind, points
    )
    points = points + 1000 * (kind == "far away")
    assert np.array_equal(nice.local_density(points, quantile), plain_density(points, quantile))


def test_local_density_across_blocks():
    points = np.random.default_rng(0).gamma(1, size=(4500, 12)).astype(np.float32)
    assert np.array_equal(nice.local_density(points, 0.125), plain_density(points, 0.125))


def test_density_subsets():
    assert nice.density_subsets([0, 1, 50, 51, 100, 101, 150, 151]).tolist() == [3, 3, 2, 2, 1, 1, 0, 0]
    assert nice.density_subsets([0, 0, 5, 9, 9]).tolist() == [0] * 5


def corrected(neighbours, old=1, **options):
    """A noisy sample at 0, among clean ones given as (position, predicate), and two that may not vote."""
    positions, predicates = zip(*neighbours, strict=True) if neighbours else ((), ())
    features = np.array([0, 0.1, 0.1, *positions])[:, None]
    class_pairs = [(1, 2), (2, 1), (1, 2)] + [(1, 2)] * len(neighbours)
    new, shares = nice.correct_labels(
        features, [old, 9, 9, *predicates], class_pairs, [3, 0, 1] + [0] * len(neighbours), **options
    )
    assert new[1:].tolist() == [9, 9, *predicates] and (shares[1:] == 1).all()
    return new[0], shares[0]


W10, W20, W30 = exp(-10 / 200), exp(-20 / 200), exp(-30 / 200)


@pytest.mark.parametrize(
    ("neighbours", "expected"),
    [
        ([], (1, 1)),
        ([(10, 1), (20, 1), (30, 2), (99, 2)], (1, 1)),
        ([(10, 2), (20, 1), (30, 1)], (2, 0.5)),
        ([(10, 1), (20, 2), (30, 2)], (1, 1)),
        ([(10, 1), (20, 2), (30, 2), (99, 1)], (2, (W20 + W30) / (W10 + W20 + W30))),
        ([(10, 3), (20, 2), (30, 2), (99, 1)], (2, (W20 + W30) / (W20 + W30 + 1))),
    ],
)
def test_correction_equations_6_to_8(neighbours, expected):
    assert corrected(neighbours) == pytest.approx(expected)


def test_the_papers_kernel():
    weight = 2 * exp(-((10 - 4) ** 2) / 50) + 2 * exp(-((20 - 4) ** 2) / 50)
    result = corrected([(10, 2), (20, 2), (30, 3), (99, 1)], kernel=Kernel(gaussian=True, a=2, b=4, c=5))
    assert result == pytest.approx((2, weight / (weight + 1)))


@pytest.mark.parametrize("gaussian", [False, True])
def test_far_neighbours_do_not_underflow(gaussian):
    neighbours = [(1e6, 2), (-1e6, 2), (1e6, 1), (2e6, 1)]
    assert corrected(neighbours, kernel=Kernel(gaussian)) == pytest.approx((2, 2 / 3))


def test_soft_label_losses_equation_9():
    logits, batch = torch.tensor([[0.1, 0.6, 0.3]]).log(), labelled([1], [2], [0.25])
    assert CrossEntropy()(logits, batch).item() == pytest.approx(-0.75 * log(0.6) - 0.25 * log(0.3))
    expected = -log(0.9) - (0.75 * log(0.6) + 0.25 * log(0.4)) - (0.25 * log(0.3) + 0.75 * log(0.7))
    assert BinaryCrossEntropy()(logits, batch).item() == pytest.approx(expected)


def test_equation_9_survives_a_confident_mistake():
    logits = torch.tensor([[200.0, 0, -200]], requires_grad=True)
    loss = BinaryCrossEntropy()(logits, labelled([1]))
    loss.backward()
    assert loss.item() == pytest.approx(400)
    assert logits.grad[0].tolist() == pytest.approx([2, -2, 0])


def test_matches_the_authors_code(reference):
    recorded = np.load(reference / "nice.npz")
    features, predicates = recorded["features"], recorded["predicates"]
    for predicate in np.unique(predicates):
        densities = nice.local_density(features[predicates == predicate], recorded["quantiles"][predicate])
        assert np.array_equal(densities, recorded["densities"][predicates == predicate])
    new, shares = nice.correct_labels(features, predicates, recorded["class_pairs"], recorded["subsets"])
    assert np.array_equal(new, recorded["new_predicates"])
    assert shares == pytest.approx(recorded["new_weights"], abs=1e-4)


@pytest.fixture(scope="module")
def clean(scenes, tmp_path_factory):
    output = tmp_path_factory.mktemp("nice")

    def run(settings):
        train(scenes, output, {"PIPELINE.STAGES": "nice", **settings}).succeeded()
        changes = [json.loads(line) for line in (output / "nice/changes.jsonl").read_text().splitlines()]
        changes = [change for change in changes if change["change"] != "doubted"]  # those are the judge's
        return load_labels(output / "nice/labels.safetensors", load_dataset(scenes).train).relations, changes

    return run


@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        ({}, {"mined", "corrected"}),
        ({"NICE.NEG_NSD.ENABLED": False}, {"corrected"}),
        ({"NICE.POS_NSD.ENABLED": False}, {"mined"}),
        ({"NICE.NSC.ENABLED": False}, {"mined", "dropped"}),
        ({"NICE.NEG_NSD.ENABLED": False, "NICE.POS_NSD.ENABLED": False}, set()),
    ],
)
def test_each_step_can_be_switched_off(clean, scenes, settings, kinds):
    relations, changes = clean(settings)
    assert {change["change"] for change in changes} == kinds
    assert all(change["reason"] and change["old"] != change["new"] for change in changes)
    # The log has a line for each relation that was changed, and all else is as annotated.
    last = {change["relation"] for change in changes}
    original = load_dataset(scenes).train.relations
    mined_and_dropped = (relations.origins == Origin.DROPPED) & ~np.isin(relations.ids, original.ids)
    assert len(changes) == len(last) == ((relations.origins != Origin.ANNOTATED) & ~mined_and_dropped).sum()
    assert sum(change["trained"] and change["change"] != "dropped" for change in changes) == (
        np.isin(relations.origins, [Origin.MINED, Origin.CORRECTED]).sum()
    )
    untouched = relations[relations.origins == Origin.ANNOTATED]
    assert np.array_equal(untouched.predicates, original[~np.isin(original.ids, list(last))].predicates)


def test_soft_and_hard_labels(clean):
    (soft, _), (hard, _) = clean({}), clean({"NICE.NSC.SOFT_LABELS": False})
    assert np.array_equal(soft.predicates, hard.predicates)
    assert np.array_equal(soft.second_shares > 0, soft.origins == Origin.CORRECTED)
    assert not hard.second_shares.any()


def test_mining_obeys_equation_1_and_its_cap(clean, scenes):
    def confidences(threshold, cap):
        settings = {
            "GROUPS": "head,body,tail",
            "THRESHOLDS": f"{threshold},{threshold},{threshold}",
            "MAX_MINED_SHARE": cap,
        }
        _, changes = clean({f"NICE.NEG_NSD.{key}": value for key, value in settings.items()})
        return sorted(change["confidence"] for change in changes if change["change"] == "mined")

    annotated, everything = load_dataset(scenes).train, confidences(0, -1)
    assert len(everything) == len(candidate_pairs(annotated))
    assert confidences(everything[-10], -1) == everything[-10:]
    assert confidences(0, 0.1) == everything[-int(0.1 * len(annotated.relations)) :]


def test_only_the_named_groups_are_mined(clean):
    groups = {"GROUPS.HEAD": "on", "GROUPS.TAIL": "riding,wearing,holding,behind,lying on,sniffing"}
    _, changes = clean(groups | {"NICE.POS_NSD.ENABLED": False})
    mined = {change["new"] for change in changes if change["change"] == "mined"}
    assert mined and mined <= {"riding", "wearing", "holding", "behind", "lying on", "sniffing"}


def test_only_triplets_that_people_labelled_are_mined_and_in_proportion(clean, scenes, monkeypatch):
    monkeypatch.setattr(nice.steps, "MINED_PER_LABEL", 1)
    annotated = load_dataset(scenes).train

    def beyond_the_labels(settings):
        relations, _ = clean(MINES_ALL | {"NICE.POS_NSD.ENABLED": False} | settings)
        mined = Counter(triplet_types(annotated.with_relations(relations[relations.origins == Origin.MINED])))
        assert mined
        return mined - Counter(triplet_types(annotated))

    assert beyond_the_labels({}) and not beyond_the_labels({"NICE.PLAUSIBLE_ONLY": True})


@pytest.mark.parametrize(
    ("voters", "expected"),
    [([1, 2, 4], [1, 2]), ([1, 2, -1], [1, 2]), ([1, 3, 4], [2, 2])],
    ids=["the annotated voter dissents", "all are mined", "an annotated voter agrees"],
)
def test_no_persons_label_is_changed_on_mined_votes_alone(voters, expected):
    """Samples 0 and 5 are outvoted alike, and the second is itself mined."""
    mined = np.array([0, 1, 1, 0, 0, 1, 0], np.int8)
    samples = replace(Relations.hard(np.zeros((7, 2)), np.array([1, 2, 2, 2, 3, 1, 2])), origins=mined * Origin.MINED)
    neighbours = np.full((7, 3), -1)
    neighbours[[0, 5]] = voters
    votes = backed_by_people(samples, Votes(np.array([2, 2, 2, 2, 3, 2, 2]), np.full(7, 0.6), neighbours))
    assert votes.predicates[[0, 5]].tolist() == expected


def test_the_papers_recipes_keep_the_papers_labels():
    for path in [*ROOT.glob("configs/vg*/*nice*.yaml"), ROOT / "configs/vg/base.yaml"]:
        assert not load_config(path).NICE.PLAUSIBLE_ONLY


def test_an_empty_tail_is_told_and_trains_no_miner(scenes, tmp_path):
    run = train(scenes, tmp_path, {"PIPELINE.STAGES": "nice", "GROUPS.TAIL_SHARE": 0}).succeeded()
    assert "NICE mines nothing: no predicate with a training label is in NICE.NEG_NSD.GROUPS ['tail']" in run.err
    assert "neg-nsd" not in run.err


def test_a_config_with_a_retired_setting_still_opens(tmp_path):
    (tmp_path / "config.yaml").write_text("NICE: {NEG_NSD: {IN_TURNS: true, MAX_MINED_SHARE: 0.8}}")
    assert load_config(tmp_path / "config.yaml").NICE.NEG_NSD.MAX_MINED_SHARE == 0.8


def test_pos_nsd_copies_no_predicates_features_whole(monkeypatch):
    """Every rank would hold such a copy."""
    monkeypatch.setattr(distances, "BLOCK", 128)
    features = np.random.default_rng(0).standard_normal((1200, 4096), np.float32)
    expected = pos_nsd.density_subsets(pos_nsd.local_density(features[1:], 0.25))  # and sklearn is now imported
    tracemalloc.start()
    _, subsets = pos_nsd.screen(features, np.sign(np.arange(1200)), np.array([0.5, 0.25]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(subsets[1:], expected) and peak < features.nbytes / 2
