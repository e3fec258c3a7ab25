"""The changes behind cleaned labels that come without their proposals, as those of release 0.1.0 do."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from nice.changes import NO_VOTER, Changes
from sgg.data.annotations import Annotations, Origin
from sgg.errors import UserError, blame

_REASON = "it is so in the given labels"


def changes_between(original: Annotations, cleaned: Annotations, log: Path) -> Changes:
    """All are exported, and none is judged. Reasons and evidence come from `log`, if 0.1.0 left one there."""
    before, after, grid = original.relations, cleaned.relations, original.grid
    # A label is known by its id and its pair, as a plug-in may number its additions from 0.
    _, rows, places = np.intersect1d(
        *(one.ids * grid.size + grid.cells(one.pairs) for one in (before, after)), return_indices=True
    )
    new = np.where(after.origins == Origin.DROPPED, 0, after.predicates)
    added = np.setdiff1d(np.arange(len(after)), places)
    missing = np.setdiff1d(np.arange(len(before)), rows)
    differs = new[places] != before.predicates[rows]
    rows, places = rows[differs], places[differs]
    # NICE trains on one label of a pair that it changed. The pair's other labels are missing, but were not dropped.
    gone = missing[~np.isin(grid.cells(before.pairs[missing]), grid.cells(before.pairs[rows]))]

    shares = 1 - after.second_shares[places]
    changes = (
        Changes.of_labels(original, rows, new[places], _REASON, shares=shares, exported=True)
        + Changes.of_labels(original, gone, 0, _REASON, exported=True)
        + Changes.additions(after.pairs[added], after.predicates[added], _REASON, exported=new[added] > 0)
    )
    if not log.exists():
        return changes
    ids = np.concatenate([before.ids[rows], before.ids[gone], after.ids[added]])
    with blame(log, KeyError, TypeError):
        return _explained(changes, ids, cleaned, log)


def _explained(changes: Changes, ids: np.ndarray, cleaned: Annotations, log: Path) -> Changes:
    """That log has two lines for a mined pair that was then corrected or dropped."""
    with log.open("rb") as file:
        lines = [line for line in map(json.loads, file) if "exported" not in line]  # a later log has other ids
    rows = {relation: row for row, relation in enumerate(ids.tolist())}
    labels = cleaned.relations
    triplets = dict(zip(labels.ids.tolist(), np.column_stack([labels.pairs, labels.predicates]), strict=True))

    reasons: list[list[str]] = [[] for _ in rows]
    evidence = {name: np.full(len(changes), np.nan) for name in ("confidence", "density")}
    most_voters = max((len(line.get("neighbours", [])) for line in lines), default=0)
    voters = np.full((len(changes), most_voters, 3), NO_VOTER)
    for line in lines:
        if line["relation"] not in rows:
            raise UserError("it is not the log of the labels beside it")
        row = rows[line["relation"]]
        reasons[row].append(line["reason"])
        for name in evidence.keys() & line.keys():
            evidence[name][row] = line[name]
        for place, voter in enumerate(line.get("neighbours", [])):
            voters[row, place] = triplets[voter["relation"]]
    joined = np.array(["; then ".join(own) or _REASON for own in reasons], dtype=object)
    return replace(changes, reasons=joined, voters=voters, evidence=evidence)
