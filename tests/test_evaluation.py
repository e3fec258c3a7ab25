"""The metrics, through `evaluate` and the Evaluator."""

import pickle
from copy import deepcopy
from itertools import permutations

import numpy as np
import pytest
from helpers import make_split, nicest, random_images, read, row_of_boxes, write_split
from hypothesis import given
from hypothesis import strategies as st
from plain_scoring import in_batches, plain_iou, plain_ranking, random_guess

from sgg.errors import UserError
from sgg.evaluation.decoding import Decoding
from sgg.evaluation.details import Details
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.metric import Combined
from sgg.evaluation.misses import Misses, Outcome
from sgg.evaluation.protocols import ScoringRules
from sgg.evaluation.recalls import Hits
from sgg.tasks import Task

TRAIN = [(row_of_boxes(2), [1, 1], [(0, 1, 1)])] * 2
ONE_RELATION = (row_of_boxes(2), [1, 1], [(0, 1, 1)])


def predicted(image, pairs, predicate_scores):
    boxes, labels, _ = image
    arrays = {"boxes": boxes, "labels": labels, "scores": [1.0] * len(labels)}
    return {**arrays, "pairs": pairs, "predicate_scores": predicate_scores}


RIGHT = predicted(ONE_RELATION, [[0, 1]], [[0, 1, 0, 0]])


def evaluate(folder, images, predictions, task="predcls", settings=()):
    for name, split in (("train", TRAIN), ("val", TRAIN), ("test", images)):
        write_split(folder, name, make_split(split))
    arrays = {f"{image}/{name}": value for image, one in predictions.items() for name, value in one.items()}
    np.savez(folder / "p.npz", **arrays)
    files = ["--dataset", folder, "--predictions", folder / "p.npz", "--output", folder / "m.json"]
    return nicest("evaluate", *files, "--task", task, *settings)


def metrics_of(folder, images, predictions, task="predcls", settings=()):
    evaluate(folder, images, predictions, task, settings).succeeded()
    return read(folder / "m.json")


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_matches_the_reference(reference, tmp_path, task):
    folder = reference / "scoring"
    files = ["--dataset", folder, "--predictions", folder / f"predictions_{task}.npz", "--output", tmp_path / "m.json"]
    nicest("evaluate", *files, "--task", task).succeeded()
    expected, metrics = read(folder / "expected.json")[task], read(tmp_path / "m.json")
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=0.01)
    assert (metrics["A@20"] is None) == (task == "sgdet")


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_ranks_vtranse_as_the_reference_does(reference, tmp_path, task):
    folder = reference / "vtranse_tde"
    files = ["--predictions", folder / f"expected_{task}.npz", "--output", tmp_path / "m.json"]
    nicest("evaluate", "--dataset", reference / "vg", *files, "--task", task, "DATASETS.NUM_VAL_IMAGES", 6).succeeded()
    expected, metrics = read(folder / "expected.json")[task], read(tmp_path / "m.json")
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=0.01)


def test_a_pair_with_two_labels_needs_the_unconstrained_ranking(tmp_path):
    image = (row_of_boxes(2), [1, 1], [(0, 1, 1), (0, 1, 2)])
    metrics = metrics_of(tmp_path, [image], {0: predicted(image, [[0, 1]], [[0, 0.5, 0.4, 0.1]])})
    assert (metrics["R@20"], metrics["ng-R@20"]) == (50, 100)
    assert (metrics["zR@20"], metrics["ng-zR@20"]) == (0, 100)  # only the second label is new
    assert metrics["mR@20"] == pytest.approx(100 / 3)  # the third predicate never occurs, and counts 0
    assert metrics["F@20"] == pytest.approx(40)
    assert metrics["Mean"] == pytest.approx(250 / 6)
    assert [row["R@20"] for row in metrics["per_predicate"].values()] == [100, 0, None]
    assert (metrics["per_group"]["head"]["R@20"], metrics["per_group"]["tail"]["mR@20"]) == (100, 0)
    # Recalls of 1, 0 and 0 have a variance of 2/9 and a mean of 1/3.
    assert metrics["per_rank"]["all"]["var/m@20"] == pytest.approx(100 * 2 / 3)
    assert [metrics["per_rank"][group]["mR@20"] for group in ("head", "body", "tail")] == [100, 0, 0]


@pytest.mark.parametrize("second", [{}, {1: predicted(ONE_RELATION, [], [])}])
def test_an_image_without_predictions_has_recall_zero(tmp_path, second):
    assert metrics_of(tmp_path, [ONE_RELATION] * 2, {0: RIGHT, **second})["R@20"] == 50


def test_an_image_without_relations_is_not_averaged(tmp_path):
    metrics = metrics_of(tmp_path, [ONE_RELATION, (row_of_boxes(2), [1, 1], [])], {0: RIGHT, 1: RIGHT})
    assert metrics["R@20"] == 100
    assert metrics["zR@20"] is None


def test_background_does_not_compete(tmp_path):
    prediction = predicted(ONE_RELATION, [[0, 1]], [[0.9, 0.06, 0.02, 0.02]])
    assert metrics_of(tmp_path, [ONE_RELATION], {0: prediction})["R@20"] == 100


def test_a_true_pair_ranked_25th(tmp_path):
    image = (row_of_boxes(6), [1] * 6, [(0, 1, 1)])
    pairs = [*[[s, o] for s in range(1, 6) for o in range(6) if s != o][:24], [0, 1]]
    metrics = metrics_of(tmp_path, [image], {0: predicted(image, pairs, [[0, 0.9, 0, 0]] * 24 + [[0, 0.1, 0, 0]])})
    assert (metrics["R@20"], metrics["R@50"], metrics["A@20"]) == (0, 100, 100)


@pytest.mark.parametrize(("scores", "recall"), [([0.1] + [1] * 5, 0), ([0] * 6, 100)])
def test_given_objects_scores_count_as_in_a_test_pass(tmp_path, scores, recall):
    """VTransE has such scores. They act under the graph constraint alone, and zeros are placeholders."""
    image = (row_of_boxes(6), [1] * 6, [(5, 0, 1)])
    pairs = [*[[s, o] for s in range(1, 6) for o in range(1, 6) if s != o], [5, 0]]
    guess = predicted(image, pairs, [[0, 0.5, 0, 0]] * 20 + [[0, 0.9, 0, 0]]) | {"scores": scores}
    metrics = metrics_of(tmp_path, [image], {0: guess})
    assert (metrics["R@20"], metrics["ng-R@20"]) == (recall, 100)


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_boxes_may_come_in_any_order(tmp_path, task):
    image = (row_of_boxes(3), [1, 2, 3], [(0, 1, 1)])
    rotated = (image[0][1:] + image[0][:1], [2, 3, 1], [])
    assert metrics_of(tmp_path, [image], {0: predicted(rotated, [[2, 0]], [[0, 1, 0, 0]])}, task)["R@20"] == 100


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"pairs": [[0, 2]]}, ["image 0", "pairs"]),
        ({"predicate_scores": [[1, 0, 0]]}, ["predicate_scores", "(1, 4)"]),
        ({"predicate_scores": [[0, np.nan, 0, 0]]}, ["not finite"]),
        ({"predicate_scores": [[0, -1, -2, -3]]}, ["logits"]),
        ({"pairs": [[0, 1], [0, 1]], "predicate_scores": [[0, 1, 0, 0]] * 2}, ["twice"]),
        ({"boxes": [[0, 0, 9, 9], [50, 50, 90, 90]]}, ["not the annotated ones"]),
        ({"labels": np.array([1, 1], dtype=object)}, ["pickle"]),
    ],
)
def test_bad_predictions_are_refused(tmp_path, change, words):
    evaluate(tmp_path, [ONE_RELATION], {0: RIGHT | change}).refused("p.npz", *words)


def test_predictions_for_another_split_are_refused(tmp_path):
    evaluate(tmp_path, [ONE_RELATION], {77: RIGHT}).refused("image 77")


@pytest.mark.parametrize("load", [Hits.load, Misses.load])
def test_saved_hits_with_a_damaged_byte_load_or_are_refused(tmp_path, load):
    path, column = tmp_path / "hits.npz", np.arange(50)
    Hits(column, column, column, 50).save(path, outcomes=column, said=column)
    whole, refusals = path.read_bytes(), 0
    for place in range(0, len(whole), 13):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        try:
            load(path)
        except UserError as error:
            assert "hits.npz" in str(error)
            refusals += 1
    assert refusals > 50


def plain_hits(image, guess, k, constrained):
    """Which true relations the best k triplets hit, one comparison at a time."""
    boxes, labels, relations = image

    def same(true, found):
        return labels[true] == guess["labels"][found] and plain_iou(boxes[true], guess["boxes"][found]) >= 0.5

    best = plain_ranking(guess, constrained)[:k]
    return [any(p == q and same(s, a) and same(o, b) for a, b, q in best) for s, o, p in relations]


@given(seed=st.integers(0, 10**6), task=st.sampled_from(Task), batch=st.integers(1, 6))
def test_equals_a_plain_evaluator_in_batches_of_any_size(seed, task, batch):
    rng = np.random.default_rng(seed)
    images = [*random_images(rng, 5, 14), ONE_RELATION]
    guesses = [random_guess(rng, image, task) for image in images]
    evaluator = Evaluator(task, make_split(TRAIN), np.zeros(4, int))
    for truth, predictions in in_batches(images, guesses, batch):
        evaluator.add(truth, predictions)

    metrics = evaluator.metrics()
    for prefix, k in [("", 20), ("", 100), ("ng-", 20), ("ng-", 100)]:
        scored = [
            (np.array(image[2])[:, 2], np.array(plain_hits(image, guess, k, not prefix)))
            for image, guess in zip(images, guesses, strict=True)
            if image[2]
        ]
        each = [[hits[labels == p].mean() for labels, hits in scored if p in labels] or [0] for p in (1, 2, 3)]
        assert metrics[f"{prefix}R@{k}"] == pytest.approx(100 * np.mean([hits.mean() for _, hits in scored]))
        assert metrics[f"{prefix}mR@{k}"] == pytest.approx(100 * np.mean([np.mean(recalls) for recalls in each]))


class CountingImages(Evaluator):
    """A plug-in that knows only of `add`."""

    seen = 0

    def add(self, truth, predictions):
        self.seen += len(truth)
        super().add(truth, predictions)

    def metrics(self):
        return {"seen": self.seen, "again": super().metrics()["Mean"]}


@pytest.mark.parametrize("task", Task)
def test_batches_may_be_measured_on_other_ranks(task):
    rng = np.random.default_rng(0)
    images = random_images(rng, 6, 14)
    batches = list(in_batches(images, [random_guess(rng, image, task) for image in images], 2))
    arguments = task, make_split(TRAIN), np.zeros(4, int)
    alone = Combined(Evaluator(*arguments), [CountingImages(*arguments)])
    main, other = deepcopy(alone), deepcopy(alone)
    for batch in batches:
        alone.add(*batch)
        main.record(pickle.loads(pickle.dumps(other.measure(*batch))))
    metrics = main.metrics()
    assert metrics == alone.metrics() and metrics["seen"] == 6 and metrics["again"] == metrics["Mean"] > 0


@pytest.mark.parametrize("settings", [[], ["TEST.PROTOCOL", "vrd"], ["TEST.RELATION.NMS", 0.6], ["TEST.TRADE_OFF", 1]])
@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
@pytest.mark.parametrize("scores", [[1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0]])
def test_a_probability_of_0_is_no_prediction(tmp_path, scores, task, settings):
    metrics = metrics_of(tmp_path, [ONE_RELATION], {0: predicted(ONE_RELATION, [[0, 1]], [scores])}, task, settings)
    assert {value for name, value in metrics.items() if "@" in name} <= {0, None}


def test_an_object_with_a_score_of_0_is_no_prediction(tmp_path):
    metrics = metrics_of(tmp_path, [ONE_RELATION], {0: RIGHT | {"scores": [1, 0]}}, "sgdet")
    assert (metrics["R@20"], metrics["ng-R@20"], metrics["mAP"]) == (0, 0, pytest.approx(100 * 51 / 101))


def test_zeros_are_left_out_of_the_curve_the_misses_and_the_samples():
    guesses = [{name: np.array(value) for name, value in RIGHT.items()} | {"predicate_scores": np.eye(4)[[0]]}]
    details = Details(make_split([ONE_RELATION]), ScoringRules(Task.PREDCLS), Decoding(np.ones(4)))
    details.add(*next(in_batches([ONE_RELATION], guesses, 1)))
    assert {point["R@100"] for point in details.curve()} == {0}
    assert details.misses().outcomes.tolist() == [Outcome.RANKED_TOO_LOW]
    assert details.samples["0"].relations == []


@pytest.mark.parametrize("settings", [[], ["TEST.TRADE_OFF", 0.5], ["TEST.LOGIT_ADJUSTMENT", 1]])
@pytest.mark.parametrize(("dtype", "small"), [("float16", 1e-4), ("float32", 1e-20), ("float64", 1e-150)])
def test_an_unlikely_triplet_is_a_prediction_though_its_score_underflows(tmp_path, dtype, small, settings):
    arrays = {"scores": np.full(2, small, dtype), "predicate_scores": np.array([[1, small, 0, 0]], dtype)}
    metrics = metrics_of(tmp_path, [ONE_RELATION], {0: RIGHT | arrays}, "sgdet", settings)
    assert metrics["R@20"] == metrics["ng-R@20"] == 100


@given(seed=st.integers(0, 10**6), task=st.sampled_from(Task))
def test_a_pair_of_zeros_scores_as_if_it_were_not_listed(seed, task):
    rng = np.random.default_rng(seed)
    image = (row_of_boxes(24), [1] * 24, [(s, o, 1 + (s + o) % 3) for s in range(24) for o in range(0, 24, 3)])
    guess = random_guess(rng, image, Task.PREDCLS)
    said = rng.random(len(guess["pairs"])) < 0.1
    guess["predicate_scores"][~said, 1:] = 0
    results = []
    for one in (guess, guess | {name: guess[name][said] for name in ("pairs", "predicate_scores")}):
        evaluator = Evaluator(task, make_split(TRAIN), np.zeros(4, int))
        evaluator.add(*next(in_batches([image], [one], 1)))
        results.append(evaluator.metrics())
    assert results[0] == results[1]


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
@pytest.mark.parametrize("nudge", [0, 0.4])
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_objects_that_share_a_box_may_come_in_any_order(tmp_path, order, nudge, task):
    """With a `nudge`, only rounding makes the two boxes one."""
    boxes = np.array([[10, 10, 50, 50], [10 + nudge, 10, 50, 50], [90, 90, 150, 150]])
    image, rows = (boxes.tolist(), [1, 2, 3], [(0, 1, 1), (2, 1, 2)]), np.argsort(order)
    guess = predicted((boxes[[*order]].round(), np.add(order, 1), []), rows[[[0, 1], [2, 1]]], np.eye(4)[[1, 2]])
    metrics = metrics_of(tmp_path, [image], {0: guess}, task)
    assert (metrics["R@20"], metrics["A@20"]) == (100, None if task == "sgdet" else 100)


def test_predictions_that_are_always_wrong_are_scored(tmp_path):
    images = [(row_of_boxes(2), [1, 1], [(0, 1, 1 + n % 3)]) for n in range(90)]
    guesses = {n: predicted(image, [[0, 1]], [np.eye(4)[1 + (n + 1) % 3]]) for n, image in enumerate(images)}
    assert metrics_of(tmp_path, images, guesses)["R@20"] == 0


def test_the_share_of_matched_objects_shows_a_misreading(tmp_path):
    shrunk = RIGHT | {"boxes": np.array(RIGHT["boxes"]) / 2}
    run = evaluate(tmp_path, [ONE_RELATION] * 4, {0: RIGHT, 1: shrunk, 2: shrunk, 3: shrunk}, "sgdet").succeeded()
    assert "match 25.0% of the 8 annotated objects" in run.out


@pytest.mark.parametrize(
    ("box", "words"),
    [([0.1, 0.1, 0.5, 0.5], "in pixels"), ([90, 90, 9, 9], "negative"), ([300, 9, 400, 90], "outside")],
)
def test_boxes_that_cannot_be_corners_in_pixels_are_refused(tmp_path, box, words):
    guess = RIGHT | {"boxes": [box, box]}
    evaluate(tmp_path, [ONE_RELATION] * 2, {0: guess, 1: guess}, "sgdet").refused("p.npz", words)
