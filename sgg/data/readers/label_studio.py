"""Label Studio's JSON export: a list of tasks, each with a photo's address and what annotators made of it."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

from sgg.config import Config
from sgg.data.dataset import Dataset
from sgg.data.images import header_size
from sgg.data.readers import coco
from sgg.data.readers.box_forms import FILE_KEY
from sgg.data.readers.ids import as_id
from sgg.data.readers.label_studio_photos import PATH_KEY, Photos, address_of
from sgg.data.readers.label_studio_results import Labelling
from sgg.data.readers.splits import UNSPLIT_SETTINGS
from sgg.data.readers.validation import MALFORMED
from sgg.errors import UserError, blame
from sgg.files import read_json
from sgg.registry import READERS, register_dataset

_SIGN = re.compile(rb'\A[^{"]*\[\s*\{.*"(annotations"\s*:\s*\[|annotation_id")', re.DOTALL)
_SIGN_BYTES = 100_000

Task = dict[str, Any]

logger = logging.getLogger(__name__)


def export_files(folder: Path) -> dict[str, list[Path]]:
    """By split. Exports that lie in the folder itself have no splits, and stand under the name ""."""
    files = {
        split: [file for name in names for file in _exports_in(folder / name)]
        for split, names in coco.SPLIT_FOLDERS.items()
    }
    splits, loose = {split: found for split, found in files.items() if found}, _exports_in(folder)
    return splits or ({"": loose} if loose else {})


def _exports_in(folder: Path) -> list[Path]:
    """Users name them as they like, so their first bytes tell."""
    found = []
    for path in sorted(folder.glob("[!.]*.[jJ][sS][oO][nN]")):
        with suppress(OSError), path.open("rb") as file:
            found += [path] * bool(_SIGN.match(file.read(_SIGN_BYTES).replace(b"\0", b"")))
    return found


def is_in(folder: Path) -> bool:
    """An export beside the splits of another layout is what those were made from."""
    if not export_files(folder):
        return False
    others = (reader.traits.get("recognises") for reader in READERS.all() if reader.name != "label_studio")
    return (folder / coco.FILE_NAME).exists() or not any(recognises(folder) for recognises in others if recognises)


def documents(folder: Path) -> dict[str, dict[str, Any]]:
    return _documents(folder, Counter())


@register_dataset(
    "label_studio", UNSPLIT_SETTINGS, layout="Label Studio's JSON export", recognises=is_in, documents=documents
)
def read(cfg: Config, folder: Path) -> Dataset:
    left_out: Counter[str] = Counter()
    contents = _documents(folder, left_out)
    if left_out:
        logger.warning("%s: left out %s", folder, "; ".join(f"{what}: {count}" for what, count in left_out.items()))
    places = dict.fromkeys(contents, (f"the export in {folder}", folder))
    data = coco.coco_dataset(cfg, contents, places, unsplit="" in export_files(folder))
    return replace(data, box_format="")


def _documents(folder: Path, left_out: Counter[str]) -> dict[str, dict[str, Any]]:
    """Each split in the COCO form, with one list of names for all. It counts what is `left_out`."""
    photos, files = Photos(folder), export_files(folder)
    if not files:
        raise UserError(f"{folder} holds no export of Label Studio; choose Export and then JSON there")
    labelled = {split or "train": _labelled(paths, photos, left_out) for split, paths in files.items()}
    everything = [labelling for images in labelled.values() for _, labelling in images]
    classes = _ids_of({name for one in everything for name, _ in one.boxes.values()})
    predicates = _ids_of({name for one in everything for _, name, _ in one.triplets})
    if not classes:
        raise UserError(f"no task in {folder} has a submitted annotation with a box; press Submit, and export again")
    return {split: _document(images, classes, predicates) for split, images in labelled.items()}


def _labelled(paths: list[Path], photos: Photos, left_out: Counter[str]) -> list[tuple[dict[str, Any], Labelling]]:
    """Each annotated photo's record, and its labels."""
    images = []
    for path, task, annotation in _best_annotations(paths, left_out):
        with blame(f"{path}: task {task.get('id')}", *MALFORMED):
            file, labelling = photos.file_of(task["data"], path), Labelling.of(annotation["result"], left_out)
            if not (size := labelling.size or header_size(str(photos.folder / file), upright=True)):
                left_out["tasks with neither a box nor a photo"] += 1
                continue
            image = {"id": task.get("id") and as_id(task["id"]), "file_name": file, "width": size[0], "height": size[1]}
            who = annotation.get("completed_by")  # a number, or a record of the user
            images.append((image | {"annotator": who.get("id") if isinstance(who, dict) else who}, labelling))
    copies = Counter(str(image["id"]) for image, _ in images)
    for number, (image, _) in enumerate(images, 1):
        if image["id"] is None or copies[str(image["id"])] > 1:  # exports of two servers count alike
            image["id"] = f"{image['id'] or 'task'}-{number}"
    return images


def _best_annotations(paths: list[Path], left_out: Counter[str]) -> Iterator[tuple[Path, Task, dict[str, Any]]]:
    """One for each photo, however many tasks and exports have it: the ground truth, or else the last one saved."""
    for tasks in _tasks_by_photo(paths):
        candidates = []
        for path, task in tasks:
            with blame(path, *MALFORMED):
                candidates += [
                    ((bool(one.get("ground_truth")), _saved(one), f"{one.get('id', number):>20}"), (path, task, one))
                    for number, one in enumerate(task.get("annotations") or [])
                    if not one.get("was_cancelled")
                ]
        if len(candidates) > 1:
            left_out["other annotations of a photo"] += len(candidates) - 1
        if candidates:
            yield max(candidates, key=itemgetter(0))[1]
        else:
            left_out["tasks that were skipped or not submitted"] += 1


def _tasks_by_photo(paths: list[Path]) -> list[list[tuple[Path, Task]]]:
    """Each task as its latest export has it, since an earlier one holds what was withdrawn or unmarked since."""
    by_photo: dict[str, dict[object, list[tuple[str, Path, Task]]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        tasks = read_json(path)
        with blame(path, *MALFORMED):
            for task in tasks:
                if "data" not in task:
                    raise UserError("it is no full export, and so has no relations; choose JSON, and not JSON-MIN")
                photo = str(task["data"].get(PATH_KEY) or address_of(task["data"]))
                key = as_id(task.get("id")), task.get("created_at")  # two servers give out the same ids
                by_photo[photo][key].append((max(map(_saved, [task, *(task.get("annotations") or [])])), path, task))
    return [[max(versions, key=itemgetter(0))[1:] for versions in own.values()] for own in by_photo.values()]


def _saved(record: dict[str, Any]) -> str:
    return str(record.get("updated_at") or record.get("created_at") or "")


def _ids_of(names: set[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(sorted(names), 1)}


def _document(
    images: list[tuple[dict[str, Any], Labelling]], classes: dict[str, int], predicates: dict[str, int]
) -> dict[str, Any]:
    """A box's id joins those of its task and its region, so a review's decisions still fit a later export."""
    boxes, relations = [], []
    for image, labelling in images:
        ids, own = {region: f"{image['id']}-{region}" for region in labelling.boxes}, {"image_id": image["id"]}
        for region, (name, box) in labelling.boxes.items():
            boxes.append({"id": ids[region], **own, "category_id": classes[name], "bbox": box})
        for subject, name, object_ in labelling.triplets:
            ends = {"subject_id": ids[subject], "object_id": ids[object_]}
            relations.append({**own, **ends, "predicate_id": predicates[name]})
    return {
        FILE_KEY: "xywh",
        "categories": [{"id": key, "name": name} for name, key in classes.items()],
        "rel_categories": [{"id": key, "name": name} for name, key in predicates.items()],
        "images": [image for image, _ in images],
        "annotations": boxes,
        "rel_annotations": relations,
    }
