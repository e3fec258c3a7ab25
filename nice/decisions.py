"""The files of decisions that the review page downloads. docs/cleaning.md describes them.

The page checks a file by the same rules and in the same words, in review_file.js.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nice.changes import NO_RELATION, Changes
from nice.ledger import DISPUTED, UNDECIDED, Ledger
from sgg.data.documents import Document
from sgg.data.readers.ids import as_id
from sgg.errors import UserError, blame, check_format, some_of
from sgg.files import read_json

FORMAT_VERSION = 1
_NOT_PROPOSED = "decided in a review, though this run does not propose it"
_ENDS = ("subject", "object")
_CHOSEN_FIELD = {"accept": "proposed", "reject": "old", "relabel": "predicate"}  # by the decision

Entry = dict[str, Any]
Key = tuple[int, ...]  # what a decision is about; see `_keys`


@dataclass(frozen=True)
class Decisions:
    """Each says what one label or addition is to be, so it holds whatever a later run proposes."""

    about: Changes  # [D] the proposals as the reviewer saw them
    chosen: np.ndarray  # [D] a predicate, 0 for no label, or DISPUTED
    not_applied: tuple[str, ...]  # names each conflict, and each decision that does not fit the data


class _Choice(NamedTuple):
    proposed: int
    chosen: int
    source: str


class _MisfitError(Exception):
    """The data lacks what a decision is about."""


def read_decisions(paths: Sequence[Path], document: Document) -> Decisions:
    """Those of all the files that fit the training split. Decisions that disagree leave their label as it is."""
    reader, misfits, left_open = _Reader(document), [], []
    choices: dict[Key, list[_Choice]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        entries, has_conflicts = _read_file(path)
        if has_conflicts:
            left_open.append(f"{path}: the other side of the conflicts that were left open on the page")
        for source, entry in entries.items():
            try:
                keys, proposed, chosen = reader.follow(entry)
            except _MisfitError as misfit:
                misfits.append(f"{source}: {misfit}")
                continue
            for key in keys:
                choices[key].append(_Choice(proposed, chosen, source))
    if misfits and not choices:
        raise UserError(
            f"no decision fits, so they may be for other data ({some_of(misfits, 2)}); "
            "give the DATASETS settings of the run that was reviewed"
        )

    disputes = {key: reader.conflict(key, own) for key, own in choices.items() if len({one.chosen for one in own}) > 1}
    rows = [(*key, own[0].proposed, DISPUTED if key in disputes else own[0].chosen) for key, own in choices.items()]
    table = np.array(rows, np.int64).reshape(-1, 6)
    labels, additions = table[table[:, 0] != NO_RELATION], table[table[:, 0] == NO_RELATION]
    about = Changes.of_labels(document.split, labels[:, 0], labels[:, 4], _NOT_PROPOSED)
    about += Changes.additions(additions[:, 1:3], additions[:, 4], _NOT_PROPOSED)
    return Decisions(about, np.concatenate([labels[:, 5], additions[:, 5]]), (*disputes.values(), *left_open, *misfits))


def with_decisions(ledger: Ledger, decisions: Decisions) -> Ledger:
    """The ledger with the reviewer's choices, and with a new row for each that none of its proposals is about."""
    proposed = set(_keys(ledger.proposals))
    is_new = np.array([key not in proposed for key in _keys(decisions.about)], bool)
    proposals = ledger.proposals + decisions.about[is_new]
    choices = dict(zip(_keys(decisions.about), decisions.chosen.tolist(), strict=True))
    chosen = np.array([choices.get(key, UNDECIDED) for key in _keys(proposals)], np.int64)
    return replace(ledger, proposals=proposals, chosen=chosen, not_applied=decisions.not_applied)


def _keys(changes: Changes) -> list[Key]:
    """A label's row, its pair, and for an addition the proposed predicate."""
    added = np.where(changes.relations == NO_RELATION, changes.new, 0)
    return list(map(tuple, np.column_stack([changes.relations, changes.pairs, added]).tolist()))


def _read_file(path: Path) -> tuple[dict[str, Entry], bool]:
    """Its entries by their place, in words for a message, and whether it lists open conflicts."""
    contents = read_json(path)
    with blame(path, KeyError):
        if not isinstance(contents, dict) or not isinstance(contents.get("decisions"), list):
            raise UserError("it is not a file of decisions from the label review")
        check_format(contents["format"], FORMAT_VERSION)
    entries = {f"{path}: decision number {number}": entry for number, entry in enumerate(contents["decisions"], 1)}
    for source, entry in entries.items():
        with blame(source, KeyError):
            _check_fields(entry)
    return entries, bool(contents.get("conflicts"))


def _check_fields(entry: Any) -> None:
    if not isinstance(entry, dict):
        raise UserError(f"it must be an object, not {_shown(entry)}")

    def require(field: str, types: tuple[type, ...], wanted: str) -> None:
        if type(entry[field]) not in types:
            raise UserError(f"{field!r} must be {wanted}, not {_shown(entry[field])}")

    if entry["decision"] not in list(_CHOSEN_FIELD):
        raise UserError(f"'decision' must be accept, reject or relabel, not {_shown(entry['decision'])}")
    for field in ("old", "proposed", _CHOSEN_FIELD[entry["decision"]]):
        require(field, (str, type(None)), "a predicate's name or null")
    ids = {"subject_id": True, "object_id": True, "relation": entry["old"] is not None}
    for field, is_needed in (ids | {"image_id": entry.get("image_id") is not None}).items():
        if is_needed:
            require(field, (str, int, float), "a number or text")
    if entry["old"] is None and entry["proposed"] is None:
        raise UserError("'old' and 'proposed' cannot both be null")


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class _Reader:
    """Follows the ids and names in a file's entries."""

    def __init__(self, document: Document) -> None:
        self._document, self._split = document, document.split
        self._boxes = {as_id(box["id"]): row for row, box in enumerate(document.boxes)}
        self._names = (None, *self._split.vocabulary.predicates[1:])
        self._predicates = {name: label for label, name in enumerate(self._names)}
        self._relation_ids = [as_id(relation["id"]) for relation in document.relations]
        self._ids_in_use = set(self._relation_ids)

    def follow(self, entry: Entry) -> tuple[list[Key], int, int]:
        """The key of each label or addition that the entry is about, what was proposed, and what was chosen."""
        pair = [self._box(entry, end) for end in _ENDS]
        if len(set(self._split.object_images[pair])) > 1:
            raise _MisfitError("its boxes are in two images")
        fields = ("old", "proposed", _CHOSEN_FIELD[entry["decision"]])
        old, proposed, chosen = (self._predicate(entry[field]) for field in fields)
        if not old:
            return [(NO_RELATION, *pair, proposed)], proposed, chosen
        return [(row, *pair, 0) for row in self._labels(entry, pair, old)], proposed, chosen

    def conflict(self, key: Key, choices: list[_Choice]) -> str:
        row, subject, object_, added = key
        ends = " and ".join(str(self._document.boxes[box]["id"]) for box in (subject, object_))
        about = (
            f"adding {_shown(self._names[added])} to boxes {ends}" if added else f"relation {self._relation_ids[row]}"
        )
        sides = (
            f"{one.source} chose {_shown(self._names[one.chosen]) if one.chosen else 'no label'}" for one in choices
        )
        return f"a conflict over {about}, which is held back until it is decided again: {', '.join(sides)}"

    def _box(self, entry: Entry, end: str) -> int:
        """An id alone could name another box after the data was numbered anew."""
        box_id, image_id, seen_class = entry[f"{end}_id"], entry.get("image_id"), entry.get(f"{end}_class")
        row = self._boxes.get(as_id(box_id))
        if row is None:
            raise _MisfitError(f"the training split has no box {box_id}")
        if image_id is not None and as_id(image_id) != as_id(self._split.image_ids[self._split.object_images[row]]):
            raise _MisfitError(f"box {box_id} is not in image {image_id}")
        if seen_class not in (None, self._split.vocabulary.classes[self._split.labels[row]]):
            raise _MisfitError(f"box {box_id} is not of the class {_shown(seen_class)}")
        return row

    def _labels(self, entry: Entry, pair: list[int], old: int) -> list[int]:
        """Several, where a file repeats both a triplet and its id."""
        labels, relation = self._split.relations, as_id(entry["relation"])
        image = self._split.object_images[pair[0]]
        rows = np.arange(*self._split.relation_offsets[image : image + 2])
        copies = rows[(labels.pairs[rows] == pair).all(axis=1) & (labels.predicates[rows] == old)].tolist()
        if named := [row for row in copies if self._relation_ids[row] == relation]:
            return named
        # Relations without ids are numbered by their place, so deleting one passes the later ids on to others.
        if len(copies) == 1 and relation in self._ids_in_use and not entry.get("repeated"):
            return copies
        raise _MisfitError(f"no training relation {entry['relation']} says {_shown(entry['old'])} of those boxes")

    def _predicate(self, name: str | None) -> int:
        if name not in self._predicates:
            raise _MisfitError(f"{_shown(name)} is no predicate of the data set")
        return self._predicates[name]
