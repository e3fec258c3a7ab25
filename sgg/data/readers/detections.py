"""Any detector's boxes, from a COCO results file."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sgg.data.annotations import Annotations
from sgg.data.dataset import Dataset
from sgg.data.readers import coco
from sgg.data.readers.agreement import require_agreement
from sgg.data.readers.box_forms import BoxForm
from sgg.data.readers.coverage import require_some_images, require_whole
from sgg.data.readers.file_names import FileNames
from sgg.data.readers.ids import Id, key_of
from sgg.data.readers.split_file import SPLITS
from sgg.data.readers.validation import MALFORMED, MAX_SCORE, require_usable, with_corners_in_order
from sgg.errors import UserError, blame
from sgg.files import collector_paused, read_json
from sgg.ragged import owners_of, rank_within

SPLIT_PLACEHOLDER = "{split}"


@dataclass(frozen=True)
class DetectedObjects:
    objects: Annotations  # a split's images, with detections in place of their objects
    scores: np.ndarray  # [N]


@collector_paused()
def read_detections(pattern: str, data: Dataset, split: str, *, min_score: float, per_image: int) -> DetectedObjects:
    """Read one file for all splits, or one for each if `pattern` has {split}. Other images' boxes are left out."""
    path, images = Path(pattern.replace(SPLIT_PLACEHOLDER, split)), data[split]
    others = [] if SPLIT_PLACEHOLDER in pattern else [data[other] for other in SPLITS if other != split]
    records = read_json(path)
    with blame(path, *MALFORMED):
        if not isinstance(records, list):
            raise UserError("a COCO results file is a list of objects with image_id, category_id, bbox and score")
        by_image = _by_image(records, images, others)
        own = [by_image.get(key_of(image_id), []) for image_id in images.image_ids.tolist()]
        counts = np.array(list(map(len, own)), np.int64)
        advice = f"is it whole, and for the {split} split's image ids? A box of score 0 says that nothing was found"
        require_whole(images, counts > 0, f"a detection; {advice}")
        boxes, labels, scores = _columns([record for listed in own for record in listed], data)

        owners = owners_of(counts)
        kept = np.flatnonzero((scores > min_score) & (rank_within(owners, -scores) < per_image))
        objects = images.with_objects(np.bincount(owners[kept], minlength=len(images)), boxes[kept], labels[kept])
        require_usable(objects)
        require_some_images(images, objects.object_counts > 0, f"a detection above SCORE_THRESH {min_score:g}")
        require_agreement(images, lambda key: _columns(by_image.get(key, []), data), BoxForm.XYWH)
        return DetectedObjects(with_corners_in_order(objects), scores[kept])


def _by_image(records: coco.Records, images: Annotations, others: Sequence[Annotations]) -> dict[Id, coco.Records]:
    """The records by image id. A file name counts for more than an id, which many detectors make up."""
    groups: dict[tuple[object, object], coco.Records] = defaultdict(list)  # by image id and file name
    for record in records:
        name = record.get("file_name")
        image_id = record.get("image_id") if name else record["image_id"]  # only a named image may lack one
        groups[image_id, name].append(record)
    ids = [key_of(image_id) for part in (images, *others) for image_id in part.image_ids.tolist()]
    files = [file for part in (images, *others) for file in part.files]
    own_ids, other_ids = set(ids[: len(images)]), set(ids[len(images) :])

    listed = {key_of(image_id) for image_id, _ in groups}
    if listed.isdisjoint(ids):  # so its ids can only be the files' names or stems
        names = [os.path.basename(file) for file in files]
        by_id = {key_of(key): name for name in names for key in (name, os.path.splitext(name)[0])}
        groups = {(key, name or by_id.get(key_of(key))): group for (key, name), group in groups.items()}
    file_names = FileNames(files if any(name for _, name in groups) else [])

    by_image: dict[Id, coco.Records] = defaultdict(list)
    for (image_id, name), group in groups.items():
        key = key_of(image_id)
        if name:
            rows = file_names.rows(name)
            rows = [row for row in rows if ids[row] == key] or rows  # the id settles it among namesakes
            if not rows or min(rows) >= len(images):  # an image of no split, or of another
                continue
            if len(rows) > 1:
                raise UserError(f"several images are named {name}; give its folder too, or a file for each {{split}}")
            key = ids[rows[0]]
        elif key in own_ids and key in other_ids:
            raise UserError(f"two splits have an image {key}; name one file for each, with {SPLIT_PLACEHOLDER}")
        by_image[key] += group
    return by_image


def _columns(records: coco.Records, data: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Corners, labels and scores."""
    scores = np.array([record["score"] for record in records], np.float32)
    if not ((scores >= 0) & (scores <= MAX_SCORE)).all():
        raise UserError("a score is not between 0 and 1")
    with blame("its category ids must be those of the training file"):
        labels = coco.look_up(records, "category_id", data.class_ids, "detections")
    return coco.corners(records, "detections"), labels, scores.clip(max=1)
