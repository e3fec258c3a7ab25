"""The judge: its chances against known errors, and what `clean_labels` exports by them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import editing, made, make_split, nicest, row_of_boxes, run_tiny
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import nice
from nice.changes import Kind
from nice.judge import clues, verdicts
from nice.judge.chances import swap_chances
from nice.judge.clues import principal_components
from nice.judge.folds import Folds, HeldOut
from nice.judge.proposals import propose
from nice.judge.verdicts import Judge, Policy
from nice.record import load_proposals
from nicest.demo.scenes import TRUE_LABELS, write_dataset
from sgg.data.annotations import Origin
from sgg.data.readers.coco import FILE_NAME, read_coco
from sgg.errors import UserError


def noisy_world(noise, count=20_000, seed=0):
    """Pairs that each fit two of ten predicates, a perfect model of their labels, the labels and the truth."""
    rng = np.random.default_rng(seed)
    first, fits = rng.integers(10, size=count), np.zeros((count, 10))
    fits[np.arange(count), first], fits[np.arange(count), (first + 1) % 10] = 0.8, 0.2
    truth = np.where(rng.random(count) < 0.8, first, (first + 1) % 10)
    slips = rng.choice(10, count, p=noise / noise.sum())
    labels = np.where(rng.random(count) < noise.sum(), slips, truth)
    return (1 - noise.sum()) * fits + noise, labels, truth


@pytest.mark.parametrize("noise", [np.full(10, 0.02), np.geomspace(0.08, 0.001, 10), 0.1 * np.eye(10)[3]])
def test_chances_are_calibrated_wherever_mistakes_land(noise):
    probabilities, labels, truth = noisy_world(noise)
    chances = nice.judge_labels(probabilities, labels)
    is_right = np.eye(10, dtype=bool)[truth]
    bins = np.digitize(chances, [0.05, 0.5, 0.9])
    for members in (bins == number for number in range(4)):
        assert chances[members].mean() == pytest.approx(is_right[members].mean(), abs=0.05)
    assert (chances.argmax(axis=1) != truth).sum() < 0.45 * (labels != truth).sum()


@pytest.mark.parametrize("model", ["of the truth", "25 neighbours"])
def test_a_model_that_gives_zeros_finds_the_mistakes(model):
    probabilities, labels, truth = noisy_world(np.full(10, 0.01), count=4000)
    if model == "of the truth":
        probabilities = probabilities * (probabilities > 0.1)
    else:
        probabilities = np.random.default_rng(1).multinomial(25, probabilities)
    doubted = nice.judge_labels(probabilities, labels)[np.arange(4000), labels] < 0.5
    assert doubted[labels != truth].mean() > 0.6
    assert doubted[labels == truth].mean() < 0.015


@pytest.mark.parametrize("predicates", [2, 3, 5])
@pytest.mark.parametrize("spread", [0.5, 1, 2])
def test_a_few_predicates_that_are_all_possible_are_not_taken_for_mistakes(predicates, spread):
    rng = np.random.default_rng(0)
    probabilities = softmax(spread * rng.normal(size=(5000, predicates)), axis=1)
    labels = rng.multinomial(1, probabilities).argmax(axis=1)
    assert (nice.judge_labels(probabilities, labels)[np.arange(5000), labels] < 0.5).mean() < 0.01


def test_a_second_true_predicate_is_not_taken_for_a_mistake():
    probabilities, labels, _ = noisy_world(np.full(10, 1e-6))
    assert (probabilities.argmax(axis=1) != labels).mean() > 0.15
    assert nice.judge_labels(probabilities, labels)[np.arange(len(labels)), labels].min() > 0.99


@pytest.mark.parametrize("spread", [0, 0.1, 0.5, 8])
def test_a_model_that_knows_nothing_condemns_nothing(spread):
    """Be it vague, or sure and wrong."""
    rng = np.random.default_rng(0)
    labels = rng.choice(4, 2000, p=[0.85, 0.1, 0.04, 0.01])
    probabilities = np.bincount(labels) * np.exp(spread * rng.normal(size=(2000, 4)))
    assert nice.judge_labels(probabilities, labels)[np.arange(2000), labels].min() > 0.8


@given(seed=st.integers(0, 10**6), count=st.integers(0, 40), width=st.integers(1, 6), zeros=st.floats(0, 1))
def test_chances_are_a_distribution_that_follows_the_rows(seed, count, width, zeros):
    rng = np.random.default_rng(seed)
    probabilities = rng.random((count, width)) ** 4 * (rng.random((count, width)) >= zeros)
    labels, order = rng.integers(width, size=count), rng.permutation(count)
    chances = nice.judge_labels(probabilities, labels)
    assert (chances >= 0).all() and chances.sum(axis=1) == pytest.approx(np.ones(count), abs=1e-4)
    assert nice.judge_labels(probabilities[order], labels[order]) == pytest.approx(chances[order], abs=1e-4)


@pytest.mark.parametrize(
    ("probabilities", "labels", "words"),
    [
        ([[0.5, 0.5]], [0, 1], "shapes"),
        ([[2.0, -1.0]], [0], "softmax"),
        ([[np.nan, 1.0]], [0], "finite"),
        ([[0.5, 0.5]], [2], "from 0 to 1"),
    ],
)
def test_wrong_arrays_are_refused(probabilities, labels, words):
    with pytest.raises(UserError, match=words):
        nice.judge_labels(probabilities, labels)


def test_swaps_are_suspected_only_where_the_direction_is_known():
    one_in_ten = np.log(9) * np.where(np.arange(1000) % 10, 1, -1)
    chances = swap_chances(np.concatenate([one_in_ten, np.zeros(1000)]))
    assert chances[:1000:10].min() > 0.7 and chances[1:1000:10].max() < 0.02 and chances[1000:].max() < 0.1
    assert swap_chances(np.random.default_rng(0).normal(0, 5, 1000)).max() < 0.5


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    """Drawn scenes with missing and wrong labels, cleaned with no config."""
    data, output = tmp_path_factory.mktemp("spoilt"), tmp_path_factory.mktemp("judged")
    write_dataset(data, [500, 2, 2], 0, missing=0.25, coarse=0, wrong=0.1)
    with editing(data, "train") as document:
        for relation in document["rel_annotations"][::15]:
            relation["subject_id"], relation["object_id"] = relation["object_id"], relation["subject_id"]
    for image in data.glob("*/*.jpg"):
        image.unlink()
    clean(data, output).succeeded()
    return data, output


def clean(data, output, *settings):
    quick = ["REPORT", False, "JUDGE.FOLDS", 3]
    return nicest("clean_labels", "DATASETS.DIR", data, "OUTPUT_DIR", output, *quick, *settings)


def triplets(path):
    relations = read_coco(path)[0].relations
    return set(map(tuple, np.column_stack([relations.pairs, relations.predicates]).tolist()))


def judged(data, output):
    train = read_coco(data / "train" / FILE_NAME)[0]
    return train, *load_proposals(output / "cleaned/proposals.npz", train)


def test_default_cleaning_needs_no_pixels_and_leaves_the_labels_truer(spoilt):
    data, output = spoilt
    true, before, after = map(
        triplets, (data / TRUE_LABELS, data / "train" / FILE_NAME, output / "cleaned/train" / FILE_NAME)
    )
    assert len(after - true) < 0.4 * len(before - true)
    assert len((before & true) - after) < 0.015 * len(before & true)
    assert len((after - before) & true) > 0.4 * len(true - before)
    swapped = {(s, o, predicate) for s, o, predicate in true if (o, s, predicate) in before}
    assert len(swapped & after) > 0.5 * len(swapped)


def test_every_label_and_change_has_its_chance_which_decides_the_export(spoilt):
    train, changes, label_chances = judged(*spoilt)
    assert len(label_chances) == len(train.relations) and ((label_chances >= 0) & (label_chances <= 1)).all()
    assert set(np.flatnonzero(label_chances < 0.5)) <= set(changes.relations)
    assert changes.chances[changes.exported].min() >= 0.5
    assert changes.chances[changes.exported & (changes.kinds == Kind.DROPPED)].min() >= 0.75
    assert 0 < changes.chances[~changes.exported].min() < 0.5


def test_the_export_can_be_made_stricter_without_training_again(spoilt, tmp_path):
    data, output = spoilt
    run = clean(data, tmp_path, "CACHE_DIR", output / "cache", "JUDGE.MIN_CHANCE", 0.8, "JUDGE.MAX_GROWTH", 0.02)
    assert "nice-judge" not in made(run)
    train, changes, _ = judged(data, tmp_path)
    assert changes.chances[changes.exported].min() >= 0.8
    found = changes[changes.exported & (changes.reasons == "unlabelled, but people label pairs like it")]
    room = np.ceil(0.02 * np.bincount(train.relations.predicates))
    assert len(found) and (np.bincount(found.new, minlength=len(room)) <= room).all()


def folds_of(split, visual=None):
    visual = np.zeros((len(split.labels), 0), np.float32) if visual is None else visual
    return Folds(split, visual, 2, 0, torch.device("cpu"))


def expected_labels(folds, folder, epochs=2):
    folds.train(folder, epochs)
    return HeldOut(folds, folder).of_pairs(folds.split.relations.pairs, lambda said, _: said.labels)


def test_no_model_knows_the_label_that_it_judges(scenes, tmp_path):
    split = read_coco(scenes / "train" / FILE_NAME)[0]
    predicates = split.relations.predicates.copy()
    predicates[0] = predicates[0] % 14 + 1
    other = split.with_relations(replace(split.relations, predicates=predicates))
    first, second = (expected_labels(folds_of(one), tmp_path / one.fingerprint) for one in (split, other))
    assert np.array_equal(first[0], second[0]) and not np.array_equal(first, second)


def test_an_interrupted_judge_trains_only_the_missing_folds(scenes, tmp_path):
    folds = folds_of(read_coco(scenes / "train" / FILE_NAME)[0])
    whole, (kept, lost) = expected_labels(folds, tmp_path), sorted(tmp_path.iterdir())
    lost.unlink()
    written = kept.stat().st_ino
    assert np.array_equal(expected_labels(folds, tmp_path), whole) and kept.stat().st_ino == written


def test_chunks_change_no_opinion(scenes, tmp_path, monkeypatch):
    folds = folds_of(read_coco(scenes / "train" / FILE_NAME)[0])
    whole = expected_labels(folds, tmp_path)
    monkeypatch.setattr(clues, "_PAIRS_PER_CHUNK", 200)
    assert len(list(clues.chunks_of(folds.split))) > 5
    assert expected_labels(folds, tmp_path) == pytest.approx(whole, abs=1e-5)


def test_no_label_is_turned_into_a_triplet_that_nobody_wrote(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(verdicts, "swap_chances", np.ones_like)  # however sure the models are
    folds = folds_of(read_coco(scenes / "train" / FILE_NAME)[0])
    folds.train(tmp_path, 1)
    assert Judge(HeldOut(folds, tmp_path), Policy(0.5, 0.25)).swapped.max() < 0.75


def test_a_pair_with_several_labels_is_left_to_a_person(tmp_path):
    def images(count, subject, *predicates):
        return [(row_of_boxes(2), [subject, 1], [(0, 1, predicate) for predicate in predicates])] * count

    alone = images(100, 1, 1) + images(100, 2, 2) + images(100, 3, 3) + images(8, 1, 2) + images(8, 3, 2)
    folds = folds_of(make_split(alone + images(1, 1, 1, 2) + images(1, 1, 2, 3)))
    folds.train(tmp_path, 10)
    judge = Judge(HeldOut(folds, tmp_path), Policy(0.3, 0.25))
    changes = judge.decide(propose(judge))
    of_several = changes[changes.relations >= len(alone)]
    assert changes.exported.any() and of_several.chances.max() > 0.3 and not of_several.exported.any()
    assert of_several.reasons[of_several.chances.argmax()].endswith("held back, as the pair has several labels")


def test_visual_vectors_tell_what_boxes_cannot(tmp_path):
    rng = np.random.default_rng(0)
    predicates = rng.integers(1, 4, 300)
    split = make_split([(row_of_boxes(2), [1, 2], [(0, 1, predicate)]) for predicate in predicates])
    vectors = rng.normal(size=(4, 100))[predicates.repeat(2)] + rng.normal(size=(600, 100))
    for name, visual, least, most in (("with", principal_components(vectors), 0.95, 1), ("without", None, 0, 0.5)):
        guesses = expected_labels(folds_of(split, visual), tmp_path / name, epochs=5).argmax(axis=1) + 1
        assert least <= (guesses == predicates).mean() <= most


@pytest.mark.parametrize(
    "images",
    [
        [(row_of_boxes(3), [1, 1, 1], [(0, 1, 1)])],
        [(row_of_boxes(1), [1], [(0, 0, 1)])] * 3,
        [(row_of_boxes(2), [1, 2], [(0, 1, 1), (0, 1, 1), (1, 0, 2)]), (np.zeros((0, 4)), [], [])] * 2,
    ],
)
def test_too_little_data_changes_nothing(images, tmp_path):
    folds = folds_of(make_split(images))
    folds.train(tmp_path, 10)
    judge = Judge(HeldOut(folds, tmp_path), Policy(0.5, 0.25))
    assert not judge.decide(propose(judge)).exported.any() and judge.label_chances.min() > 0.5


def test_it_reads_the_vectors_that_a_config_stores(scenes, tmp_path, downloads):
    pixels = {"FEATURES.MODE": "cached", "FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}
    chances = []
    for settings in ({}, pixels):
        run = run_tiny("clean_labels", scenes, tmp_path, settings, config="configs/boxes/judge.yaml")
        assert "nice-judge" in made(run)
        chances.append(judged(scenes, tmp_path)[2])
    assert not np.array_equal(*chances)


def test_what_earlier_cleanings_mined_takes_up_a_predicates_room():
    split = make_split([(row_of_boxes(2), [1, 2], [(0, 1, 1)] * 9 + [(0, 1, 2)] * 7 + [(0, 1, 3)] * 4)])
    split.relations.origins[[0, 9, 10, 11]] = Origin.MINED
    judge = Judge.__new__(Judge)
    judge.split, judge.policy = split, Policy(0.5, max_growth=0.25)
    assert judge.room.tolist() == [0, 8 / 4 - 1, 0, 4 / 4]
