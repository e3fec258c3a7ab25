"""The data from which the review page draws its cards, within a budget of bytes whatever the data set's size."""

import math
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from PIL import ExifTags, Image

from nice.changes import NO_RELATION, NO_VOTER
from nice.decisions import FORMAT_VERSION
from nice.export import annotated_predicate
from nice.ledger import NO_PARTNER, Ledger, data_fingerprint, rounded_chance
from nicest.display.report import crops
from sgg.data.images import header_size, read_image
from sgg.data.readers.ids import as_id
from sgg.errors import UserError

_INDEX_SHARE = 0.25  # of the room, at most
_CARDS_SHARE = 0.4  # of what the index leaves; their pictures get the rest
_MOST_VOTERS, _MOST_OUTLINES = 3, 25
_PAIR_WIDTH, _CLOSE_UP_WIDTH, _VOTER_WIDTH = 440, 160, 100  # in pixels


class Cards:
    """Cards for the first of the ledger's `rows`, and pictures for the first of those, on a page in `folder`.

    `data` is for review.js. Nothing is added to it that would take its JSON past `room` bytes.
    """

    def __init__(self, ledger: Ledger, rows: np.ndarray, folder: Path, room: int) -> None:
        self._ledger, self._split, self._proposals, self._folder = ledger, ledger.split, ledger.proposals, folder
        self._changes, self._places = ledger.changes, np.argsort(ledger.order)
        self._kinds, self._unseen = self._changes.kinds, ledger.never_in_training(self._changes)
        boxes, sizes = self._geometry(self._proposals.pairs)
        self._windows = crops.pair_windows(boxes, sizes)
        self._close_ups, self._is_small = crops.close_ups(boxes, sizes)
        self._reasons = {reason: number for number, reason in enumerate(dict.fromkeys(self._changes.reasons))}

        self._cards: list[dict[str, Any]] = []
        self._images: dict[int, dict[str, Any]] = {}
        self.data = self._about_all_cards() | {"columns": list(self._card(rows[0])) if len(rows) else []}
        index = self._index()
        self.data["index"] = index if _json_bytes(index) <= _INDEX_SHARE * room else None
        self._room = room - _json_bytes(self.data | {"cards": [], "images": {}})
        self._add_cards(rows, spare=(1 - _CARDS_SHARE) * self._room)
        self.rows = rows[: len(self._cards)]
        self._illustrate()
        # A card is a list of values, which takes half the room of an object.
        self.data |= {"cards": [list(card.values()) for card in self._cards], "images": self._images}

    def _about_all_cards(self) -> dict[str, Any]:
        names = self._split.vocabulary
        return {
            "format": FORMAT_VERSION,
            "fingerprint": data_fingerprint(self._ledger.document),
            "classes": names.classes,
            "predicates": names.predicates,
            "labelCounts": np.bincount(self._split.relations.predicates, minlength=len(names.predicates)).tolist(),
            "reasons": list(self._reasons),
            "evidence": list(self._proposals.evidence),
            "applied": [self._decision(row) for row in np.flatnonzero(self._ledger.decided).tolist()],
        }

    def _index(self) -> dict[str, Any]:
        """Every box and label of the training split, in columns, for the page to check a file of decisions against."""
        split, document = self._split, self._ledger.document
        return {
            "imageIds": [_short_id(image_id) for image_id in split.image_ids.tolist()],
            "boxCounts": split.object_counts.tolist(),
            "boxIds": [_short_id(box["id"]) for box in document.boxes],
            "classes": split.labels.tolist(),
            "relationIds": [_short_id(relation["id"]) for relation in document.relations],
            "triplets": np.column_stack([split.relations.pairs, split.relations.predicates]).tolist(),
        }

    def _add_cards(self, rows: np.ndarray, spare: float) -> None:
        """Until only `spare` bytes are left."""
        for row in rows.tolist():
            card = self._card(row)
            image = {} if card["image"] in self._images else {card["image"]: self._image(card["image"])}
            if self._room <= spare or not self._takes([*card.values(), image]):
                break
            self._cards.append(card)
            self._images |= image

    def _card(self, row: int) -> dict[str, Any]:
        """Ids are text, since a browser would round a long number."""
        proposals, document, split = self._proposals, self._ledger.document, self._split
        pair, label = proposals.pairs[row], proposals.relations[row]
        image = int(split.object_images[pair[0]])
        partner = self._ledger.partners[row]
        ends = [
            [
                str(document.boxes[box]["id"]),
                int(split.labels[box]),
                _tidy(split.clipped_boxes[box]),
                close_up if small else 0,
            ]
            for box, close_up, small in zip(pair, self._close_ups[row].tolist(), self._is_small[row], strict=True)
        ]
        return {
            "place": int(self._places[row]),
            "relation": str(self._ledger.relation_ids[row]),
            "kind": int(self._kinds[row]),
            "old": int(proposals.old[row]),
            "proposed": self._proposed(row),
            "new": int(self._changes.new[row]),
            "state": int(self._ledger.states[row]),
            "partner": None if partner == NO_PARTNER else int(self._places[partner]),
            "chance": rounded_chance(proposals.chances[row]),
            "oldChance": rounded_chance(proposals.old_chances[row]),
            "unseen": int(self._unseen[row]),
            "reason": self._reasons[self._changes.reasons[row]],
            "evidence": [_rounded(values[row]) for values in proposals.evidence.values()],
            "labels": [self._label(one) for one in [label, *self._mates(row)] if one != NO_RELATION],
            "voters": [[predicate] for *_, predicate in self._voters(row).tolist()],
            "image": image,
            "ends": ends,
            "window": self._windows[row].tolist(),
        }

    def _proposed(self, row: int) -> int:
        """0 for a doubt, as to accept one is to drop the label."""
        new = int(self._proposals.new[row])
        return 0 if new == self._proposals.old[row] else new

    def _mates(self, row: int) -> np.ndarray:
        """The other labels of its pair."""
        split, pair = self._split, self._proposals.pairs[row]
        image = split.object_images[pair[0]]
        labels = np.arange(*split.relation_offsets[image : image + 2])
        return labels[(split.relations.pairs[labels] == pair).all(axis=1) & (labels != self._proposals.relations[row])]

    def _label(self, row: int) -> list[Any]:
        """Its predicate, and if an earlier cleaning made it, what a person had said."""
        document, predicate = self._ledger.document, int(self._split.relations.predicates[row])
        said = annotated_predicate(document, row)
        return [predicate] if said == self._split.vocabulary.predicates[predicate] else [predicate, said]

    def _decision(self, row: int) -> list[Any]:
        """The arguments of `decisionOf` in review_file.js."""
        split, pair, old = self._split, self._proposals.pairs[row], int(self._proposals.old[row])
        image_id = split.image_ids[split.object_images[pair[0]]]
        ends = [[str(self._ledger.document.boxes[box]["id"]), int(split.labels[box])] for box in pair]
        repeated = int(old in split.relations.predicates[self._mates(row)])
        about = [str(self._ledger.relation_ids[row]), str(image_id), *ends, repeated, old, self._proposed(row)]
        return [*about, int(self._ledger.chosen[row])]

    def _image(self, image: int) -> dict[str, Any]:
        """`file` leads from the page to the photo, if a browser can show it."""
        path, about = self._split.path(image), {"id": str(self._split.image_ids[image])}
        if _browsers_show_it(path, self._split.sizes[image], self._split.ignores_exif):
            about["file"] = quote(os.fsencode(Path(os.path.relpath(path.resolve(), self._folder.resolve())).as_posix()))
        return about | {"size": _tidy(self._split.sizes[image])}

    def _illustrate(self) -> None:
        """An image is cut once, for all its cards. One without pixels gets the outlines of its other boxes."""
        rows_of_image = defaultdict(list)
        for row, card in zip(self.rows.tolist(), self._cards, strict=True):
            rows_of_image[card["image"]].append(row)
        for row, card in zip(self.rows.tolist(), self._cards, strict=True):
            if rows := rows_of_image.pop(card["image"], None):
                picture = self._picture(card["image"], rows)
                if not self._takes(picture):
                    return
                self._images[card["image"]] |= picture
            views = [self._voter_view(voter[:2]) for voter in self._voters(row)]
            if views and not self._takes(views):
                return
            for shown, view in zip(card["voters"], views, strict=True):
                shown += view

    def _picture(self, image: int, rows: list[int]) -> dict[str, Any]:
        if photo := self._photo(image):
            return {"patches": crops.patches(photo, self._split.sizes[image], self._views(rows))}
        return {"outlines": self._outlines(image)}

    def _voter_view(self, pair: np.ndarray) -> list[Any]:
        """Its window, its boxes and its image."""
        boxes, sizes = self._geometry(pair[None])
        window = crops.pair_windows(boxes, sizes)[0].tolist()
        photo = self._photo(self._split.object_images[pair[0]])
        pieces = [crops.patch(photo, sizes[0], window, _VOTER_WIDTH)] if photo else []
        return [window, list(map(_tidy, boxes[0])), {"size": _tidy(sizes[0]), "patches": pieces}]

    def _views(self, rows: list[int]) -> list[tuple[list[int], int]]:
        pairs, small = self._windows[rows].tolist(), self._close_ups[rows][self._is_small[rows]].tolist()
        return [(window, _PAIR_WIDTH) for window in pairs] + [(window, _CLOSE_UP_WIDTH) for window in small]

    def _outlines(self, image: int) -> list[list[float]]:
        """The corners and class of its largest boxes."""
        rows = np.arange(*self._split.object_offsets[image : image + 2])
        boxes = self._split.clipped_boxes[rows]
        largest = np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(axis=1))[:_MOST_OUTLINES]
        return [[*_tidy(boxes[place]), int(self._split.labels[rows[place]])] for place in largest]

    def _photo(self, image: int) -> Image.Image | None:
        with suppress(UserError):
            return read_image(self._split, image)
        return None

    def _voters(self, row: int) -> np.ndarray:
        voters = self._proposals.voters[row]
        return voters[voters[:, 0] != NO_VOTER][:_MOST_VOTERS]

    def _geometry(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._split.clipped_boxes[pairs], self._split.sizes[self._split.object_images[pairs[:, 0]]]

    def _takes(self, value: Any) -> bool:
        """Whether there is room for the value, which then takes it. Its own brackets pay for the commas around it."""
        size = _json_bytes(value)
        if size > self._room:
            return False
        self._room -= size
        return True


def _json_bytes(value: Any) -> int:
    return len(htmlsafe_json_dumps(value, separators=(",", ":")))


def _short_id(value: object) -> int | str:
    """A number where a browser keeps it exact."""
    key = as_id(value)
    return key if isinstance(key, int) and abs(key) < 2**53 else str(key)


def _rounded(value: float) -> float | None:
    return round(float(value), 2) if math.isfinite(value) else None


def _browsers_show_it(path: Path, size: np.ndarray, ignores_exif: bool) -> bool:
    """A browser always turns a photo upright, which must be how its boxes were drawn."""
    upright = header_size(str(path), upright=True)
    if not upright or (upright[0] > upright[1]) != (size[0] > size[1]):
        return False
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as photo:
        is_turned = ignores_exif and photo.getexif().get(ExifTags.Base.Orientation, 1) != 1
        return photo.format in ("JPEG", "MPO", "PNG", "WEBP", "GIF", "BMP") and not is_turned
    return False


def _tidy(numbers: np.ndarray) -> list[float]:
    """As short as JSON can write them, to a tenth of a pixel."""
    return [int(number) if number.is_integer() else round(number, 1) for number in numbers.tolist()]
