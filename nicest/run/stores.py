"""Feature stores in the cache. They take hours to make, so one is kept wherever it can be shown to be the same."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from nicest.compat.earlier_caches import is_same_store
from nicest.dependencies.artifact import Artifact, Cost, Inputs, alone
from nicest.dependencies.source_code import code_of
from nicest.run.cache import Cache
from nicest.run.records import is_whole
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.data.annotations import Annotations
from sgg.errors import UserError
from sgg.features.extraction import Extractor, extract, record_of
from sgg.features.store import Record, Store
from sgg.files import read_json, write_json
from sgg.process.runtime import Runtime

_VERDICT = "verdict.json"
_IMAGES_TRIED = 4
_TOLERANCE = 0.01  # of an array's norm: another device rounds otherwise

logger = logging.getLogger(__name__)


def feature_store(
    workspace: Workspace, name: str, inputs: Inputs, extractor: Extractor, images: Annotations, *, flipped: bool
) -> Path:
    """The folder of the store that `extractor` makes of the images. `inputs` are those of its features."""
    cache, runtime = workspace.cache, workspace.runtime
    make = partial(extract, extractor=extractor, split=images, runtime=runtime, flipped=flipped)
    inputs = inputs | {"flipped": flipped, "code": code_of(extract)}
    store = Artifact(name, inputs, make, "features", lambda: Cost(bytes=extractor.expected_bytes(images)))
    # One that passes the check is current, so it goes before one that --reuse would take on trust.
    if not cache.is_forced(store) and cache.find(store) != cache.folder / store.key:
        for folder in distributed.on_main(_perhaps_the_same, cache, store):
            cache.holds.add(folder)
            check = partial(_try_store, folder, extractor, images, flipped, runtime)
            compared = {"store": folder.name, "in place of": store.key, "code": store.own_code}
            trial = Artifact(f"{name}-check", compared, alone(check))
            verdict = cache.run(trial) / _VERDICT
            if (cache.is_dry and not verdict.exists()) or read_json(verdict)["agrees"]:  # a dry run hopes so
                logger.info("%s: already finished as %s, skipped", name, folder.name)
                return folder
    return cache.run(store)


def _perhaps_the_same(cache: Cache, store: Artifact) -> list[Path]:
    """The whole stores with these inputs that an earlier release made, or that this code made under other patches."""
    own_code, folders = set(store.own_code.files.values()), []
    for folder, record in cache.entries.records.items():
        if record.code is None:
            is_alike = is_same_store(record.recipe, store)
        else:
            is_alike = record.recipe == store.data_and_settings and own_code <= set(record.code.values())
        if is_alike and not folder.suffix and folder.name != store.key and (record.files is None or is_whole(folder)):
            with suppress(UserError):
                Store(folder)  # checks the sizes of its files, as 0.1.0 kept no checksums
                folders.append(folder)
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
