"""The judge on the mistakes that people make: their signs, habits, and what it learns from a reviewer."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import editing, made, make_split, nicest, read, row_of_boxes, write_split
from scipy.special import expit, softmax
from scipy.stats import spearmanr

from nice.changes import Changes, Kind
from nice.judge.findings import Doubt, Findings
from nice.judge.folds import Folds, HeldOut
from nice.judge.habits import NO_HABIT, find_habits
from nice.judge.proposals import propose
from nice.judge.verdicts import Judge, Policy
from nice.record import save_labels, save_proposals
from sgg.data.readers.coco import FILE_NAME, read_coco
from sgg.errors import UserError

IMAGES = 1000
RUN = (np.arange(IMAGES) >= 300) & (np.arange(IMAGES) < 500)
NOBODY, IN_TURN = np.full(IMAGES, ""), np.array(["ann", "bob", "cy", "di", "ed"])[np.arange(IMAGES) % 5]


def habits_in(change, annotators=NOBODY, seed=0):
    """One label an image, drawn as a calibrated model expects. `change` edits labels and their odds of reversal."""
    rng = np.random.default_rng(seed)
    expected, sureness = softmax(2 * rng.normal(size=(IMAGES, 3)), axis=1), rng.exponential(3, IMAGES)
    labels = rng.multinomial(1, expected).argmax(axis=1) + 1
    labels, reversal = change(labels, np.where(rng.random(IMAGES) < expit(sureness), -sureness, sureness))
    split = make_split([(row_of_boxes(2), [1, 2], [(0, 1, label)]) for label in labels])
    return find_habits(split, expected, reversal, annotators), labels


def exchanged(where):
    return lambda labels, reversal: (np.where(where & (labels < 3), 3 - labels, labels), reversal)


@pytest.mark.parametrize("seed", range(5))
def test_labels_that_follow_the_models_raise_no_habit(seed):
    assert not habits_in(lambda *both: both, IN_TURN, seed)[0].found


def test_a_run_that_exchanges_two_predicates_is_found_with_its_ends():
    habits, labels = habits_in(exchanged(RUN), IN_TURN)
    (habit,) = habits.found
    assert (habit.predicates, habit.reversed, habit.annotator) == (("a", "b"), False, None)
    assert abs(int(habit.first_image) - 300) < 10 and abs(int(habit.last_image) - 500) < 10
    assert habit.against > 0.7 > 0.3 > habit.against_elsewhere
    under = habits.of_labels == 0
    assert habit.labels == under.sum() and np.array_equal(habits.meant[under], 3 - labels[under])
    assert np.median(habits.wrong[under]) > 0.95 and not habits.wrong[~under].any()


def test_each_annotator_with_a_habit_is_named():
    habits, labels = habits_in(exchanged(np.isin(IN_TURN, ["bob", "di"])), IN_TURN)
    assert sorted(habit.annotator for habit in habits.found) == ["bob", "di"]
    assert np.array_equal(habits.of_labels != NO_HABIT, np.isin(IN_TURN, ["bob", "di"]) & (labels < 3))


def test_reversing_several_predicates_is_one_habit():
    habits, _ = habits_in(lambda labels, reversal: (labels, np.where(RUN & (labels > 1), -reversal, reversal)))
    (habit,) = habits.found
    assert (habit.predicates, habit.reversed) == (("b", "c"), True) and not habits.meant.any()


def test_a_label_that_is_written_both_ways_is_never_turned_round():
    images = [(row_of_boxes(2), [1, 2], [(0, 1, 1), (1, 0, 1)][: 1 + number % 2]) for number in range(IMAGES)]
    split = make_split(images)
    inside, count = RUN[split.relation_images], len(split.relations)
    habits = find_habits(split, np.full((count, 3), 1 / 3), np.where(inside, 2, -2), np.full(count, ""))
    assert np.array_equal(habits.of_labels == 0, inside & (split.relation_images % 2 == 0))


def test_a_run_that_only_favours_a_predicate_is_no_habit():
    assert not habits_in(lambda labels, reversal: (np.where(RUN & (labels == 2), 1, labels), reversal))[0].found


def wardrobe(count, seed=0):
    """Two people (class 1), one left of the other, each in a hat (class 2)."""
    rng, images = np.random.default_rng(seed), []
    for _ in range(count):
        lefts = rng.permutation([rng.integers(0, 40), rng.integers(100, 140)]).tolist()
        boxes = [[x, 50, x + 50, 190] for x in lefts] + [[x + 10, 45, x + rng.integers(30, 45), 70] for x in lefts]
        images.append((boxes, [1, 1, 2, 2], [(0, 2, 1), (1, 3, 1), (0, 1, 2 if lefts[0] < lefts[1] else 3)]))
    return images


def split_of(images):
    return make_split(images, classes=2, predicates=("wears", "left of", "right of"))


MISTAKES = {  # each is one more label in an image, whose box 4 is its box 2 again
    (0, 2, 1): Doubt.REPEAT,
    (0, 4, 1): Doubt.NEAR_REPEAT,
    (0, 0, 2): Doubt.SELF_RELATION,
    (0, 3, 1): Doubt.UNLIKELY,
}


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """The first images have MISTAKES, and the next a label the wrong way round. People labelled no hat in the last."""
    images, folder = wardrobe(300), tmp_path_factory.mktemp("folds")
    for number, mistake in enumerate(MISTAKES):
        boxes, classes, labels = images[number]
        images[number] = [*boxes, [corner + 1 for corner in boxes[2]]], [*classes, 2], [*labels, mistake]
    images[len(MISTAKES)][2][0] = (2, 0, 1)
    for _, _, labels in images[-40:]:
        del labels[:2]
    split = split_of(images)
    folds = Folds(split, np.zeros((len(split.labels), 0), np.float32), 2, 0, torch.device("cpu"))
    folds.train(folder, 10)
    judge = Judge(HeldOut(folds, folder), Policy(0.5, 0))
    return judge.findings, judge.decide(propose(judge))


def test_peoples_mistakes_lead_the_list_each_with_its_kind_and_wait_for_a_review(judged):
    findings, changes = judged
    rows = [3, 7, 11, 15, 16]
    assert sorted(np.argsort(findings.chances)[:5]) == rows and not findings.habits
    assert findings.doubts[rows].tolist() == [*MISTAKES.values(), Doubt.REVERSED]
    assert set(rows) <= set(changes.relations) and not changes.exported.any()
    assert [*findings.split.relations.pairs[16, ::-1], 1] in np.column_stack([changes.pairs, changes.new]).tolist()


def test_a_predicate_that_is_always_written_both_ways_is_no_less_likely_for_it(tmp_path):
    """Only the reverse label tells "near" from "by", and the judge is asked without it."""
    both_ways, one_way = [(0, 1, 1), (1, 0, 1)], [(0, 1, 2)]
    images = [(boxes[:2], [1, 1], one_way if n % 3 else both_ways) for n, (boxes, _, _) in enumerate(wardrobe(600))]
    write_split(tmp_path / "data", "train", make_split(images, classes=1, predicates=("near", "by")))
    settings = ["DATASETS.NUM_VAL_IMAGES", 0, "REPORT", False, "JUDGE.FOLDS", 2]
    nicest("clean_labels", "DATASETS.DIR", tmp_path / "data", "OUTPUT_DIR", tmp_path, *settings).succeeded()
    lines = map(json.loads, (tmp_path / "cleaned/label_chances.jsonl").read_text().splitlines())
    chances = {int(line["relation"]): line["chance"] for line in lines}
    labels = read(tmp_path / "data/train" / FILE_NAME)["rel_annotations"]
    near, by = (np.median([chances[one["id"]] for one in labels if one["predicate_id"] == n]) for n in (1, 2))
    assert near >= by > 0.6  # so neither is doubted


def test_findings_come_back_from_their_file_for_their_own_data_alone(judged, tmp_path):
    findings, path = judged[0], tmp_path / "findings.npz"
    findings.save(path)
    assert np.array_equal(Findings.load(path, findings.split).signs, findings.signs)
    with pytest.raises(UserError, match="other annotations"):
        Findings.load(path, split_of(wardrobe(3)))


def deciding(findings, changes, rows, *, wrong):
    own = findings.split.relations.predicates[rows]
    return findings.taught(changes, Changes.of_labels(findings.split, rows, own, ""), np.where(wrong, 0, own))


def test_decisions_teach_which_labels_are_wrong_and_export_nothing(judged):
    findings, changes = judged
    wrong, rows = findings.split.relations.predicates == 2, np.arange(20, 140)
    taught, learnt = deciding(findings, changes, rows, wrong=wrong[rows])
    assert learnt.chances[rows] == pytest.approx(np.where(wrong[rows], 0.01, 0.99))
    assert learnt.chances[140:][wrong[140:]].max() < 0.6 < learnt.chances[140:][~wrong[140:]].min()
    assert set(140 + np.flatnonzero(wrong[140:])) <= set(taught.relations)
    assert np.array_equal(taught.new[: len(changes)], changes.new) and not taught.exported.any()
    taught.check(findings.split)


@pytest.mark.parametrize(("count", "wrong"), [(1, False), (3, True), (60, False), (60, True)])
def test_few_or_one_sided_decisions_leave_the_ranking_standing(judged, count, wrong):
    findings, changes = judged
    rng = np.random.default_rng(0)
    findings = replace(findings, chances=expit(rng.normal(2, 1, len(findings.chances))).clip(0.02, 0.98))
    rows, rest = np.split(np.argsort(findings.chances), [count])
    learnt = deciding(findings, changes, rows, wrong=wrong)[1]
    assert spearmanr(findings.chances[rest], learnt.chances[rest]).statistic > 0.85
    assert np.median(learnt.chances[rest]) > 0.5


@pytest.mark.parametrize("accepted", [False, True])
def test_decisions_on_additions_move_those_like_them_and_no_label(judged, accepted):
    findings, changes = judged
    rows = np.flatnonzero((changes.kinds == Kind.MINED) & (changes.new == 1) & (changes.chances < 0.9))
    taught, learnt = findings.taught(changes, changes[rows[:10]], np.full(10, int(accepted)))
    moves = (taught.chances - changes.chances)[rows[10:]]
    assert len(moves) > 10 and (moves > 0.05 if accepted else moves < -0.05).all()
    assert np.array_equal(learnt.chances, findings.chances) and not taught.exported.any()


def test_clean_labels_reports_an_annotators_habit_and_drops_it_on_a_reviewers_word(tmp_path):
    data, cleaned = tmp_path / "data", tmp_path / "cleaned"
    write_split(data, "train", split_of(wardrobe(300)))
    with editing(data, "train") as document:
        names = {row["name"]: row["id"] for row in document["rel_categories"]}
        other = {names["left of"]: names["right of"], names["right of"]: names["left of"]}
        for number, image in enumerate(document["images"]):
            image["worker"] = number % 5
        theirs = document["rel_annotations"][2::15]
        for label in theirs:
            label["predicate_id"] = other[label["predicate_id"]]

    def clean(*flags, more=()):
        settings = ["DATASETS.NUM_VAL_IMAGES", 0, "REPORT", False, "JUDGE.FOLDS", 2, "JUDGE.ANNOTATOR_KEY", "worker"]
        run = nicest("clean_labels", *flags, "DATASETS.DIR", data, "OUTPUT_DIR", tmp_path, *settings, *more)
        run.succeeded()
        lines = map(json.loads, (cleaned / "label_chances.jsonl").read_text().splitlines())
        return run, {line["relation"]: line["chance"] for line in lines}

    chances, ids = clean()[1], {label["id"] for label in theirs}
    assert set(sorted(chances, key=chances.get)[: len(ids)]) == ids
    assert 'annotator "0" seems to exchange "left of" and "right of"' in (tmp_path / "log.txt").read_text()
    assert read(cleaned / "train" / FILE_NAME)["rel_annotations"] == document["rel_annotations"]
    log = [json.loads(line) for line in (cleaned / "changes.jsonl").read_text().splitlines()][: len(ids)]
    assert all({entry["old"], entry["new"]} == {"left of", "right of"} for entry in log)

    rejections = [
        {"relation": entry["relation"], "old": entry["old"], "proposed": entry["new"], "decision": "reject"}
        | {f"{end}_id": entry[end]["id"] for end in ("subject", "object")}
        for entry in log[:10]
    ]
    (tmp_path / "decisions.json").write_text(json.dumps({"format": 1, "decisions": rejections}))
    run, chances = clean("--decisions", tmp_path / "decisions.json")
    assert not made(run) and min(chances[label] for label in ids) > 0.5

    # Under a cleaner that proposes nothing, the habit's labels are still offered their mend, and not a drop.
    train, given = read_coco(data / "train" / FILE_NAME)[0], tmp_path / "given"
    save_labels(given / "labels.safetensors", train, train)
    save_proposals(given / "proposals.npz", Changes.additions([], 1, ""), np.full(len(chances), np.nan), train)
    clean(more=["NICE.LABELS", given / "labels.safetensors"])
    again = [json.loads(line) for line in (cleaned / "changes.jsonl").read_text().splitlines()][: len(ids)]
    assert again == log
