"""IETrans against worked values."""

import json
from math import log

import numpy as np
import pytest
import torch
from helpers import made, make_split, row_of_boxes, run_tiny, same_weights, train, weights

from nice.ietrans import external_transfer, internal_transfer
from sgg.objectives.reweighted import Reweighted

ON, RIDING, SITTING = 1, 2, 3


def one_pair_each(*triplets):
    return make_split([(row_of_boxes(2), [s, o], [(0, 1, predicate)]) for s, predicate, o in triplets])


def logits_of(*rows):
    """From the probabilities of on, riding and sitting. The background's must not matter."""
    return np.log([[50, *row] for row in rows])


def test_general_labels_move_to_the_informative_predicate_that_they_look_like():
    # The classes 1 and 2 have all of riding, and 4 of on's 5 labels.
    split = one_pair_each((1, RIDING, 2), *[(1, ON, 2)] * 4, (1, ON, 3))
    like_riding = [0.3, 0.1, 0.4, 0.2, 0.35, 0.45]
    logits = logits_of(*([0.99 - share, share, 0.01] for share in like_riding))
    changes = internal_transfer(split, logits, 0.7)
    assert changes.relations.tolist() == [2, 4] and changes.new.tolist() == [RIDING] * 2
    assert len(internal_transfer(split, logits, 1)) == 4

    logits[0] = logits_of([0.2, 0.79, 0.01])  # the model no longer takes riding for on
    assert not len(internal_transfer(split, logits, 1))


def test_no_label_moves_to_a_predicate_of_less_attraction():
    split = one_pair_each((1, RIDING, 2), (1, RIDING, 3), (1, ON, 2))
    assert not len(internal_transfer(split, logits_of(*[[0.8, 0.1, 0.1]] * 3), 1))


def test_the_predicate_of_most_attraction_wins_a_label_that_two_claim():
    others = [(1, ON, 3)] * 3 + [(1, RIDING, 3)]
    split = one_pair_each((1, ON, 2), (1, RIDING, 2), (1, SITTING, 2), *others)
    changes = internal_transfer(split, logits_of(*[[0.7, 0.2, 0.1]] * 7), 1)
    assert changes.new[changes.relations == 0].tolist() == [SITTING]


def test_unlabelled_pairs_take_a_seen_predicate_unless_it_is_common():
    images = [[(0, 1, ON)], [(0, 1, ON)], [(0, 1, RIDING)], [], [], []]
    split = make_split([(row_of_boxes(2), [1, 2], relations) for relations in images])
    pairs = np.array([[6, 7], [8, 9], [10, 11], [7, 6]])  # no label joins the classes of the last
    logits = np.log([[1, 1, 2, 9], [9, 1, 2, 1], [0.1, 3, 2, 1], [0.1, 1, 9, 1]])

    def added(share, head_share):
        changes = external_transfer(split, pairs, logits, share, head_share)
        return dict(zip(changes.pairs[:, 0].tolist(), changes.new.tolist(), strict=True))

    assert added(1, 0) == {6: RIDING, 8: RIDING, 10: ON}
    assert added(1, 0.3) == {6: RIDING, 8: RIDING}
    assert added(0.7, 0.3) == {6: RIDING}


def test_reweighting_is_by_the_median_count():
    loss = Reweighted(np.array([0, 100, 10, 2])).against(torch.zeros(4, 4), torch.arange(4))
    assert loss.tolist() == pytest.approx([log(4) * weight for weight in (1, 0.1, 1, 5)])


def test_it_reuses_the_baseline_and_feeds_the_nice_stage(scenes, tmp_path):
    settings = {"IETRANS.HEAD_SHARE": 0}
    run = train(scenes, tmp_path, settings, config="configs/boxes/ietrans.yaml")
    assert {"baseline", "nice-labels", "nice"} <= made(run) and "ietrans" not in made(run)
    changes = [json.loads(line) for line in (tmp_path / "nice/changes.jsonl").read_text().splitlines()]
    assert {change["change"] for change in changes if change["trained"]} == {"mined", "corrected"}
    assert not any(change["never_in_training"] for change in changes if change["trained"])

    plain = weights(tmp_path, "nice")
    run = train(scenes, tmp_path, settings | {"NICE.LOSS": "reweighted"}, config="configs/boxes/ietrans.yaml")
    assert made(run) == {"nice", "nice-test"} and not same_weights(plain, weights(tmp_path, "nice"))


@pytest.mark.parametrize("recipe", ["ietrans", "nicest"])
def test_a_cleaners_own_models_ignore_the_scale_of_the_runs_loss(scenes, tmp_path, recipe):
    config = f"configs/boxes/{recipe}.yaml"
    assert "nice-labels" in made(run_tiny("clean_labels", scenes, tmp_path, config=config))
    assert made(run_tiny("clean_labels", scenes, tmp_path, {"LOSS.SCALE": 0.1}, config)) == set()
