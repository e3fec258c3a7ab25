"""Any detector's boxes, from a COCO results file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sgg.data.annotations import Annotations
from sgg.data.dataset import Dataset
from sgg.data.matched_objects import MatchedObjects
from sgg.data.readers import coco
from sgg.data.readers.box_forms import BoxFormat
from sgg.data.readers.file_names import FileNames, Match
from sgg.data.readers.ids import Id, key_of
from sgg.data.readers.split_file import SPLITS
from sgg.data.readers.validation import MALFORMED, MAX_SCORE, require_usable, with_corners_in_order
from sgg.errors import UserError, blame
from sgg.files import collector_paused, read_json
from sgg.ragged import owners_of, rank_within

SPLIT_PLACEHOLDER = "{split}"
_MOST_OUTSIDE = 2 / 3  # of the boxes. More than annotations get, since an untrained detector may not clip its own


@dataclass(frozen=True)
class DetectedObjects:
    objects: Annotations  # a split's images, with detections in place of their objects
    scores: np.ndarray  # [N]

    def agreement_with(self, split: Annotations) -> str:
        """One line, in which a misread or incomplete file shows."""
        found, matched = self.objects, MatchedObjects()
        matched.add(split, found.object_counts, found.boxes, found.labels)
        return (
            f"{np.count_nonzero(found.object_counts):,} of {len(split):,} images have detections, which match {matched}"
        )


@collector_paused()
def read_detections(
    pattern: str, data: Dataset, split: str, *, min_score: float, per_image: int, box_format: BoxFormat | None = None
) -> DetectedObjects:
    """Read one file for all splits, or one for each if `pattern` has {split}. Other images' boxes are left out."""
    path, images, box_format = Path(pattern.replace(SPLIT_PLACEHOLDER, split)), data[split], box_format or BoxFormat()
    others = [] if SPLIT_PLACEHOLDER in pattern else [data[other] for other in SPLITS if other != split]
    records = read_json(path)
    with blame(path, *MALFORMED):
        if not isinstance(records, list):
            raise UserError("a COCO results file is a list of objects with image_id, category_id, bbox and score")
        by_image = _by_image(records, data, images, others)
        counts = np.array(list(map(len, by_image)), np.int64)
        if len(images) and not counts.any():
            raise UserError(
                f"only 0 of the {split} split's {len(images):,} images have a detection; it must have their image ids "
                f"or file names, such as {images.image_ids[0]} or {data.listed_path(images.files[0])[0]}"
            )
        own = [record for listed in by_image for record in listed]
        scores = np.array([record["score"] for record in own], np.float32)
        if not ((scores >= 0) & (scores <= MAX_SCORE)).all():
            raise UserError("a score is not between 0 and 1")
        with blame("its category ids must be those of the training file"):
            labels = coco.look_up(own, "category_id", data.class_ids, "detections")
        boxes, owners = coco.corners(own, "detections", box_format), owners_of(counts)

        kept = np.flatnonzero((scores > min_score) & (rank_within(owners, -scores) < per_image))
        if len(images) and not len(kept):
            raise UserError(f"no image of the {split} split has a detection above SCORE_THRESH {min_score:g}")
        objects = images.with_objects(np.bincount(owners[kept], minlength=len(images)), boxes[kept], labels[kept])
        require_usable(objects)
        box_format.require_fit(objects.boxes, objects.sizes[objects.object_images], path, _MOST_OUTSIDE)
        return DetectedObjects(with_corners_in_order(objects), scores[kept].clip(max=1))


def _by_image(
    records: coco.Records, data: Dataset, images: Annotations, others: Sequence[Annotations]
) -> list[coco.Records]:
    """The records of each of the `images`. A file name counts for more than an id, which many detectors make up."""
    groups: dict[tuple[object, object], coco.Records] = defaultdict(list)  # by image id and file name
    for record in records:
        name = record.get("file_name")
        groups[record.get("image_id") if name else record["image_id"], name].append(record)
    rows_of: dict[Id, list[int]] = defaultdict(list)  # by image id. The rows of `others` follow those of `images`
    for row, image_id in enumerate(image_id for part in (images, *others) for image_id in part.image_ids.tolist()):
        rows_of[key_of(image_id)].append(row)
    if not any(key_of(image_id) in rows_of for image_id, _ in groups):  # so its ids can only be paths or stems
        groups = {(key, name or str(key)): group for (key, name), group in groups.items()}
    files = [file for part in (images, *others) for file in part.files] if any(name for _, name in groups) else []
    file_names = FileNames(map(data.listed_path, files))

    by_image: list[coco.Records] = [[] for _ in range(len(images))]
    named = []
    for (image_id, name), group in groups.items():
        rows = rows_of.get(key_of(image_id), [])
        if name:
            match = file_names.match(name, any_ending=True, preferred=rows)
            if match and next(iter(match.rows)) < len(images):
                named.append((match, str(name), group))
        elif rows and rows[0] < len(images):
            if len(rows) > 1:
                raise UserError(f"two splits have an image {image_id}; name a file for each, with {SPLIT_PLACEHOLDER}")
            by_image[rows[0]] += group
    for row, group in _closest(named):
        by_image[row] += group
    return by_image


def _closest(named: list[tuple[Match, str, coco.Records]]) -> Iterator[tuple[int, coco.Records]]:
    """Each image's row, with the records under the one path that fits it best."""
    if any(match.at_home for match, _, _ in named):  # the paths have the images' own folder, so others are not meant
        named = [one for one in named if not one[0].elsewhere]
    best: dict[int, tuple[Match, str]] = {}
    for match, name, group in sorted(named, key=lambda one: one[0].closeness, reverse=True):
        if len(match.rows) > 1:
            raise UserError(f"several images are named {name}; give its folder too, or a file for each {{split}}")
        (row,) = match.rows
        closest, chosen = best.setdefault(row, (match, name))
        if name == chosen:
            yield row, group
        elif match.closeness == closest.closeness:
            raise UserError(f"{chosen} and {name} fit the same image; list each image with its folder, or remove one")
