"""Boxes for loose images, from a COCO annotations file or a COCO results file."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from sgg.data.images import header_size
from sgg.data.readers import coco
from sgg.data.readers.box_forms import BoxForm, require_fit, require_pixel_boxes
from sgg.data.readers.file_names import FileNames
from sgg.data.readers.ids import Id, key_of
from sgg.data.readers.validation import MALFORMED
from sgg.errors import UserError, blame
from sgg.files import read_json

_SAMPLE_IMAGES = 200  # whose boxes are checked against their sizes before any is used


class GivenBoxes:
    """An image is found by its file name. Results may have only an image_id: the file's name, or its stem."""

    def __init__(self, path: Path, images: Sequence[Path], class_names: Mapping[str, str]) -> None:
        """`class_names` are by category id, for a file that lists no categories."""
        self.path, document = path, read_json(path)
        with blame(path, *MALFORMED):
            document = {"annotations": document} if isinstance(document, list) else document
            records, self._lists_images = document["annotations"], "images" in document
            by_name = not self._lists_images and bool(records) and all(record.get("file_name") for record in records)
            self._records: dict[Id, coco.Records] = defaultdict(list)
            for record in records:
                self._records[key_of(record["file_name" if by_name else "image_id"])].append(record)
            if self._lists_images:
                self._entries = document["images"]
            elif by_name:
                self._entries = [{"id": name, "file_name": name} for name in self._records]
            else:
                self._entries = self._entries_by_id(images)
            self._file_names = FileNames(entry["file_name"] for entry in self._entries)
            if by_name and not any(map(self._file_names.rows, images)):
                raise UserError(f"it names none of the images, but others such as {self._entries[0]['file_name']}")

            if document.get("categories"):
                class_names = {str(key): name for key, name in coco.category_names(document, "categories").items()}
            if records and not class_names:
                raise UserError("it lists no categories, so its category ids have no names; give an annotations file")
            self._names = class_names
            self._require_right_form(images[:: len(images) // _SAMPLE_IMAGES + 1])

    def of(self, image: Path, size: tuple[int, int]) -> tuple[np.ndarray, list[str], list[float]]:
        """Corners [N, 4], class names and scores, for an image of this upright size."""
        with blame(self.path, *MALFORMED):
            records = self._records_of(image, size)
            categories = [str(key_of(record.get("category_id"))) for record in records]
            labels = [self._names.get(key, f"category_id {key}") for key in categories]
            scores = [float(record.get("score", 1)) for record in records]
            return coco.corners(records, "annotations", np.float64), labels, scores

    def _records_of(self, image: Path, size: tuple[int, int]) -> coco.Records:
        entries = [self._entries[row] for row in self._file_names.rows(image.absolute())]
        # a.jpg and a.png may be two photos, so only an entry without an ending serves another name.
        entries = [entry for entry in entries if Path(entry["file_name"]).suffix in (image.suffix, "")]
        if not entries and not self._lists_images:
            return []  # a detector lists nothing for an image in which it found nothing
        if len(entries) != 1:
            raise UserError(f"it lists {len(entries) or 'no'} images named {image.name}")
        listed = tuple(round(float(entries[0][side])) for side in ("width", "height") if entries[0].get(side))
        if listed and listed != size:
            real, other = (" x ".join(map(str, sides)) for sides in (size, listed))
            raise UserError(f"{image} is {real} when upright, but its boxes are for an image of {other}")
        return self._records.get(key_of(entries[0]["id"]), [])

    def _entries_by_id(self, images: Sequence[Path]) -> coco.Records:
        ids = [key_of(image.name if key_of(image.name) in self._records else image.stem) for image in images]
        known, strays = set(ids), self._records.keys() - ids
        # Boxes for other images are ordinary, and so are images without boxes. Both at once mean other ids.
        few_match = 2 * len(self._records.keys() & known) < len(known)
        one_off = any(all(isinstance(key, int) and key + shift in known for key in self._records) for shift in (1, -1))
        if strays and (few_match or one_off):
            stray = min(map(str, strays))
            raise UserError(
                f"its image_ids, such as {stray}, are not the images' names or stems, such as {images[0].stem}"
            )
        return [{"id": key, "file_name": image.name} for key, image in zip(ids, images, strict=True)]

    def _require_right_form(self, images: Sequence[Path]) -> None:
        boxes, sizes = [np.zeros((0, 4))], []
        for image in images:
            size = header_size(str(image), upright=True)
            if size:
                with suppress(UserError):  # one image's fault costs only its own result
                    boxes.append(self.of(image, size)[0])
                    sizes += [size] * len(boxes[-1])
        all_boxes, all_sizes = np.concatenate(boxes), np.reshape(sizes, (-1, 2))
        require_fit(all_boxes, all_sizes, BoxForm.XYWH)
        require_pixel_boxes(all_boxes, all_sizes, BoxForm.XYWH)
