"""A proposed data set as Label Studio's tasks, for people to correct, and the config of a project that shows them."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
from PIL import ExifTags

from sgg.data.images import opened
from sgg.data.readers import coco
from sgg.data.readers.box_forms import BoxFormat
from sgg.data.readers.ids import Id, as_id
from sgg.data.readers.label_studio_photos import IMAGE_KEY, PATH_KEY
from sgg.errors import UserError

TASKS_FILE, CONFIG_FILE = "tasks.json", "config.xml"
_BOXES = "objects"  # the name of the config's tag that draws them
_MOST_BUTTONS = 30  # with more classes, the page gets a field to search them
_BROWSERS_FORMS = ("JPEG", "MPO", "PNG", "WEBP", "BMP", "GIF", "AVIF")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# By EXIF orientation, what shows the stored pixels upright: exchanging x and y, and then mirroring x and y.
_TURNS = {2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1), 5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)}


def photos_folder(files: Iterable[Path]) -> Path:
    """The innermost that holds them all. Label Studio serves it, and addresses start in its parent."""
    return Path(os.path.commonpath([os.path.dirname(os.path.abspath(file)) for file in files]))


def tasks_of(document: dict[str, Any], files: Sequence[Path]) -> list[dict[str, Any]]:
    """Give a task for each image of a `document` in the COCO form, which has these `files`."""
    classes, predicates = (coco.category_names(document, section) for _, _, section in coco.LABELS)
    boxes, relations = _by_image(document["annotations"]), _by_image(document["rel_annotations"])
    root, tasks = photos_folder(files).parent, []
    for image, file in zip(document["images"], map(os.path.abspath, files), strict=True):
        own, listed = boxes[as_id(image["id"])], (float(image["width"]), float(image["height"]))
        corners = coco.corners(own, "annotations", BoxFormat().of_file(document), float).reshape(-1, 2, 2) / listed
        corners, size = _as_a_browser_shows(corners, Path(file), listed, document.get(coco.IGNORE_EXIF) is True)
        regions = {as_id(box["id"]): f"box{number}" for number, box in enumerate(own, 1)}
        results = [
            _rectangle(region, 100 * shares, size, classes[as_id(box["category_id"])], box.get("score"))
            for box, region, shares in zip(own, regions.values(), corners, strict=True)
        ]
        # An earlier region lies on top, so a person would otherwise take the clicks that are meant for her hat.
        results.sort(key=lambda result: result["value"]["width"] * result["value"]["height"])
        arrows = defaultdict(list)  # Label Studio has one for a pair, with all its predicates
        for one in relations[as_id(image["id"])]:
            ends = regions[as_id(one["subject_id"])], regions[as_id(one["object_id"])]
            arrows[ends].append(predicates[as_id(one["predicate_id"])])
        results += [
            {"type": "relation", "from_id": subject, "to_id": object_, "direction": "right", "labels": names}
            for (subject, object_), names in arrows.items()
        ]
        address = f"/data/local-files/?d={quote(os.fsencode(Path(file).relative_to(root).as_posix()))}"
        prediction = {"model_version": "nicest", "result": results}
        tasks.append({"data": {IMAGE_KEY: address, PATH_KEY: file}, "predictions": [prediction]})
    return tasks


def _by_image(records: coco.Records) -> dict[Id, coco.Records]:
    by_image = defaultdict(list)
    for record in records:
        by_image[as_id(record["image_id"])].append(record)
    return by_image


def _as_a_browser_shows(
    corners: np.ndarray, file: Path, listed: tuple[float, float], ignores_exif: bool
) -> tuple[np.ndarray, tuple[int, int]]:
    """`corners` [N, 2, 2] in shares of the upright photo, and its size. They may be for the stored pixels."""
    with opened(file) as stored:
        (width, height), orientation = stored.size, stored.getexif().get(ExifTags.Base.Orientation)
    exchanged, *mirrored = _TURNS.get(orientation or 1, (0, 0, 0))
    if exchanged and width != height and listed[0] != listed[1]:  # the listed shape decides, as in read_picture
        ignores_exif = (listed[0] > listed[1]) == (width > height)
    if ignores_exif:
        corners = np.abs(np.array(mirrored) - (corners[..., ::-1] if exchanged else corners).clip(0, 1))
    return np.sort(corners, axis=1).clip(0, 1), (height, width) if exchanged else (width, height)


def is_shown_as_read(file: Path) -> bool:
    """By any browser. Chromium ignores the EXIF orientation of a WebP file, so its boxes would miss their objects."""
    with opened(file) as stored:
        is_turned_webp = stored.format == "WEBP" and stored.getexif().get(ExifTags.Base.Orientation) in _TURNS
        return stored.format in _BROWSERS_FORMS and not is_turned_webp


def _rectangle(region: str, corners: np.ndarray, size: tuple[int, int], name: str, score: Any) -> dict[str, Any]:
    numbers = np.concatenate([corners[0], corners[1] - corners[0]]).round(4).tolist()
    value = dict(zip(("x", "y", "width", "height"), numbers, strict=True))
    return {
        "id": region,
        "type": "rectanglelabels",
        "from_name": _BOXES,
        "to_name": IMAGE_KEY,
        "original_width": size[0],
        "original_height": size[1],
        "value": value | {"rotation": 0, "rectanglelabels": [name]},
    } | ({} if score is None else {"score": float(score)})


def config_of(classes: Iterable[str], predicates: Iterable[str]) -> str:
    """Give the XML of a labelling interface that offers these names."""
    classes, predicates = (
        sorted(set(names), key=lambda name: (name.casefold(), name)) for names in (classes, predicates)
    )
    for name in filter(_NOT_IN_XML.search, [*classes, *predicates]):
        raise UserError(f"Label Studio cannot show the name {name!r}, which has a control character; rename it")
    view = ElementTree.Element("View", style="padding-top: 30px")  # room for the arrows of boxes at the photo's top
    add = ElementTree.SubElement
    add(view, "Image", name=IMAGE_KEY, value=f"${IMAGE_KEY}", zoomControl="true")
    if len(classes) > _MOST_BUTTONS:
        add(view, "Filter", name="filter", toName=_BOXES, minlength="1", placeholder="Find a class")
    labels = add(
        view, "RectangleLabels", name=_BOXES, toName=IMAGE_KEY, canRotate="false", opacity="0.1", strokeWidth="3"
    )
    for name in classes:
        # Label Studio would take $x for a task's data. An invisible character stops that, and it stores the alias.
        add(labels, "Label", {"value": name.replace("$", "$\u2060"), "alias": name} if "$" in name else {"value": name})
    relations = add(view, "Relations")
    for name in predicates:
        add(relations, "Relation", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def next_steps(output: Path, photos: Path) -> str:
    root, folder = shlex.quote(str(photos.parent)), shlex.quote(str(output))
    return f"""To correct them, install Label Studio in an environment of its own (pip install label-studio), and:
1. LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={root} \\
       label-studio start --internal-host 127.0.0.1
2. Create a project. In Labeling Setup, choose Custom template and paste {output / CONFIG_FILE}
3. In Settings > Cloud Storage, add a source of Local Files with the path {photos}, and save it without syncing
4. Import {output / TASKS_FILE}, and correct and submit each task
5. Export as JSON, and put that file in {output}
6. nicest train_net --config-file configs/finetune.yaml DATASETS.DIR {folder} OUTPUT_DIR output/mine"""
