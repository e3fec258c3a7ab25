"""The file of decisions that the review page downloads. docs/cleaning.md describes it."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nice.changes import NO_RELATION, Changes
from nice.ledger import UNDECIDED, Ledger, data_fingerprint
from sgg.data.documents import Document
from sgg.data.readers.ids import as_id
from sgg.errors import UserError, blame, check_format
from sgg.files import read_json

FORMAT_VERSION = 1
_NOT_PROPOSED = "decided in a review, though this run does not propose it"

Key = tuple[int, ...]  # what a decision is about; see `_keys`


@dataclass(frozen=True)
class Decisions:
    """Each says what one label or addition is to be, so it holds whatever a later run proposes."""

    about: Changes  # [D] the proposals as the reviewer saw them
    chosen: np.ndarray  # [D] a predicate, or 0 for no label


def read_decisions(path: Path, document: Document) -> Decisions:
    contents = read_json(path)
    with blame(path, KeyError, TypeError):
        if not isinstance(contents, dict) or not isinstance(contents.get("decisions"), list):
            raise UserError("it is not a file of decisions from the label review")
        check_format(contents["format"], FORMAT_VERSION)
        if contents["data"] != data_fingerprint(document):
            raise UserError(
                "these decisions were made for other data; give the DATASETS settings of the run that was reviewed"
            )
    reader = _Reader(document)
    found: dict[Key, tuple[int, int]] = {}
    for number, entry in enumerate(contents["decisions"], 1):
        with blame(f"{path}: decision number {number}", KeyError, TypeError):
            for key, outcome in reader.outcomes(entry).items():
                if found.setdefault(key, outcome) != outcome:
                    raise UserError("an earlier decision says otherwise of the same relation")
    table = np.array([(*key, *outcome) for key, outcome in found.items()], np.int64).reshape(-1, 6)
    labels, additions = table[table[:, 0] != NO_RELATION], table[table[:, 0] == NO_RELATION]
    about = Changes.of_labels(document.split, labels[:, 0], labels[:, 4], _NOT_PROPOSED)
    about += Changes.additions(additions[:, 1:3], additions[:, 4], _NOT_PROPOSED)
    return Decisions(about, np.concatenate([labels[:, 5], additions[:, 5]]))


def with_decisions(ledger: Ledger, decisions: Decisions) -> Ledger:
    """The ledger with the reviewer's choices, and with a new row for each that none of its proposals is about."""
    proposed = set(_keys(ledger.proposals))
    is_new = np.array([key not in proposed for key in _keys(decisions.about)], bool)
    proposals = ledger.proposals + decisions.about[is_new]
    choices = dict(zip(_keys(decisions.about), decisions.chosen.tolist(), strict=True))
    chosen = np.array([choices.get(key, UNDECIDED) for key in _keys(proposals)], np.int64)
    return replace(ledger, proposals=proposals, chosen=chosen)


def _keys(changes: Changes) -> list[Key]:
    """A label's row, its pair, and for an addition the proposed predicate."""
    added = np.where(changes.relations == NO_RELATION, changes.new, 0)
    return list(map(tuple, np.column_stack([changes.relations, changes.pairs, added]).tolist()))


class _Reader:
    """Follows the ids and names in a file's entries."""

    def __init__(self, document: Document) -> None:
        self._split = document.split
        self._boxes = {as_id(box["id"]): row for row, box in enumerate(document.boxes)}
        self._predicates = {name: label for label, name in enumerate((None, *self._split.vocabulary.predicates[1:]))}
        self._labels = defaultdict(list)  # a file may repeat a relation's id
        for row, relation in enumerate(document.relations):
            self._labels[as_id(relation["id"])].append(row)

    def outcomes(self, entry: dict[str, Any]) -> dict[Key, tuple[int, int]]:
        """What was proposed and what was chosen, by the key of each label or addition that the entry is about."""
        pair = [self._box(entry[end]) for end in ("subject_id", "object_id")]
        old, proposed = self._predicate(entry["old"]), self._predicate(entry["proposed"])
        if entry["decision"] == "relabel":
            chosen = self._predicate(entry["predicate"])
        elif entry["decision"] in ("accept", "reject"):
            chosen = proposed if entry["decision"] == "accept" else old
        else:
            raise UserError(f"{entry['decision']!r} is neither accept, reject nor relabel")

        if not old:
            if not proposed or len(set(self._split.object_images[pair])) > 1:
                raise UserError("an addition needs a proposed predicate and two boxes of one image")
            return {(NO_RELATION, *pair, proposed): (proposed, chosen)}
        labels = self._split.relations
        rows = [
            row
            for row in self._labels[as_id(entry["relation"])]
            if labels.pairs[row].tolist() == pair and labels.predicates[row] == old
        ]
        if not rows:
            raise UserError(f"no training relation {entry['relation']!r} says {entry['old']!r} of those boxes")
        return {(row, *pair, 0): (proposed, chosen) for row in rows}

    def _box(self, box_id: Any) -> int:
        if as_id(box_id) not in self._boxes:
            raise UserError(f"the training split has no box {box_id!r}")
        return self._boxes[as_id(box_id)]

    def _predicate(self, name: str | None) -> int:
        if name not in self._predicates:
            raise UserError(f"{name!r} is no predicate of the data set")
        return self._predicates[name]
