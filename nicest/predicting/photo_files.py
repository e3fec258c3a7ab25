"""The photos that a command line means by its files and folders."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from nicest.predicting.label_studio_tasks import CONFIG_FILE
from sgg.data.readers.coco import images_folder
from sgg.data.readers.validation import MALFORMED
from sgg.errors import UserError, blame, some_of
from sgg.files import read_json

PICTURE_ENDING = ".graph.png"
_FORMS = ("JPEG", "JPEG2000", "MPO", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF", "PPM")

logger = logging.getLogger(__name__)


def photo_files(paths: list[Path], boxes: Path | None) -> dict[Path, Path]:
    """Each photo, and the name of its results: its path within the given folder, or else its file name.

    A split's folder may hold just its annotations. If those are the `boxes`, it stands for the photos that they list.
    """
    photos: dict[Path, tuple[Path, Path]] = {}
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist")
        files = _images_in(path) if path.is_dir() else {Path(path.name): path}
        if boxes and boxes.parent.resolve() == path.resolve():
            files = _listed_elsewhere(boxes) | files
        if not files:
            raise UserError(f"{path} holds no image that can be read")
        for name, file in files.items():
            photos.setdefault(file.absolute(), (file, name))
    name, copies = Counter(name for _, name in photos.values()).most_common(1)[0]
    if copies > 1:
        raise UserError(
            f"{copies} images are named {name}, so their results would overwrite each other; "
            "give a folder that holds them all, or predict them in separate runs"
        )
    return dict(photos.values())


def _listed_elsewhere(boxes: Path) -> dict[Path, Path]:
    """The photos of a COCO file that lie outside its folder, by their paths within the folder that they share."""
    document = read_json(boxes)
    folder = images_folder(boxes, document).resolve()
    with blame(boxes, *MALFORMED):
        listed = [image["file_name"] for image in document["images"]] if "images" in document else []
        files = [Path(os.path.normpath(folder / str(name).replace("\\", "/"))) for name in listed]
        files = [file for file in files if not file.is_relative_to(folder)]
        shared = os.path.commonpath([file.parent for file in files]) if files else ""
    return {file.relative_to(shared): file for file in files}


def _images_in(folder: Path) -> dict[Path, Path]:
    """By their paths within it. Other files are named, as they may be photos too, such as HEIC ones. Ours are not."""
    endings = {ending for ending, form in Image.registered_extensions().items() if form in _FORMS}
    files = [file for file in _files_in(folder) if not file.name.endswith((PICTURE_ENDING, ".json", CONFIG_FILE))]
    if others := [file.relative_to(folder) for file in files if file.suffix.lower() not in endings]:
        # One of each ending first, so that many sidecar files cannot hide a photo.
        samples = dict.fromkeys([*{file.suffix: file for file in reversed(others)}.values(), *others])
        listed = some_of(list(map(str, samples)))
        logger.warning("%s: left out %d files that are not in a readable image format: %s", folder, len(others), listed)
    return {file.relative_to(folder): file for file in files if file.suffix.lower() in endings}


def _files_in(folder: Path, outer: tuple[Path, ...] = ()) -> Iterator[Path]:
    """At any depth, without hidden ones. `outer` are the real places of the folders that the walk came through."""
    outer = (*outer, folder.resolve())
    with blame(folder):
        paths = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    for path in paths:
        if path.is_file() or not path.exists():  # a broken link is a photo that is missing
            yield path
        elif path.is_dir() and not any(place.is_relative_to(path.resolve()) for place in outer):  # no link back up
            try:
                yield from _files_in(path, outer)
            except (UserError, OSError) as error:
                logger.warning("left out a folder that cannot be read: %s", error)
