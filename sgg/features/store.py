"""Arrays for each image of a split, written once and then memory-mapped."""

import logging
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import Any, BinaryIO

import numpy as np
from tqdm import tqdm

from sgg.errors import UserError, blame, check_format
from sgg.files import read_json, write_json
from sgg.ragged import offsets_of

FORMAT_VERSION = 1
MANIFEST = "store.json"
SECONDS_BETWEEN_SAVES = 20.0

Record = Mapping[str, np.ndarray]
logger = logging.getLogger(__name__)


class Store:
    """Each field is one raw file of rows. The manifest has its type, its row's shape and each image's row count."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        manifest = read_json(folder / MANIFEST)
        with blame(folder, KeyError):
            check_format(manifest["format"], FORMAT_VERSION)
            self._fields: dict[str, Any] = manifest["fields"]
            for name, field in self._fields.items():
                if (folder / name).stat().st_size != _bytes(field):
                    raise UserError(f"{name} is damaged; delete this folder to have it computed again")
        self._offsets = {name: offsets_of(np.array(field["rows"])) for name, field in self._fields.items()}

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """A loader process maps the files itself; pickling a map would copy it."""
        return Store, (self.folder,)

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """All rows of each field."""
        return {name: self._map(name, field) for name, field in self._fields.items()}

    def record(self, image: int) -> Record:
        return {name: array[slice(*self._offsets[name][image : image + 2])] for name, array in self.arrays.items()}

    def starts(self, name: str, images: np.ndarray) -> np.ndarray:
        return self._offsets[name][images]

    def _map(self, name: str, field: dict[str, Any]) -> np.ndarray:
        shape = (sum(field["rows"]), *field["shape"])
        if not _bytes(field):  # an empty file cannot be mapped
            return np.empty(shape, field["dtype"])
        return np.asarray(np.memmap(self.folder / name, field["dtype"], "r", shape=shape))


def write_store(
    folder: Path, images: int, records_from: Callable[[int], Iterable[Record]], *, expected_bytes: int, title: str
) -> None:
    """Append one record an image. An interrupted store goes on: `records_from` is told the first image it lacks."""
    fields = read_json(folder / MANIFEST)["fields"] if (folder / MANIFEST).exists() else {}
    done = min((len(field["rows"]) for field in fields.values()), default=0)
    needed, free = expected_bytes - sum(map(_bytes, fields.values())), shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(f"{title} needs about {needed / 1e9:.1f} GB, but {folder} has {free / 1e9:.1f} GB free")
    logger.info("%s: about %.0f MB for %d images, %d of them done", title, expected_bytes / 1e6, images, done)

    with ExitStack() as stack:
        files: dict[str, BinaryIO] = {}

        def save_progress() -> None:
            for file in files.values():
                file.flush()
            write_json(folder / MANIFEST, {"format": FORMAT_VERSION, "fields": fields})

        saved_at = monotonic()
        for record in tqdm(records_from(done), title, images, initial=done, unit="image", leave=False, disable=None):
            for name, array in record.items():
                field = fields.setdefault(name, {"dtype": array.dtype.str, "shape": array.shape[1:], "rows": []})
                if name not in files:
                    files[name] = stack.enter_context((folder / name).open("ab"))
                    files[name].truncate(_bytes(field))  # rows past the last save are written again
                files[name].write(array.tobytes())
                field["rows"].append(len(array))
            if monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                save_progress()
                saved_at = monotonic()
        save_progress()


def _bytes(field: dict[str, Any]) -> int:
    return sum(field["rows"]) * int(np.prod(field["shape"])) * np.dtype(field["dtype"]).itemsize
