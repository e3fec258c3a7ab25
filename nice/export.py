"""The training split's document with the exported changes made in it. Every other record stays as it is."""

from typing import Any

import numpy as np

from nice.changes import Kind
from nice.ledger import REVIEWS, Decision, Ledger, review_of, rounded_chance
from sgg.data.documents import Document
from sgg.data.readers.ids import as_id

Record = dict[str, Any]

_OF_THE_LAST_CHANGE = ("second_predicate_id", "second_share", "chance", "reviewed", "accepted_with_group")


def cleaned_contents(ledger: Ledger, contents: dict[str, Any]) -> dict[str, Any]:
    """`contents` of the training split's file, with relations corrected in place, dropped, and added at the end."""
    document, changes, kinds = ledger.document, ledger.changes, ledger.changes.kinds
    names, added = ledger.split.vocabulary.predicates, []
    edited: dict[int, Record | None] = {}  # by the identity of a record, as a file may repeat a relation's id
    for row in np.flatnonzero(changes.exported).tolist():
        if kinds[row] == Kind.DROPPED:
            edited[id(document.relations[changes.relations[row]])] = None
            continue
        facts: Record = {"predicate_id": document.predicate_ids[names[changes.new[row]]]}
        if (group := ledger.group_name(row)) is not None:
            facts["accepted_with_group"] = group
        if ledger.seen[row]:
            facts["reviewed"] = True
        elif chance := rounded_chance(changes.chances[row]):
            facts["chance"] = chance
        if kinds[row] == Kind.MINED:
            subject, object_ = (document.boxes[box] for box in changes.pairs[row])
            ends = {"image_id": subject["image_id"], "subject_id": subject["id"], "object_id": object_["id"]}
            added.append({"id": ledger.relation_ids[row], **ends, **facts, "origin": "mined"})
        else:
            record = document.relations[changes.relations[row]]
            edited[id(record)] = _corrected(record, facts, float(changes.shares[row]))
    kept = (edited.get(id(record), record) for record in contents["rel_annotations"])
    cleaned = contents | {"rel_annotations": [record for record in kept if record] + added}
    if reviews := _reviews(ledger):
        cleaned[REVIEWS] = [*contents.get(REVIEWS, []), *reviews]
    return cleaned


def _reviews(ledger: Ledger) -> list[Record]:
    """The decisions that leave no mark on a relation: a label that stays as it was, and one that is not to be."""
    proposals, changes, reviews = ledger.proposals, ledger.changes, []
    # What a group turned down is remembered too. What it accepted is no person's word, and stays open to change.
    for row in np.flatnonzero(ledger.seen | (ledger.decisions == Decision.REJECT)).tolist():
        pair, old, new, chosen = proposals.pairs[row], proposals.old[row], proposals.new[row], ledger.chosen[row]
        mark = {} if ledger.seen[row] else {"with_group": ledger.group_name(row)}
        if old > 0:
            reviews.append(review_of(ledger.document, pair, old, holds=bool(chosen == old)) | mark)
        if new > 0 and new not in (old, chosen):
            reviews.append(review_of(ledger.document, pair, new, holds=False) | mark)
        if chosen not in (0, old) and not (changes.exported[row] and changes.new[row] == chosen):  # the pair had it
            reviews.append(review_of(ledger.document, pair, chosen, holds=True))
    return reviews


def annotated_predicate(document: Document, row: int) -> str | None:
    """What a person called this label, if anyone did and the file still says so."""
    record = document.relations[row]
    if record.get("origin") == "mined":
        return None
    key = "annotated_predicate_id" if record.get("origin") == "corrected" else "predicate_id"
    return document.predicate_names.get(as_id(record.get(key)))


def _corrected(record: Record, facts: Record, share: float) -> Record:
    """A mined relation stays mined. Any other keeps what its annotator said, through any number of cleanings."""
    if record.get("origin") in ("mined", "corrected"):
        corrected = {key: value for key, value in record.items() if key not in _OF_THE_LAST_CHANGE}
    else:
        own = {
            f"annotated_{key}": record[key] for key in ("predicate_id", "origin", *_OF_THE_LAST_CHANGE) if key in record
        }
        corrected = record | own | {"origin": "corrected"}
    if share < 1:
        corrected |= {"second_predicate_id": record["predicate_id"], "second_share": float(np.float32(1 - share))}
    return corrected | facts
