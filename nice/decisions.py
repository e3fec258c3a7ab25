"""The files of decisions that the review page downloads. docs/cleaning.md describes them.

The page checks a file by the same rules and in the same words, in review_file.js.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nice.changes import NO_RELATION, Changes
from nice.ledger import DISPUTED, NO_GROUP, NO_PARTNER, UNDECIDED, Group, Ledger
from sgg.data.annotations import Annotations
from sgg.data.documents import Document
from sgg.data.readers.ids import as_id
from sgg.errors import UserError, blame, check_format, some_of
from sgg.files import read_json

FORMAT_VERSION = 1
_NOT_PROPOSED = "decided in a review, though this run does not propose it"
_ENDS = ("subject", "object")
_MEMBER_IDS = ("image_id", "subject_id", "object_id", "relation")
_CHOSEN_FIELD = {"accept": "proposed", "reject": "old", "relabel": "predicate"}  # by the decision

Entry = dict[str, Any]
Key = tuple[int, ...]  # what a decision is about; see `_keys`


@dataclass(frozen=True)
class Decisions:
    """Each says what one label or addition is to be, so it holds whatever a later run proposes."""

    about: Changes  # [D] the proposals as they were on the reviewer's page
    chosen: np.ndarray  # [D] a predicate, 0 for no label, or DISPUTED
    decided_with: np.ndarray  # [D] these three are as in the Ledger
    drawn_from: np.ndarray
    groups: tuple[Group, ...]
    not_applied: tuple[str, ...]  # names each conflict, and each decision that does not fit the data


class _Choice(NamedTuple):
    proposed: int
    chosen: int
    source: str
    decided_with: Group | None
    drawn_from: Group | None


class _Part(NamedTuple):
    """Of a file: one card's decision, or a group's."""

    source: str  # its place, in words for a message
    entries: list[Entry]
    group: Group | None = None


class _MisfitError(Exception):
    """The data lacks what a decision is about."""


def read_decisions(paths: Sequence[Path], document: Document) -> Decisions:
    """Those of all the files that fit the training split. Decisions that disagree leave their label as it is.

    A decision on a single card wins over that of its group.
    """
    reader, misfits, left_open = _Reader(document), [], []
    choices: dict[Key, list[_Choice]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        parts, has_conflicts = _read_file(path)
        if has_conflicts:
            left_open.append(f"{path}: the other side of the conflicts that were left open on the page")
        for part in parts:
            if causes := _add_choices(part, reader, choices):
                share = f"{len(causes):,} of its {len(part.entries):,} members; for the first, " if part.group else ""
                misfits.append(f"{part.source}: {share}{causes[0]}")
    if misfits and not choices:
        raise UserError(
            f"no decision fits, so they may be for other data ({some_of(misfits, 2)}); "
            "give the DATASETS settings of the run that was reviewed"
        )
    settled, disputes = _settled(choices, reader)
    return _as_arrays(settled, document.split, (*disputes, *left_open, *misfits))


def with_decisions(ledger: Ledger, decisions: Decisions, label_chances: np.ndarray) -> Ledger:
    """The ledger with the reviewer's choices, and with a new row for each that none of its proposals is about."""
    own = _unless_reviewed_otherwise(ledger, decisions)
    new = decisions.about[_places(own, decisions.about) < 0]
    chances = np.append(label_chances, np.nan).astype(np.float32)  # NO_RELATION picks the last
    proposals = own + replace(new, old_chances=chances[new.relations])
    rows = _places(decisions.about, proposals)
    decided = replace(
        ledger,
        proposals=proposals,
        chosen=np.append(decisions.chosen, UNDECIDED)[rows],
        decided_with=np.append(decisions.decided_with, NO_GROUP)[rows],
        drawn_from=np.append(decisions.drawn_from, NO_GROUP)[rows],
        groups=decisions.groups,
        not_applied=decisions.not_applied,
    )
    return _sparing_earlier_reviews(decided)


def _sparing_earlier_reviews(ledger: Ledger) -> Ledger:
    barred = (ledger.decided_with != NO_GROUP) & (ledger.chosen != ledger.proposals.old) & ledger.needs_a_card
    if not barred.any():
        return ledger
    words = f"{barred.sum():,} members of groups, which an earlier review decided; only their own cards can change that"
    return replace(
        ledger,
        chosen=np.where(barred, UNDECIDED, ledger.chosen),
        decided_with=np.where(barred, NO_GROUP, ledger.decided_with),
        not_applied=(*ledger.not_applied, words),
    )


def _unless_reviewed_otherwise(ledger: Ledger, decisions: Decisions) -> Changes:
    """Its proposals, less those for labels that were in a group with another. A group is about what it showed."""
    in_group = (decisions.decided_with != NO_GROUP) | (decisions.drawn_from != NO_GROUP)
    shown = decisions.about[in_group]
    rows = _places(shown, ledger.proposals)
    differs = (rows >= 0) & (np.append(shown.new, 0)[rows] != ledger.offered)
    lacks_partner = (ledger.partners != NO_PARTNER) & differs[ledger.partners]
    return replace(ledger.proposals, exported=ledger.proposals.exported & ~lacks_partner)[~differs]


def _places(among: Changes, wanted: Changes) -> np.ndarray:
    """[W] the row of `among` that is about the same label or addition, or -1."""
    places = {key: place for place, key in enumerate(_keys(among))}
    return np.array([places.get(key, -1) for key in _keys(wanted)], np.int64)


def _add_choices(part: _Part, reader: "_Reader", choices: dict[Key, list[_Choice]]) -> list[str]:
    """Gives the cause for each of its entries that does not fit the data."""
    causes = []
    for entry in part.entries:
        try:
            keys, proposed, chosen = reader.follow(entry)
        except _MisfitError as misfit:
            causes.append(str(misfit))
            continue
        drawn_from = None if part.group or entry.get("drawn_from") is None else _group_of(entry["drawn_from"])
        for key in keys:
            choices[key].append(_Choice(proposed, chosen, part.source, part.group, drawn_from))
    return causes


def _settled(choices: dict[Key, list[_Choice]], reader: "_Reader") -> tuple[dict[Key, _Choice], list[str]]:
    """The choice in force for each key, and words for the conflicts."""
    settled, disputes, between_groups = {}, [], Counter[str]()
    for key, every in choices.items():
        own = [one for one in every if not one.decided_with] or every
        settled[key] = next((one for one in own if one.drawn_from), own[0])
        if len({one.chosen for one in own}) > 1:
            settled[key] = own[0]._replace(chosen=DISPUTED, decided_with=None, drawn_from=None)
            if own[0].decided_with:
                between_groups[" and ".join(one.source for one in own)] += 1
            else:
                disputes.append(reader.conflict(key, own))
    held = "which are held back until they are decided again"
    return settled, disputes + [f"{who} disagree on {count:,} members, {held}" for who, count in between_groups.items()]


def _as_arrays(settled: dict[Key, _Choice], split: Annotations, not_applied: tuple[str, ...]) -> Decisions:
    groups = dict.fromkeys(group for one in settled.values() for group in (one.drawn_from, one.decided_with) if group)
    numbers = {None: NO_GROUP} | {group: number for number, group in enumerate(groups)}
    rows = [
        (*key, one.proposed, one.chosen, numbers[one.decided_with], numbers[one.drawn_from])
        for key, one in settled.items()
    ]
    table = np.array(rows, np.int64).reshape(-1, 8)
    labels, additions = table[table[:, 0] != NO_RELATION], table[table[:, 0] == NO_RELATION]
    about = Changes.of_labels(split, labels[:, 0], labels[:, 4], _NOT_PROPOSED)
    about += Changes.additions(additions[:, 1:3], additions[:, 4], _NOT_PROPOSED)
    chosen, decided_with, drawn_from = np.concatenate([labels, additions])[:, 5:].T
    return Decisions(about, chosen, decided_with, drawn_from, tuple(groups), not_applied)


def _keys(changes: Changes) -> list[Key]:
    """A label's row, its pair, and for an addition the proposed predicate."""
    added = np.where(changes.relations == NO_RELATION, changes.new, 0)
    return list(map(tuple, np.column_stack([changes.relations, changes.pairs, added]).tolist()))


def _read_file(path: Path) -> tuple[list[_Part], bool]:
    """Its parts, and whether it lists open conflicts."""
    contents, parts = read_json(path), []
    with blame(path, KeyError):
        if not isinstance(contents, dict) or not isinstance(contents.get("decisions"), list):
            raise UserError("it is not a file of decisions from the label review")
        check_format(contents["format"], FORMAT_VERSION)
        _require({"groups": []} | contents, "groups", (list,), "a list")
    for number, entry in enumerate(contents["decisions"], 1):
        with blame(source := f"{path}: decision number {number}", KeyError):
            _check_fields(entry)
            parts.append(_Part(source, [entry]))
    for number, record in enumerate(contents.get("groups", []), 1):
        with blame(source := f"{path}: group number {number}", KeyError):
            parts.append(_Part(source, group=_group_of(record), entries=_members(record)))
    return parts, bool(contents.get("conflicts"))


def _group_of(record: Any) -> Group:
    _require_object(record)
    _require(record, "name", (str,), "text")
    _require(record, "size", (int,), "a whole number")
    return Group(record["name"], record["size"])


def _members(group: Entry) -> list[Entry]:
    """Each as a decision of its own. The file lists what members share once, with the `ids` of each."""
    if group["decision"] not in ("accept", "reject"):
        raise UserError(f"'decision' must be accept or reject, not {_shown(group['decision'])}")
    _require(group, "members", (list,), "a list")
    entries = []
    for shared in group["members"]:
        _require_object(shared)
        _require(shared, "ids", (list,), "a list")
        for ids in shared["ids"]:
            _require({"ids": ids}, "ids", (list,), "a list of lists")
            entries.append(shared | dict(zip(_MEMBER_IDS, ids, strict=False)) | {"decision": group["decision"]})
            _check_fields(entries[-1])
    return entries


def _check_fields(entry: Any) -> None:
    _require_object(entry)
    if entry["decision"] not in list(_CHOSEN_FIELD):
        raise UserError(f"'decision' must be accept, reject or relabel, not {_shown(entry['decision'])}")
    for field in ("old", "proposed", _CHOSEN_FIELD[entry["decision"]]):
        _require(entry, field, (str, type(None)), "a predicate's name or null")
    ids = {"subject_id": True, "object_id": True, "relation": entry["old"] is not None}
    for field, is_needed in (ids | {"image_id": entry.get("image_id") is not None}).items():
        if is_needed:
            _require(entry, field, (str, int, float), "a number or text")
    if entry["old"] is None and entry["proposed"] is None:
        raise UserError("'old' and 'proposed' cannot both be null")
    if entry.get("drawn_from") is not None:
        _require(entry, "drawn_from", (dict,), "a group's name and size")
        _group_of(entry["drawn_from"])


def _require_object(value: Any) -> None:
    if not isinstance(value, dict):
        raise UserError(f"it must be an object, not {_shown(value)}")


def _require(record: Entry, field: str, types: tuple[type, ...], wanted: str) -> None:
    if type(record[field]) not in types:
        raise UserError(f"{field!r} must be {wanted}, not {_shown(record[field])}")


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
