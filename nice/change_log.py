"""Every proposal with its reason and its fate, for people and their scripts. docs/cleaning.md lists the fields."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nice.changes import NO_VOTER, Kind
from nice.ledger import Decision, Ledger, State, rounded_chance
from sgg.data.annotations import Annotations
from sgg.data.documents import Document

Entry = dict[str, Any]


def change_entries(ledger: Ledger, trained_on: Annotations) -> Iterator[Entry]:
    """One for each proposal, the likeliest error first. `trained_on` has the labels that the nice stage learns from."""
    split, changes, boxes = ledger.split, ledger.changes, ledger.document.boxes
    classes, predicates = split.vocabulary.classes, (None, *split.vocabulary.predicates[1:])
    kinds, unseen, trained = changes.kinds, ledger.never_in_training(changes), ledger.made_in(trained_on)
    voter_ids = _ids_by_triplet(ledger) if changes.voters.size else {}

    def image_of(box: int) -> str:
        return str(split.image_ids[split.object_images[box]])

    def described(box: int) -> Entry:
        return {"id": boxes[box]["id"], "label": classes[split.labels[box]], "box": split.boxes[box].tolist()}

    for row in ledger.order.tolist():
        kind, decision, (subject, object_) = Kind(kinds[row]), Decision(ledger.decisions[row]), changes.pairs[row]
        entry = {
            "relation": ledger.relation_ids[row],
            "image_id": image_of(subject),
            "change": kind.name.lower(),
            "old": predicates[changes.old[row]],
            "new": None if kind == Kind.DOUBTED else predicates[changes.new[row]],
            "subject": described(subject),
            "object": described(object_),
            "reason": changes.reasons[row],
            "exported": bool(changes.exported[row]),
            "state": State(ledger.states[row]).name.lower(),
            "trained": bool(trained[row]),
            "chance": rounded_chance(changes.chances[row]),
            "old_chance": rounded_chance(changes.old_chances[row]),
            "never_in_training": bool(unseen[row]),
        }
        if kind == Kind.CORRECTED:
            entry["share"] = float(changes.shares[row])
        if ledger.seen[row]:
            entry["decision"] = decision.name.lower()
        elif decision:
            entry |= {"decision": f"{decision.name.lower()}_with_group", "group": ledger.group_name(row)}
        proposed = ledger.proposals.new[row]
        if decision == Decision.RELABEL or (changes.new[row] != proposed and proposed != changes.old[row]):
            entry["proposed"] = None if proposed == changes.old[row] else predicates[proposed]
        if voters := [tuple(voter) for voter in changes.voters[row].tolist() if voter[0] != NO_VOTER]:
            entry["neighbours"] = [
                {"relation": voter_ids.get(voter), "image_id": image_of(voter[0]), "predicate": predicates[voter[2]]}
                for voter in voters
            ]
        for name, values in changes.evidence.items():
            if math.isfinite(value := float(values[row])):
                entry.setdefault(name, int(value) if value.is_integer() else value)
        yield entry


def label_entries(document: Document, chances: np.ndarray) -> Iterator[Entry]:
    """Each label of the input that was judged, with its chance of being right."""
    image_ids = document.split.image_ids[document.split.relation_images].tolist()
    for record, image_id, chance in zip(document.relations, image_ids, chances.tolist(), strict=True):
        if not math.isnan(chance):
            yield {"relation": record["id"], "image_id": image_id, "chance": rounded_chance(chance)}


def _ids_by_triplet(ledger: Ledger) -> dict[tuple[int, ...], Any]:
    """A voter is a label or a mined pair."""
    labels, proposals = ledger.split.relations, ledger.proposals
    mined = np.flatnonzero(proposals.kinds == Kind.MINED)
    triplets = np.concatenate(
        [np.column_stack([proposals.pairs, proposals.new])[mined], np.column_stack([labels.pairs, labels.predicates])]
    )
    ids = [ledger.relation_ids[row] for row in mined] + [record["id"] for record in ledger.document.relations]
    return dict(zip(map(tuple, triplets.tolist()), ids, strict=True))
