"""The record of a cleaner's proposals, and the labels that follow from it."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import make_split, row_of_boxes

from nice.changes import Changes, apply_changes
from nice.record import load_proposals, save_proposals
from nicest.compat.earlier_labels import changes_between
from sgg.data.annotations import Origin, Relations
from sgg.errors import UserError

SPLIT = make_split(
    [
        (row_of_boxes(3), [1, 2, 3], [(0, 1, 1), (0, 1, 2), (1, 2, 1), (1, 2, 3), (2, 0, 1)]),
        (row_of_boxes(2), [1, 2], [(0, 1, 2)]),
    ]
)
CHANGES = (
    Changes.of_labels(SPLIT, [0], 3, "outvoted", shares=0.75, exported=True, voters=np.array([[[3, 4, 2]]]))
    + Changes.of_labels(SPLIT, [2, 4, 5], [0, 0, 2], "unlikely", old_chances=0.1, exported=True)
    + Changes.additions([[1, 0], [4, 3]], 2, "likely", exported=[True, False], evidence={"confidence": [0.9, 0.4]})
)


def test_a_change_touches_its_own_label_alone():
    after = apply_changes(SPLIT, CHANGES).relations
    assert np.column_stack([after.ids, after.pairs, after.predicates, after.origins]).tolist() == [
        [0, 0, 1, 3, Origin.CORRECTED],
        [1, 0, 1, 2, Origin.ANNOTATED],
        [3, 1, 2, 3, Origin.ANNOTATED],
        [4, 2, 0, 1, Origin.DROPPED],
        [6, 1, 0, 2, Origin.MINED],
        [5, 3, 4, 2, Origin.ANNOTATED],
    ]
    assert (after.second_predicates[0], after.second_shares.tolist()) == (1, [0.25, 0, 0, 0, 0, 0])
    assert SPLIT.relations.predicates[0] == 1 and not SPLIT.relations.origins.any()


def test_proposals_are_read_back_onto_their_own_split_only(tmp_path):
    save_proposals(tmp_path / "proposals.npz", CHANGES, np.arange(6) / 8, SPLIT)
    loaded, label_chances = load_proposals(tmp_path / "proposals.npz", SPLIT)
    np.testing.assert_equal(vars(loaded), vars(CHANGES))
    assert label_chances[4] == 0.5
    with pytest.raises(UserError, match="other annotations"):
        load_proposals(tmp_path / "proposals.npz", apply_changes(SPLIT, CHANGES))


def test_changes_are_found_in_labels_that_do_not_mark_them(tmp_path):
    labels = replace(SPLIT.relations, predicates=np.array([3, 2, 1, 3, 1, 2]))[np.array([0, 2, 3, 5])]
    found = changes_between(
        SPLIT, SPLIT.with_relations(labels + Relations.hard(np.array([[4, 3]]), np.array([1]))), tmp_path / "no log"
    )
    assert np.column_stack([found.relations, found.old, found.new]).tolist() == [[0, 1, 3], [4, 1, 0], [-1, 0, 1]]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (CHANGES + CHANGES[np.array([0])], "two changes"),
        (CHANGES + CHANGES[np.array([4])], "added twice"),
        (Changes.additions([[0, 3]], 1, ""), "two images"),
        (Changes.additions([[0, 2]], 0, ""), "needs a new predicate"),
        (Changes.additions([[0, 2]], 4, ""), "lacks"),
        (replace(CHANGES, pairs=CHANGES.pairs[:, ::-1]), "differs from its relation"),
    ],
)
def test_a_faulty_cleaner_is_refused(changes, words):
    with pytest.raises(UserError, match=words):
        apply_changes(SPLIT, changes)
