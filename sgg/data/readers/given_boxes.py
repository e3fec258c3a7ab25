"""Boxes for loose images, from a COCO annotations file or a COCO results file."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from sgg.data.images import header_size
from sgg.data.readers import coco
from sgg.data.readers.box_forms import BoxFormat
from sgg.data.readers.file_names import FileNames, Match
from sgg.data.readers.ids import Id, key_of
from sgg.data.readers.validation import MALFORMED
from sgg.errors import UserError, blame
from sgg.files import read_json

_SAMPLE_IMAGES = 200  # whose boxes are checked against their sizes before any is used


class GivenBoxes:
    """An image is found by its path. Results may have only an image_id: the path, with or without its ending."""

    def __init__(
        self, path: Path, images: Mapping[Path, Path], class_names: Mapping[str, str], box_format: str = ""
    ) -> None:
        """`images` has each one's path within the folder that was given.

        `class_names` are by category id, for a file that lists no categories.
        """
        self.path, declared, document = path, BoxFormat(box_format), read_json(path)
        with blame(path, *MALFORMED):
            self.document = document = {"annotations": document} if isinstance(document, list) else document
            self.box_format, self.ignores_exif = declared.of_file(document), document.get(coco.IGNORE_EXIF) is True
            records, self.lists_images = document["annotations"], "images" in document
            self._records: dict[Id, coco.Records] = defaultdict(list)
            for record in records:
                name = None if self.lists_images else record.get("file_name")
                self._records[key_of(name or record["image_id"])].append(record)
            self._entries = document.get("images", [{"id": key, "file_name": key} for key in self._records])
            self._match(images, Path(os.path.abspath(coco.images_folder(path, document))))
            if self._entries and not self._rows:
                listed = self._entries[0]["file_name"]
                raise UserError(
                    f"it names none of the images, such as {next(iter(images))}, but others such as {listed}; "
                    "list each by its file name, with or without the folders that it lies in here"
                )

            if document.get("categories"):
                class_names = {str(key): name for key, name in coco.category_names(document, "categories").items()}
            if records and not class_names:
                raise UserError("it lists no categories, so its category ids have no names; give an annotations file")
            self._names = class_names
            self._require_fit(list(self._rows)[:: len(self._rows) // _SAMPLE_IMAGES + 1])

    def of(self, image: Path) -> tuple[np.ndarray, list[str], list[float], tuple[float, ...]]:
        """Corners [N, 4], class names, scores, and the listed size that the corners are in, or () if there is none."""
        with blame(self.path, *MALFORMED):
            entry, records = self.records_of(image)
            labels = [self.class_of(one) or f"category_id {key_of(one.get('category_id'))}" for one in records]
            scores = [float(record.get("score", 1)) for record in records]
            size = tuple(float(entry.get(side) or 0) for side in ("width", "height"))
            corners = coco.corners(records, "annotations", self.box_format, np.float64)
            return corners, labels, scores, size if all(size) else ()

    def records_of(self, image: Path) -> tuple[dict[str, Any], coco.Records]:
        """The image's own record and those of its boxes, as the file has them. Results give it only an id."""
        entry = self._entry_of(image)
        records = self._records.get(key_of(entry["id"]), []) if entry else []
        return entry if self.lists_images else {"id": records[0].get("image_id") if records else None}, records

    def class_of(self, record: Mapping[str, Any]) -> str | None:
        return self._names.get(str(key_of(record.get("category_id"))))

    def _match(self, images: Mapping[Path, Path], folder: Path) -> None:
        """Find the entries that fit each image, and the images that fit each entry best."""
        names = FileNames((entry["file_name"], folder.name) for entry in self._entries)
        # An export lists its images by ways that leave its folder, and follow links.
        real = cache(os.path.realpath)
        places = (os.path.split(os.path.join(folder, str(entry["file_name"]))) for entry in self._entries)
        own = {(real(parent), name): row for row, (parent, name) in enumerate(places)}
        # a.jpg and a.png may be two photos, so only an entry without an ending serves another name.
        matches = {image: names.match(os.path.abspath(image), any_ending=False) for image in images}
        if not any(matches.values()):
            matches |= self._from_another_machine(images, names)
        self._rows: dict[Path, Mapping[int, None]] = {}
        claims = defaultdict(list)
        for image, match in matches.items():
            row = own.get((real(str(image.parent)), image.name))
            if row is not None and not (match and row in match.rows):
                match = Match({row: None}, (0, 0))
            if match:
                self._rows[image] = match.rows
                claims[next(iter(match.rows))].append(((row is not None, match.closeness), image))
        self._owners: dict[int, list[Path]] = {}
        for row, claimed in claims.items():
            best = max(closeness for closeness, _ in claimed)
            self._owners[row] = [image for closeness, image in claimed if closeness == best]

    def _from_another_machine(self, images: Mapping[Path, Path], names: FileNames) -> dict[Path, Match]:
        """The matches by each image's path within the given folder, if one folder there stands for that folder."""
        matches = {image: match for image, name in images.items() if (match := names.match(name, any_ending=False))}
        folders = set()
        for image, match in matches.items():
            for row in match.rows:
                listed = PureWindowsPath(str(self._entries[row]["file_name"]))  # which takes either slash
                if not listed.root or _is_another_file(listed, Path(os.path.abspath(image))):
                    return {}
                folders.add(listed.parts[: -len(images[image].parts)])
        return matches if len(folders) == 1 else {}

    def _entry_of(self, image: Path) -> dict[str, Any]:
        rows = self._rows.get(image, {})
        if not rows and not self.lists_images:
            return {}  # a detector lists nothing for an image in which it found nothing
        if len(rows) != 1:
            raise UserError(f"it lists {len(rows) or 'no'} images named {image.name} whose folders fit {image}")
        (row,) = rows
        entry, owners = self._entries[row], self._owners[row]
        if owners != [image]:
            other = next(owner for owner in owners if owner != image)
            raise UserError(f"its {entry['file_name']} could be {image} or {other}; list each with its folder")
        return entry

    def _require_fit(self, images: Sequence[Path]) -> None:
        boxes, sizes = [np.zeros((0, 4))], []
        for image in images:
            with suppress(UserError):  # one image's fault costs only its own result
                corners, _, _, listed = self.of(image)
                if size := listed or header_size(str(image), upright=not self.ignores_exif):
                    boxes.append(corners)
                    sizes += [size] * len(corners)
        self.box_format.require_fit(np.concatenate(boxes), np.reshape(sizes, (-1, 2)), self.path)


def _is_another_file(listed: PureWindowsPath, image: Path) -> bool:
    """As another video's frame: this machine has it too, or its folder differs from the image's only in a number."""
    beside = (folder.joinpath(*listed.parts[-depth:]) for depth, folder in enumerate(image.parents, 1))
    if any(file != image and os.path.isfile(file) for file in (Path(listed.as_posix()), *beside)):
        return True
    for there, here in zip(listed.parents, image.parents, strict=False):
        if there.name != here.name:
            return re.sub(r"\d+", "0", there.name) == re.sub(r"\d+", "0", here.name)
    return False
