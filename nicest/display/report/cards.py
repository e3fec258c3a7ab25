"""The tables from which the review page draws its cards: the training split's boxes and labels, and the proposals."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from PIL import ExifTags, Image

from nice.changes import NO_RELATION, NO_VOTER
from nice.decisions import FORMAT_VERSION
from nice.export import annotated_predicate
from nice.ledger import NO_GROUP, NO_PARTNER, State, data_fingerprint, ten_thousandths
from nice.triplets import triplet_numbers
from nicest.display.report.packing import id_column, packed
from nicest.run.cleaned import Cleaned
from sgg.data.images import header_size
from sgg.files import relative_paths

MOST_VOTERS = 3

Table = dict[str, Any]  # columns, by name


class Cards:
    """The data for review_data.js, for a page in `folder` that has cards for the ledger's `rows`.

    If the page is `whole` it has every box and label. Otherwise it has only the boxes of those cards, and the labels
    between them. Its tables refer to one another by their own row numbers.
    """

    def __init__(self, cleaned: Cleaned, rows: np.ndarray, folder: Path, *, whole: bool) -> None:
        ledger = cleaned.ledger
        self._cleaned, self._ledger, self._split, self._folder = cleaned, ledger, ledger.split, folder
        self.rows = ledger.order[np.isin(ledger.order, np.concatenate([rows, ledger.partners[rows]]))]
        self._boxes = np.arange(len(self._split.labels)) if whole else np.unique(ledger.proposals.pairs[self.rows])
        self._labels = np.flatnonzero(np.isin(self._split.relations.pairs, self._boxes).all(axis=1))
        self.images = np.unique(self._split.object_images[self._boxes])
        self.places = np.full(len(ledger.proposals), -1)  # of each row of the ledger among the cards
        self.places[self.rows] = np.arange(len(self.rows))
        self._reasons = {reason: number for number, reason in enumerate(dict.fromkeys(ledger.changes.reasons))}

        evidence = {name: values[self.rows].round(2) for name, values in ledger.proposals.evidence.items()}
        tables = {
            "about": self._about() | {"whole": whole},
            "images": self._image_table(),
            "boxes": self._box_table(),
            "labels": self._label_table(),
            "proposals": self._proposal_table(),
            "evidence": evidence,
        }
        self.data = {
            name: {column: packed(values) for column, values in table.items()} for name, table in tables.items()
        }

    def _about(self) -> Table:
        names = self._split.vocabulary
        return {
            "format": FORMAT_VERSION,
            "fingerprint": data_fingerprint(self._ledger.document),
            "classes": names.classes,
            "predicates": names.predicates,
            "labelCounts": np.bincount(self._split.relations.predicates, minlength=len(names.predicates)).tolist(),
            "reasons": list(self._reasons),
            "groups": [group._asdict() for group in self._ledger.groups],
            "applied": self._applied(),
            "said": self._said(),
        }

    def _applied(self) -> list[list[Any]]:
        """For each decision, the groups that it was decided with and drawn from, and the arguments of `decisionOf`."""
        ledger, split, rows = self._ledger, self._split, np.flatnonzero(self._ledger.decided)
        proposals, labels = ledger.proposals[rows], split.relations
        triplets, copies = np.unique(triplet_numbers(split, labels.pairs, labels.predicates), return_counts=True)
        repeated = np.isin(triplet_numbers(split, proposals.pairs, proposals.old), triplets[copies > 1])
        columns = [
            *(
                [None if one == NO_GROUP else one for one in groups[rows].tolist()]
                for groups in (ledger.decided_with, ledger.drawn_from)
            ),
            [str(ledger.relation_ids[row]) for row in rows],
            split.image_ids[split.object_images[proposals.pairs[:, 0]]].astype(str).tolist(),
            *(
                [[str(ledger.document.boxes[box]["id"]), int(split.labels[box])] for box in end]
                for end in proposals.pairs.T.tolist()
            ),
            *(column.tolist() for column in (repeated, proposals.old, ledger.offered[rows], ledger.chosen[rows])),
        ]
        return list(map(list, zip(*columns, strict=True)))

    def _said(self) -> dict[int, str | None]:
        """For each label that an earlier cleaning made, what a person had said."""
        document, names, said = self._ledger.document, self._split.vocabulary.predicates, {}
        for place, row in enumerate(self._labels.tolist()):
            if "origin" in document.relations[row]:
                name = annotated_predicate(document, row)
                if name != names[self._split.relations.predicates[row]]:
                    said[place] = name
        return said

    def _image_table(self) -> Table:
        """`file` leads from the page to the photo, if a browser can show it."""
        split, files = self._split, self._split.files[self.images].tolist()
        sizes = split.sizes[self.images]
        ways = [
            quote(os.fsencode(way)) if _browsers_show_it(file, size, split.ignores_exif) else ""
            for file, way, size in zip(files, relative_paths(files, self._folder), sizes, strict=True)
        ]
        width, height = _whole_pixels(sizes).T
        return {"id": id_column(split.image_ids[self.images]), "file": ways, "width": width, "height": height}

    def _box_table(self) -> Table:
        split, records = self._split, self._ledger.document.boxes
        corners = _whole_pixels(split.clipped_boxes[self._boxes]).T
        return {
            "id": id_column(records[box]["id"] for box in self._boxes.tolist()),
            "image": np.searchsorted(self.images, split.object_images[self._boxes]),
            "label": split.labels[self._boxes],
            **dict(zip(("left", "top", "right", "bottom"), corners, strict=True)),
        }

    def _label_table(self) -> Table:
        labels, records = self._split.relations, self._ledger.document.relations
        return {
            "id": id_column(records[row]["id"] for row in self._labels.tolist()),
            **self._ends(labels.pairs[self._labels]),
            "predicate": labels.predicates[self._labels],
            "chance": _chance_column(self._cleaned.label_chances[self._labels]),
            "habit": self._cleaned.habit_of[self._labels] + 1,
        }

    def _proposal_table(self) -> Table:
        ledger, rows = self._ledger, self.rows
        proposals, changes, partners = ledger.proposals[rows], ledger.changes[rows], ledger.partners[rows]
        is_added = proposals.relations == NO_RELATION
        voters = proposals.voters[:, :MOST_VOTERS]
        votes = np.where(voters[..., 0] == NO_VOTER, 0, voters[..., 2])
        return {
            "label": np.where(is_added, NO_RELATION, np.searchsorted(self._labels, proposals.relations)),
            "id": id_column(ledger.relation_ids[row] for row in rows.tolist()),
            **self._ends(proposals.pairs),
            "proposedKind": proposals.kinds,
            "proposed": ledger.offered[rows],
            "kind": changes.kinds,
            "new": changes.new,
            "state": ledger.states[rows],
            "proposedState": np.where(proposals.made, State.EXPORTED, State.HELD_BACK),
            "needsACard": ledger.needs_a_card[rows],
            "toPartner": np.where(partners == NO_PARTNER, 0, self.places[partners] - np.arange(len(rows))),
            "chance": _chance_column(proposals.chances),
            "oldChance": _chance_column(proposals.old_chances),
            "unseen": ledger.never_in_training(changes),
            "reason": np.array([self._reasons[reason] for reason in changes.reasons], np.int64),
            **{f"vote{place}": column for place, column in enumerate(votes.T)},
        }

    def _ends(self, pairs: np.ndarray) -> Table:
        """The object's box lies near the subject's, so the way to it takes less room than its row."""
        subjects, objects = np.searchsorted(self._boxes, pairs).T
        return {"subject": subjects, "toObject": objects - subjects}


def _chance_column(chances: np.ndarray) -> np.ndarray:
    """0 stands for no chance."""
    return np.nan_to_num(ten_thousandths(chances)).astype(np.int64)


def _whole_pixels(numbers: np.ndarray) -> np.ndarray:
    return numbers.round().astype(np.int64)


def _browsers_show_it(path: str, size: np.ndarray, ignores_exif: bool) -> bool:
    """A browser always turns a photo upright, which must be how its boxes were drawn."""
    upright = header_size(path, upright=True)
    if not upright or (upright[0] > upright[1]) != (size[0] > size[1]):
        return False
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as photo:
        is_turned = ignores_exif and photo.getexif().get(ExifTags.Base.Orientation, 1) != 1
        return photo.format in ("JPEG", "MPO", "PNG", "WEBP", "GIF", "BMP") and not is_turned
    return False
