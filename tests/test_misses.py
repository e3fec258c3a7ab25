"""Why relations are missed, against a plain statement of the rule."""

import numpy as np
from helpers import make_split, random_images, row_of_boxes
from hypothesis import given, settings
from hypothesis import strategies as st
from plain_scoring import in_batches, random_guess

from sgg.boxes import iou
from sgg.evaluation.decoding import Decoding
from sgg.evaluation.details import Details
from sgg.evaluation.misses import Misses, Outcome
from sgg.evaluation.protocols import ScoringProtocol, ScoringRules
from sgg.tasks import Task

COUNTS = np.array([0, 100, 10, 1])


def explained(images, guesses, task, trade_off=0, protocol=ScoringProtocol.VG):
    details = Details(make_split(images), ScoringRules(task, 0.5, protocol), Decoding(COUNTS, trade_off))
    for truth, raw in in_batches(images, guesses, 2):
        details.add(truth, raw)
    misses = details.misses()
    return list(zip(misses.outcomes.tolist(), misses.said.tolist(), strict=True))


def plainly(image, guess):
    boxes, labels, relations = image
    alike = [
        set(np.flatnonzero((guess["labels"] == label) & (iou(np.float32([box]), guess["boxes"]) >= 0.5)))
        for box, label in zip(boxes, labels, strict=True)
    ]
    pairs, chances = guess["pairs"], guess["predicate_scores"][:, 1:]
    best = np.argsort(-chances.max(axis=1) * guess["scores"][pairs].prod(axis=1), kind="stable")[:100]
    for subject, object_, predicate in relations:
        same_pair = [row for row in best if pairs[row, 0] in alike[subject] and pairs[row, 1] in alike[object_]]
        said = [1 + chances[row].argmax() for row in same_pair]
        if not (alike[subject] and alike[object_]):
            yield Outcome.OBJECT_NOT_FOUND, 0
        elif not said:
            yield Outcome.RANKED_TOO_LOW, 0
        else:
            yield (Outcome.FOUND, 0) if predicate in said else (Outcome.WRONG_PREDICATE, said[0])


@settings(max_examples=20)
@given(seed=st.integers(0, 10**6), task=st.sampled_from(Task), trade_off=st.sampled_from([0, 0.25]))
def test_each_miss_has_the_first_cause_that_applies(seed, task, trade_off):
    rng = np.random.default_rng(seed)
    crowded = (row_of_boxes(16), [1] * 16, [(s, o, 1 + (s + o) % 3) for s in range(16) for o in (0, 7)])
    images = [*random_images(rng, 3, 10), crowded]
    guesses, expected = [random_guess(rng, image, task) for image in images], []
    for image, guess in zip(images, guesses, strict=True):
        ((_, raw),) = in_batches([image], [guess], 1)
        expected += plainly(image, guess | {"predicate_scores": Decoding(COUNTS, trade_off)(raw).predicate_scores})
    assert explained(images, guesses, task, trade_off) == expected


def test_each_end_is_seen_as_its_own_class_as_the_surest_other_or_not_at_all():
    boxes = row_of_boxes(3)
    image = (boxes, [1, 2, 3], [(0, 1, 1), (2, 0, 1)])
    guess = {
        "boxes": np.float32([boxes[0], boxes[0], boxes[1], boxes[1]]),
        "labels": np.array([2, 1, 1, 3]),
        "scores": np.array([0.9, 0.1, 0.4, 0.5]),
        "pairs": np.array([[0, 2]]),
        "predicate_scores": np.array([[0.1, 0.6, 0.2, 0.1]]),
    }
    details = Details(make_split([image]), ScoringRules(Task.SGDET, 0.5, ScoringProtocol.VG), Decoding(COUNTS, 0))
    details.add(*next(iter(in_batches([image], [guess], 1))))
    assert details.misses().seen_as.tolist() == [[1, 3], [0, 1]]


def test_the_misses_of_an_earlier_release_open(tmp_path):
    np.savez(tmp_path / "hits.npz", outcomes=[1], said=[0])
    assert Misses.load(tmp_path / "hits.npz").seen_as.tolist() == [[-1, -1]]


def test_a_predicate_is_never_confused_with_itself():
    """Under VRD's protocol one triplet hits only one of two equal relations."""
    image = (row_of_boxes(2), [1, 2], [(0, 1, 1), (0, 1, 1), (0, 1, 2)])
    guess = {
        "boxes": np.float32(image[0]),
        "labels": np.array(image[1]),
        "scores": np.ones(2),
        "pairs": np.array([[0, 1]]),
        "predicate_scores": np.array([[0.1, 0.6, 0.2, 0.1]]),
    }
    assert explained([image], [guess], Task.SGDET, protocol=ScoringProtocol.VRD) == [
        (Outcome.FOUND, 0),
        (Outcome.RANKED_TOO_LOW, 0),
        (Outcome.WRONG_PREDICATE, 1),
    ]
