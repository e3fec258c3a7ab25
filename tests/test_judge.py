"""The judge: its chances against known errors, and what `clean_labels` exports by them."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tiny_detectors
import torch
from helpers import editing, made, make_split, nicest, read, row_of_boxes, run_tiny, write_split
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import nice
from nice.changes import Changes, Kind
from nice.judge import clues, verdicts
from nice.judge.chances import swap_chances
from nice.judge.clues import principal_components
from nice.judge.findings import Doubt
from nice.judge.folds import Folds, HeldOut
from nice.judge.proposals import propose
from nice.judge.verdicts import Judge, Policy
from nice.record import load_labels, load_proposals
from nicest.demo.scenes import TRUE_LABELS, write_dataset
from nicest.run import judge as judge_stage
from sgg.data.annotations import Origin
from sgg.data.images import read_image
from sgg.data.readers.coco import FILE_NAME, read_coco
from sgg.errors import UserError
from sgg.pretrained.detector import Candidates
from sgg.pretrained.loading import vector_width
from sgg.pretrained.owl import Owl

LABELS = "cleaned/labels.safetensors"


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
    assert (chances > 0).all() and (width == 1 or (chances < 1).all())
    assert chances.sum(axis=1) == pytest.approx(np.ones(count), abs=1e-4)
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


def true_before_after(data, output):
    return map(triplets, (data / TRUE_LABELS, data / "train" / FILE_NAME, output / "cleaned/train" / FILE_NAME))


def judged(data, output):
    train = read_coco(data / "train" / FILE_NAME)[0]
    return train, *load_proposals(output / "cleaned/proposals.npz", train)


def test_default_cleaning_needs_no_pixels_and_leaves_the_labels_truer(spoilt):
    true, before, after = true_before_after(*spoilt)
    assert len(after - true) < 0.8 * len(before - true)
    assert len((before & true) - after) < 0.005 * len(before & true)


def test_additions_and_both_halves_of_a_swap_wait_for_a_review(spoilt):
    train, changes, _ = judged(*spoilt)
    added, swaps = changes[changes.kinds == Kind.MINED], changes[["swapped" in why for why in changes.reasons]]
    assert (added.chances > 0.5).sum() > 100 and not added.exported.any()
    assert len(swaps) > 20 and not swaps.exported.any()
    for labels in (read_coco(spoilt[1] / "cleaned/train" / FILE_NAME)[0], load_labels(spoilt[1] / LABELS, train)):
        assert not (labels.relations.origins == Origin.MINED).any()


def test_room_to_grow_lets_additions_and_whole_swaps_in(spoilt, tmp_path):
    data, output = spoilt
    clean(data, tmp_path, "CACHE_DIR", output / "cache", "JUDGE.MAX_GROWTH", 0.25).succeeded()
    true, before, after = true_before_after(data, tmp_path)
    assert len((after - before) & true) > 0.4 * len(true - before)
    swapped = {(s, o, predicate) for s, o, predicate in true if (o, s, predicate) in before}
    assert len(swapped & after) > 0.5 * len(swapped)
    changes = judged(data, tmp_path)[1]
    gone = changes[changes.exported & ["swapped" in why for why in changes.reasons]]
    assert len(gone) and set(map(tuple, np.column_stack([gone.pairs[:, ::-1], gone.old]).tolist())) <= after


def test_every_label_and_change_has_its_chance_which_decides_the_export(spoilt):
    train, changes, label_chances = judged(*spoilt)
    assert len(label_chances) == len(train.relations)
    assert set(np.flatnonzero(label_chances < 0.5)) <= set(changes.relations)
    assert changes.chances[changes.exported].min() >= 0.5
    assert changes.chances[changes.exported & (changes.kinds == Kind.DROPPED)].min() >= 0.75
    assert 0 < np.nanmin(changes.chances[~changes.exported]) < 0.5


def test_no_written_chance_is_0_or_1(spoilt):
    folder = spoilt[1] / "cleaned"
    records = read(folder / "train" / FILE_NAME)["rel_annotations"]
    for name in ("changes.jsonl", "label_chances.jsonl"):
        records += map(json.loads, (folder / name).read_text().splitlines())
    chances = [record[key] for record in records for key in ("chance", "old_chance") if record.get(key) is not None]
    assert 0.01 <= min(chances) < 0.05 and 0.95 < max(chances) <= 0.99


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

    alone = images(100, 1, 1) + images(100, 2, 2) + images(100, 3, 3)
    alone += images(8, 1, 2) + images(8, 2, 3) + images(8, 3, 1)
    folds = folds_of(make_split(alone + images(1, 1, 1, 2) + images(1, 1, 2, 3)))
    folds.train(tmp_path, 10)
    judge = Judge(HeldOut(folds, tmp_path), Policy(0.3, 0.25))
    changes = judge.decide(propose(judge))
    of_several = changes[changes.relations >= len(alone)]
    assert changes.exported.any() and of_several.chances.max() > 0.3 and not of_several.exported.any()
    assert any(why.endswith("held back, as the pair has several labels") for why in of_several.reasons)


def surgery(count, verb_of, seed=0):
    """Two tools, of the classes 1 to 3, each on an organ. `verb_of(tool, organ, rng)` labels the pair, or gives 0."""
    rng, images = np.random.default_rng(seed), []
    for _ in range(count):
        corners, tools, organs = rng.integers(0, 100, (2, 2)), rng.integers(1, 4, 2), rng.integers(2, size=2)
        tips = corners[organs] + rng.integers(0, 20, (2, 2))
        boxes = np.vstack([np.hstack([corners, corners + rng.integers(30, 90, (2, 2))]), np.hstack([tips, tips + 25])])
        verbs = [(2 + n, organs[n], verb_of(tools[n], organs[n], rng)) for n in range(2)]
        images.append((boxes.tolist(), [4, 5, *tools], [triplet for triplet in verbs if triplet[2]]))
    return make_split(images, classes=5, predicates=("grasp", "dissect", "clip", "retract", "coagulate"))


def judge_of(split, folder):
    folds = folds_of(split)
    folds.train(folder, 10)
    return Judge(HeldOut(folds, folder), Policy(0.5, 0))


def in_pixels_alone(rate, verbs=(4, 5)):
    return lambda tool, organ, rng: rng.choice(verbs) if rng.random() < rate else tool


RIGHT_LABELS = {
    "few images": (60, in_pixels_alone(0.1)),
    "very rare": (1500, in_pixels_alone(0.01)),
    "common": (400, in_pixels_alone(0.35, [4])),
    "the commonest": (400, in_pixels_alone(0.6, [4])),
    "on one class pair": (400, lambda tool, organ, rng: 4 if (tool, organ) == (1, 0) and rng.random() < 0.1 else tool),
    "plain on one class pair": (
        400,
        lambda tool, organ, rng: 4 if (tool, organ) == (1, 0) or rng.random() < 0.03 else tool,
    ),
}


@pytest.mark.parametrize("name", RIGHT_LABELS)
def test_a_verb_that_shows_only_in_the_pixels_keeps_its_labels_under_any_cleaner(name, tmp_path):
    split = surgery(*RIGHT_LABELS[name])
    judge, labels = judge_of(split, tmp_path), split.relations
    rows = np.flatnonzero(labels.predicates > 3)
    to_the_tools_verb, drops = (
        Changes.of_labels(split, rows, new, "") for new in (split.labels[labels.pairs[rows, 0]], 0)
    )
    assert len(rows) > 5
    for proposed in (propose(judge), to_the_tools_verb, drops):
        assert not judge.decide(proposed).exported.any()


def test_such_a_verb_is_left_to_the_review_while_mistakes_are_mended(tmp_path):
    def verb_of(tool, organ, rng):
        return rng.choice([tool, tool % 3 + 1, (tool + 1) % 3 + 1, 4, 5], p=[0.84, 0.03, 0.03, 0.05, 0.05])

    split = surgery(500, verb_of)
    write_split(tmp_path / "data", "train", split)
    clean(tmp_path / "data", tmp_path, "DATASETS.NUM_VAL_IMAGES", 0).succeeded()
    before, after = split.relations.predicates, read_coco(tmp_path / "cleaned/train" / FILE_NAME)[0].relations
    assert np.array_equal(np.bincount(after.predicates)[4:], np.bincount(before)[4:])
    wrong = [
        ((one.predicates < 4) & (one.predicates != split.labels[one.pairs[:, 0]])).sum()
        for one in (split.relations, after)
    ]
    assert wrong[1] < 0.4 * wrong[0]
    log = [json.loads(line) for line in (tmp_path / "cleaned/changes.jsonl").read_text().splitlines()]
    rare = [entry["old"] in ("retract", "coagulate") for entry in log]
    assert sum(rare) > 50 and not any(rare[:30])


def test_a_few_odd_labels_in_clean_data_are_left_to_the_review(tmp_path):
    def verb_of(tool, organ, rng):
        return 1 if rng.random() < {1: 0.995, 2: 0.005, 3: 0.5}[tool] else 2

    judge = judge_of(surgery(2500, verb_of), tmp_path)
    changes = judge.decide(propose(judge))
    assert not changes.exported.any() and any("so few labels look wrong" in reason for reason in changes.reasons)


def test_no_cleaner_adds_to_labels_that_are_exhaustive(tmp_path):
    split = surgery(300, lambda tool, organ, rng: tool * (rng.random() < 0.6))
    judge = judge_of(split, tmp_path)
    proposed = propose(judge)
    others = Changes.additions(proposed.pairs, proposed.new, "a plug-in says so", exported=True)
    for changes in map(judge.decide, (proposed, others)):
        assert (changes.chances > 0.5).sum() > 20 and not changes.exported.any()


def test_no_cleaner_drops_a_label_that_is_only_reversed(spoilt):
    data, output = spoilt
    train, changes, _ = judged(data, output)
    (models,) = output.glob("cache/**/fold-0.safetensors")
    judge = Judge(HeldOut(replace(folds_of(train), count=3), models.parent), Policy(0.5, 0.25))
    drops = judge.decide(changes[["swapped" in why for why in changes.reasons]])
    drops = drops[drops.kinds == Kind.DROPPED]
    assert drops.chances.min() >= 0.75 and not drops.exported.any()


def test_visual_vectors_tell_what_boxes_cannot(tmp_path):
    rng = np.random.default_rng(0)
    predicates = rng.integers(1, 4, 300)
    split = make_split([(row_of_boxes(2), [1, 2], [(0, 1, predicate)]) for predicate in predicates])
    vectors = rng.normal(size=(4, 100))[predicates.repeat(2)] + rng.normal(size=(600, 100))
    components = principal_components(np.split(vectors.astype(np.float32), 6).__getitem__, range(6), 600)
    for name, visual, least, most in (("with", components, 0.95, 1), ("without", None, 0, 0.5)):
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
    assert not judge.decide(propose(judge)).exported.any()
    assert judge.label_chances[judge.findings.doubts != Doubt.REPEAT].min() > 0.5


def test_it_reads_the_vectors_that_a_config_stores(scenes, tmp_path, downloads):
    pixels = {"FEATURES.MODE": "cached", "FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}
    chances = []
    for settings in ({}, pixels):
        run = run_tiny("clean_labels", scenes, tmp_path, settings, config="configs/boxes/judge.yaml")
        assert "nice-judge" in made(run)
        chances.append(judged(scenes, tmp_path)[2])
    assert not np.array_equal(*chances)


def test_each_box_has_its_own_vector_among_a_detectors_candidates(tmp_path, monkeypatch):
    data, folder = tmp_path / "data", tiny_detectors.save("owlvit", tmp_path / "owl")
    write_dataset(data, [20, 2, 2], 0)
    split = read_coco(data / "train" / FILE_NAME)[0]
    by_pixels = {np.array(read_image(split, n)).tobytes(): split.select(np.array([n])) for n in range(len(split))}

    def candidates(owl, photos):
        """The annotated boxes backwards, each twice, with vectors that name their classes."""
        image = by_pixels[np.array(photos[0]).tobytes()]
        boxes = torch.tensor(image.clipped_boxes / np.tile(image.sizes, 2)).float().flip(0).repeat(2, 1)
        vectors = torch.eye(vector_width(folder))[image.labels].flip(0).repeat(2, 1)
        return [Candidates(boxes, torch.full((len(boxes), len(owl.classes)), 0.5), vectors)]

    seen = []
    monkeypatch.setattr(Owl, "candidates", candidates)
    monkeypatch.setattr(judge_stage, "Folds", lambda *given: seen.append(given[1]) or Folds(*given))
    settings = {"DETECTOR.NAME": folder, "DETECTOR.IMAGE_SIZE": 48, "CLEANING.METHOD": "judge", "SOLVER.TO_VAL": False}
    run_tiny("clean_labels", data, tmp_path / "out", settings, "configs/sgdet/vectors.yaml").succeeded()
    (visual,) = seen
    alike = np.isclose(visual[:, None], visual, atol=1e-3).all(axis=2)
    assert np.array_equal(alike, split.labels[:, None] == split.labels)


def test_what_earlier_cleanings_mined_takes_up_a_predicates_room():
    split = make_split([(row_of_boxes(2), [1, 2], [(0, 1, 1)] * 9 + [(0, 1, 2)] * 7 + [(0, 1, 3)] * 4)])
    split.relations.origins[[0, 9, 10, 11]] = Origin.MINED
    judge = Judge.__new__(Judge)
    judge.split = split
    assert judge.room(0.25).tolist() == [0, 8 / 4 - 1, 0, 4 / 4]
