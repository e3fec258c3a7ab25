"""What becomes of each proposal, in the data set's own ids. The log, the export and the review all read this."""

from collections import Counter
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from nice.changes import NO_RELATION, Changes, Kind
from nice.triplets import SeenTriplets, positions, triplet_numbers
from sgg.data.annotations import Annotations, Origin
from sgg.data.documents import Document
from sgg.data.readers.ids import as_id
from sgg.data.readers.validation import MALFORMED
from sgg.errors import blame
from sgg.files import fingerprint

UNDECIDED, DISPUTED = -1, -2
NO_PARTNER = NO_GROUP = -1
REVIEWS = "rel_reviews"  # a list in an export: the triplets that a reviewer upheld or turned down


class Decision(IntEnum):
    NONE = 0
    ACCEPT = 1
    REJECT = 2
    RELABEL = 3


class State(IntEnum):
    EXPORTED = 0
    HELD_BACK = 1  # it waits for a decision
    REJECTED = 2  # a decision leaves the input as it was


class Group(NamedTuple):
    """The proposals that passed some filters of the review. Under another size, the same name is another group."""

    name: str
    size: int


@dataclass(frozen=True)
class Ledger:
    document: Document  # of the training split
    proposals: Changes  # [C]
    chosen: np.ndarray  # [C] the predicate that a reviewer chose: 0 for no label, UNDECIDED or DISPUTED
    decided_with: np.ndarray  # [C] which of `groups` it was accepted or rejected with, unseen; or NO_GROUP
    drawn_from: np.ndarray  # [C] which of `groups` has it in its random sample; or NO_GROUP
    groups: tuple[Group, ...] = ()
    not_applied: tuple[str, ...] = ()  # names the decisions that were given and left out, and says why

    @classmethod
    def of(cls, document: Document, proposals: Changes) -> Self:
        """Before any review. What a person decided in an earlier cleaning is not undone on a model's word."""
        reviewed = _reviewed_earlier(document, proposals)
        reasons = proposals.reasons.copy()
        reasons[reviewed] += "; but an earlier review decided this"
        proposals = replace(proposals, exported=proposals.exported & ~reviewed, reasons=reasons)
        no_groups = np.full(len(proposals), NO_GROUP)
        return cls(document, proposals, np.full(len(proposals), UNDECIDED), no_groups, no_groups)

    @property
    def split(self) -> Annotations:
        return self.document.split

    @cached_property
    def decided(self) -> np.ndarray:
        return self.chosen >= 0

    @cached_property
    def seen(self) -> np.ndarray:
        """[C] whether it was decided on its own card, which alone makes it a person's word."""
        return self.decided & (self.decided_with == NO_GROUP)

    @cached_property
    def needs_a_card(self) -> np.ndarray:
        """[C] whether it, or the other half of its swap, would undo an earlier cleaning's review. No group may."""
        reviewed = _reviewed_earlier(self.document, self.proposals)
        return reviewed | ((self.partners != NO_PARTNER) & reviewed[self.partners])

    def group_name(self, row: int) -> str | None:
        """Of the group that it was decided with."""
        return None if self.decided_with[row] == NO_GROUP else self.groups[self.decided_with[row]].name

    @cached_property
    def offered(self) -> np.ndarray:
        """[C] what a reviewer chooses by accepting. To accept a doubt is to drop the label."""
        return np.where(self.proposals.kinds == Kind.DOUBTED, 0, self.proposals.new)

    @cached_property
    def decisions(self) -> np.ndarray:
        """[C] a Decision."""
        cases = [~self.decided, self.chosen == self.proposals.old, self.chosen == self.offered]
        return np.select(cases, [Decision.NONE, Decision.REJECT, Decision.ACCEPT], Decision.RELABEL)

    @cached_property
    def changes(self) -> Changes:
        """[C] the proposals as the reviewer left them, with `exported` for exactly those that alter the export."""
        proposals, adopted = self.proposals, np.isin(self.decisions, [Decision.ACCEPT, Decision.RELABEL])
        opposed = (self.chosen != UNDECIDED) & (self.decisions != Decision.ACCEPT)
        lacks_partner = (self.partners != NO_PARTNER) & opposed[self.partners]
        adopted &= self.seen | ~lacks_partner
        reasons = proposals.reasons.copy()
        reasons[self.chosen == DISPUTED] += "; held back, as decisions on it disagree"
        changes = replace(
            proposals,
            new=np.where(adopted, self.chosen, proposals.new),
            shares=np.where(adopted, np.float32(1), proposals.shares),
            chances=np.where(self.decisions == Decision.RELABEL, np.float32(np.nan), proposals.chances),
            exported=adopted | (proposals.made & (self.chosen == UNDECIDED) & ~lacks_partner),
            reasons=reasons,
        )
        return self._without_repeats(changes)

    @cached_property
    def states(self) -> np.ndarray:
        """[C] a State."""
        return np.select([self.changes.exported, self.decided], [State.EXPORTED, State.REJECTED], State.HELD_BACK)

    @cached_property
    def partners(self) -> np.ndarray:
        """[C] the row of the other half, or NO_PARTNER. A swap of subject and object is a drop and an addition."""
        proposals, partners = self.proposals, np.full(len(self.proposals), NO_PARTNER)
        drops, additions = (np.flatnonzero(proposals.kinds == kind) for kind in (Kind.DROPPED, Kind.MINED))
        turned = positions(
            triplet_numbers(self.split, proposals.pairs[additions], proposals.new[additions]),
            triplet_numbers(self.split, proposals.pairs[drops, ::-1], proposals.old[drops]),
        )
        drops, additions = drops[turned >= 0], additions[turned[turned >= 0]]
        partners[drops], partners[additions] = additions, drops
        return partners

    @cached_property
    def relation_ids(self) -> list[Any]:
        """[C] the id of the label concerned. An addition's id does not depend on what the reviewer decides."""
        added, labels = np.flatnonzero(self.proposals.relations == NO_RELATION), self.document.relations
        numbers = np.zeros(len(self.proposals), np.int64)
        numbers[added[np.argsort(~self.proposals.exported[added], kind="stable")]] = np.arange(len(added))
        as_in_file = str if labels and isinstance(labels[0]["id"], str) else int
        return [
            as_in_file(self.document.first_free_id + number) if row == NO_RELATION else labels[row]["id"]
            for row, number in zip(self.proposals.relations.tolist(), numbers.tolist(), strict=True)
        ]

    @cached_property
    def order(self) -> np.ndarray:
        """Rows by the likeliest error: labels by their rising chance of being right, then the surest additions.

        The halves of a swap stand together. Labels of equal chance keep their order, as in the list of all chances.
        """
        proposals, kinds = self.proposals, self.proposals.kinds
        label_rows = np.where(np.isnan(proposals.old_chances), 0, proposals.relations)
        keys = -proposals.chances, label_rows, ten_thousandths(proposals.old_chances), kinds == Kind.MINED
        places = np.argsort(np.lexsort(keys))
        turned = (kinds == Kind.MINED) & (self.partners != NO_PARTNER)
        places[turned] = places[self.partners[turned]]
        return np.lexsort((kinds == Kind.MINED, places))

    def never_in_training(self, changes: Changes) -> np.ndarray:
        """[C] whether no person's label has the new predicate between these two classes."""
        return (changes.new > 0) & (SeenTriplets(self.split).times(changes.pairs, changes.new) == 0)

    def made_in(self, labels: Annotations) -> np.ndarray:
        """[C] whether each change is made in `labels`. A recipe may train on more of them than it exports."""
        changes, kept = self.changes, labels.relations[labels.relations.origins != Origin.DROPPED]
        present = triplet_numbers(self.split, kept.pairs, kept.predicates)
        has_old = np.isin(triplet_numbers(self.split, changes.pairs, changes.old), present)
        has_new = np.isin(triplet_numbers(self.split, changes.pairs, changes.new), present)
        return np.where(changes.kinds == Kind.DROPPED, ~has_old, has_new & ~has_old)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The labels before, plus the exported `mined`, less the exported `dropped`, are the labels after."""
        changes, unseen = self.changes, self.never_in_training(self.changes)
        kinds: dict[str, dict[str, Any]] = {}
        for kind in Kind:
            own = changes.kinds == kind
            made = own & changes.exported
            chances = changes.chances[made & ~self.decided].astype(np.float64)
            is_judged = not np.isnan(chances).any()
            kinds[kind.name.lower()] = {
                "proposed": int(own.sum()),
                **{state.name.lower(): int((own & (self.states == state)).sum()) for state in State},
                "exported_by_decision": int((made & self.seen).sum()),
                "exported_with_group": int((made & self.decided & ~self.seen).sum()),
                "expected_right": round(chances.sum()) if is_judged else None,
                "mean_chance": rounded_chance(chances.mean()) if len(chances) else None,
                "never_in_training": int((own & unseen).sum()),
                "never_in_training_exported": int((made & unseen).sum()),
            }
        before = len(self.split.relations)
        return {
            "labels_before": before,
            "labels_after": before + kinds["mined"]["exported"] - kinds["dropped"]["exported"],
            "unchanged": before - kinds["corrected"]["exported"] - kinds["dropped"]["exported"],
            "changes": kinds,
            "decisions": {one.name.lower(): int((self.decisions[self.seen] == one).sum()) for one in Decision if one},
            "groups": self._group_counts(),
            "not_applied": list(self.not_applied),
        }

    def _group_counts(self) -> list[dict[str, Any]]:
        """For each group, what its random sample showed, and what became of the rest."""
        drawn, unseen = (
            Counter(zip(groups.tolist(), self.decisions.tolist(), strict=True))
            for groups in (self.drawn_from, self.decided_with)
        )
        return [
            {
                **group._asdict(),
                "checked": sum(drawn[number, decision] for decision in Decision),
                "right": drawn[number, Decision.ACCEPT],
                "accepted_unseen": unseen[number, Decision.ACCEPT],
                "rejected_unseen": unseen[number, Decision.REJECT],
            }
            for number, group in enumerate(self.groups)
        ]

    def _without_repeats(self, changes: Changes) -> Changes:
        """Where the export would have a change's new triplet anyway, a correction only drops and an addition lapses."""
        labels = self.split.relations
        kept = np.setdiff1d(np.arange(len(labels)), changes.relations[changes.exported])
        rows = np.flatnonzero(changes.exported & (changes.new > 0))
        rows = rows[np.lexsort((~self.seen[rows], changes.old[rows] == 0))]  # labels first, and then a person's word
        staying = triplet_numbers(self.split, labels.pairs[kept], labels.predicates[kept])
        brought = triplet_numbers(self.split, changes.pairs[rows], changes.new[rows])
        repeats = np.zeros(len(changes), bool)
        repeats[rows] = np.isin(brought, staying) | (positions(brought, brought) != np.arange(len(rows)))
        reasons = changes.reasons.copy()
        reasons[repeats] += "; the export has the new predicate on this pair already"
        return replace(
            changes,
            new=np.where(repeats & (changes.old > 0), 0, changes.new),
            exported=changes.exported & ~(repeats & (changes.old == 0)),
            reasons=reasons,
        )


def ten_thousandths(chances: np.ndarray) -> np.ndarray:
    """What `rounded_chance` gives of each, times 10,000. It stays NaN where there is no chance."""
    return (10_000 * chances.astype(np.float64)).round().clip(1, 9_999)


def rounded_chance(chance: float) -> float | None:
    """To four places, but never to 0 or 1, as no model is certain."""
    return None if np.isnan(chance) else min(max(round(float(chance), 4), 0.0001), 0.9999)


def review_of(document: Document, pair: np.ndarray, predicate: int, *, holds: bool) -> dict[str, Any]:
    """An entry of the list REVIEWS."""
    subject, object_ = (document.boxes[box]["id"] for box in pair)
    predicate_id = document.predicate_ids[document.split.vocabulary.predicates[predicate]]
    return {"subject_id": subject, "object_id": object_, "predicate_id": predicate_id, "holds": holds}


def _reviewed_earlier(document: Document, proposals: Changes) -> np.ndarray:
    """[C] whether each would take away a triplet that a review chose or upheld, or bring one that it turned down."""

    def key(review: dict[str, Any]) -> tuple[Any, ...]:
        return *(as_id(review[name]) for name in ("subject_id", "object_id", "predicate_id")), review["holds"]

    with blame(REVIEWS, *MALFORMED):
        reviews = set(map(key, document.contents.get(REVIEWS, [])))
    chosen = [relation.get("reviewed") is True for relation in document.relations]
    against = np.array([*chosen, False])[proposals.relations]  # NO_RELATION picks the last
    if reviews:
        for predicates, holds in ((proposals.old, True), (proposals.new, False)):
            for row in np.flatnonzero(predicates > 0):
                against[row] |= key(review_of(document, proposals.pairs[row], predicates[row], holds=holds)) in reviews
    return against


def data_fingerprint(document: Document) -> str:
    """A hash of the training labels and of the ids by which decisions name them."""
    ids = ([record["id"] for record in records] for records in (document.boxes, document.relations))
    return fingerprint(document.split.fingerprint, *ids)
