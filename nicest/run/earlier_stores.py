"""Feature stores that 0.1.0 made. Their keys do not cover the code, so each is checked before it is used."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from nicest.run.cache import Stage, alone
from nicest.run.records import RECORD
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.data.annotations import Annotations
from sgg.errors import UserError
from sgg.features.extraction import Extractor, record_of
from sgg.features.store import Record, Store
from sgg.files import read_json, write_json
from sgg.runtime import Runtime

_VERDICT = "verdict.json"
_IMAGES_TRIED = 4
_TOLERANCE = 0.01  # of an array's norm: another device rounds otherwise

logger = logging.getLogger(__name__)


def earlier_store(workspace: Workspace, stage: Stage, extractor: Extractor, images: Annotations) -> Path | None:
    """The folder of such a store, if it holds what the unfinished `stage` would compute."""
    cache = workspace.cache
    if cache.is_forced(stage) or cache.has(stage):
        return None
    for folder in distributed.on_main(_of_the_same_recipe, cache.folder, stage):
        cache.holds.add(folder)
        check = partial(_try_store, folder, extractor, images, stage.recipe["flipped"], workspace.runtime)
        trial = Stage(f"{stage.name}-check", {"store": folder.name, "in place of": stage.key}, alone(check))
        if read_json(cache.run(trial) / _VERDICT)["agrees"]:
            logger.info("%s: already finished as %s, skipped", stage.name, folder.name)
            return folder
    return None


def _of_the_same_recipe(cache: Path, stage: Stage) -> list[Path]:
    """The whole stores without a hash of code whose recipes agree with the stage's wherever both have a value."""
    folders = []
    for record in sorted(cache.glob(f"*/{RECORD}")):
        with suppress(UserError):
            recipe = read_json(record)["recipe"]
            is_earlier_store = "code" not in recipe and {"pixels", "boxes", "flipped"} <= recipe.keys()
            if is_earlier_store and all(recipe.get(key, value) == value for key, value in stage.recipe.items()):
                Store(record.parent)
                folders.append(record.parent)
    return folders


def _try_store(
    stored: Path, extractor: Extractor, images: Annotations, flipped: bool, runtime: Runtime, folder: Path
) -> None:
    store, rows = Store(stored), np.flatnonzero(images.object_counts)
    tried = rows[:: max(len(rows) // _IMAGES_TRIED, 1)][:_IMAGES_TRIED]
    agrees = all(
        _alike(store.record(row), record_of(extractor, images, row, runtime, flipped=flipped)) for row in tried
    )
    write_json(folder / _VERDICT, {"agrees": agrees})


def _alike(stored: Record, computed: Record) -> bool:
    if {name: array.shape for name, array in stored.items()} != {name: array.shape for name, array in computed.items()}:
        return False
    pairs = ((stored[name].astype(float), computed[name].astype(float)) for name in stored)
    return all(np.linalg.norm(old - new) <= _TOLERANCE * np.linalg.norm(old) for old, new in pairs)
