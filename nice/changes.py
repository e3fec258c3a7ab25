"""What any cleaner proposes for a training split, and the split with those changes made."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sgg.data.annotations import Annotations, Origin, Relations
from sgg.errors import UserError

NO_RELATION = NO_VOTER = -1


class Kind(IntEnum):
    MINED = 0  # a new label
    CORRECTED = 1
    DROPPED = 2
    DOUBTED = 3  # probably wrong, but nothing is proposed in its place


@dataclass(frozen=True)
class Changes:
    """C proposals for one training split. Make them with `additions` and `of_labels`, and join them with `+`.

    A row concerns one label, and any other labels of its pair stay as they are. Each is a net change, so a label or a
    new triplet may have only one row.

    Attributes:
        pairs: [C, 2] the subject and the object, as rows of the split's objects.
        relations: [C] the label concerned, as a row of the split's relations, or NO_RELATION for an addition.
        old: [C] its predicate, or 0 for an addition.
        new: [C] the proposed predicate: 0 for a drop, and `old` for a doubt.
        shares: [C] the new predicate's share of a soft label. The old one has the rest.
        chances: [C] the probability that the change is right. It is NaN for a doubt, or if no judge was asked.
        old_chances: [C] the same for the old label. It is NaN for an addition, or if no judge was asked.
        exported: [C] whether the export makes the change.
        reasons: [C] Python strings, of which there are few different ones.
        voters: [C, K, 3] the subject, object and predicate of each pair that voted, padded with NO_VOTER.
        evidence: Further numbers [C] by name, for the log, with NaN where there is none.
    """

    pairs: np.ndarray
    relations: np.ndarray
    old: np.ndarray
    new: np.ndarray
    shares: np.ndarray
    chances: np.ndarray
    old_chances: np.ndarray
    exported: np.ndarray
    reasons: np.ndarray
    voters: np.ndarray
    evidence: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def additions(cls, pairs: ArrayLike, new: ArrayLike, reason: str, **columns: Any) -> Self:
        """Propose new labels.

        Args:
            pairs: [C, 2] the subject and the object, as rows of the training split's objects.
            new: [C] their predicates, or one for all.
            reason: What the log and the review say of each.
            columns: Other fields, such as `shares` or `evidence`, as arrays or as one value for all.
        """
        pairs = np.asarray(pairs, np.int64).reshape(-1, 2)
        return cls._filled(pairs, reason, relations=NO_RELATION, old=0, new=new, **columns)

    @classmethod
    def of_labels(cls, split: Annotations, rows: ArrayLike, new: ArrayLike, reason: str, **columns: Any) -> Self:
        """Propose to correct, drop or doubt some labels.

        Args:
            split: The training split.
            rows: [C] rows of its relations.
            new: [C] the predicates, or one for all. 0 drops a label, and its own predicate only doubts it.
            reason: What the log and the review say of each.
            columns: As in `additions`.
        """
        rows = np.asarray(rows, np.int64)
        labels = split.relations[rows]
        return cls._filled(labels.pairs, reason, relations=rows, old=labels.predicates, new=new, **columns)

    @classmethod
    def _filled(
        cls,
        pairs: np.ndarray,
        reason: str,
        voters: np.ndarray | None = None,
        evidence: Mapping[str, ArrayLike] | None = None,
        **given: ArrayLike,
    ) -> Self:
        count = len(pairs)
        values = {"shares": 1, "chances": np.nan, "old_chances": np.nan, "exported": False} | given
        types = {"relations": np.int64, "old": np.int64, "new": np.int64, "exported": bool}
        return cls(
            pairs=pairs,
            reasons=np.array([reason], object).repeat(count),
            voters=np.zeros((count, 0, 3), np.int64) if voters is None else voters.astype(np.int64),
            evidence={name: np.full(count, value, np.float64) for name, value in (evidence or {}).items()},
            **{name: np.full(count, value, types.get(name, np.float32)) for name, value in values.items()},
        )

    @property
    def kinds(self) -> np.ndarray:
        """[C] the Kind of each."""
        cases = [self.old == 0, self.new == 0, self.new == self.old]
        return np.select(cases, [Kind.MINED, Kind.DROPPED, Kind.DOUBTED], Kind.CORRECTED)

    @property
    def made(self) -> np.ndarray:
        """[C] whether each alters the labels. A doubt never does."""
        return self.exported & (self.new != self.old)

    def arrays(self) -> dict[str, np.ndarray]:
        """Every field but the evidence."""
        return {column.name: getattr(self, column.name) for column in fields(self) if column.name != "evidence"}

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, rows: np.ndarray) -> Self:
        evidence = {name: values[rows] for name, values in self.evidence.items()}
        return type(self)(**{name: array[rows] for name, array in self.arrays().items()}, evidence=evidence)

    def __add__(self, other: "Changes") -> Self:
        parts, width = (self, other), max(self.voters.shape[1], other.voters.shape[1])
        ours, theirs = (replace(part, voters=_padded(part.voters, width)).arrays() for part in parts)
        evidence = {
            name: np.concatenate([part.evidence.get(name, np.full(len(part), np.nan)) for part in parts])
            for name in {**self.evidence, **other.evidence}
        }
        return type(self)(**{name: np.concatenate([ours[name], theirs[name]]) for name in ours}, evidence=evidence)

    def check(self, split: Annotations) -> None:
        """Refuse proposals that cannot be meant for `split`."""
        added, concerned = self[self.relations == NO_RELATION], self[self.relations != NO_RELATION]
        in_range = (
            (self.pairs, len(split.labels)),
            (concerned.relations, len(split.relations)),
            (self.new, len(split.vocabulary.predicates)),
        )
        if any(((values < 0) | (values >= limit)).any() for values, limit in in_range):
            raise UserError("a change names a box, a relation or a predicate that the training split lacks")
        labels, images = split.relations[concerned.relations], split.object_images[added.pairs]
        new_triplets = np.column_stack([added.pairs, added.new])[added.exported]
        faults = {
            "a change differs from its relation in the pair or the old predicate": (
                (labels.pairs != concerned.pairs).any() or (labels.predicates != concerned.old).any()
            ),
            "an addition needs a new predicate and no old one": added.old.any() or not added.new.all(),
            "an addition joins boxes of two images": (images[:, 0] != images[:, 1]).any(),
            "a label has two changes": len(np.unique(concerned.relations)) < len(concerned),
            "a triplet is added twice": len(np.unique(new_triplets, axis=0)) < len(new_triplets),
        }
        for fault, found in faults.items():
            if found:
                raise UserError(fault)


def apply_changes(split: Annotations, changes: Changes) -> Annotations:
    """The split to train on, with the exported changes made. Relations keep their ids, and additions get new ones.

    A pair that loses all its labels is left out of the loss, and does not become background.
    """
    changes.check(split)
    made = changes[changes.made]
    added, corrected, dropped = (made[made.kinds == kind] for kind in (Kind.MINED, Kind.CORRECTED, Kind.DROPPED))

    labels, rows = split.relations[np.arange(len(split.relations))], corrected.relations  # a copy
    labels.predicates[rows] = corrected.new
    labels.second_predicates[rows] = np.where(corrected.shares < 1, corrected.old, 0)
    labels.second_shares[rows] = 1 - corrected.shares
    labels.origins[rows] = np.where(labels.origins[rows] == Origin.MINED, Origin.MINED, Origin.CORRECTED)
    labels.origins[dropped.relations] = Origin.DROPPED
    labels += Relations.hard(added.pairs, added.new, Origin.MINED, first_id=int(labels.ids.max(initial=-1)) + 1)

    cells, stays = split.grid.cells(labels.pairs), labels.origins != Origin.DROPPED
    return split.with_relations(labels[stays | ~np.isin(cells, cells[stays])])


def _padded(voters: np.ndarray, width: int) -> np.ndarray:
    return np.pad(voters, [(0, 0), (0, width - voters.shape[1]), (0, 0)], constant_values=NO_VOTER)
