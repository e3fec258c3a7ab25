"""Work that is done once: each stage lives in a folder named by a hash of all that its result depends on."""

import logging
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import Any

from filelock import FileLock

from sgg.files import atomically, fingerprint, read_json, write_json

REVISION = 1  # part of every key: raise it when the same recipe would give another result
RECORD = "stage.json"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    name: str  # for people: two stages with one recipe are the same work
    recipe: Mapping[str, Any]  # its settings, its data's fingerprints and its inputs' keys; never a path
    make: Callable[[Path], None]  # fills a folder, which may hold what an interrupted attempt left

    @cached_property
    def key(self) -> str:
        return fingerprint(REVISION, dict(self.recipe))


class Cache:
    def __init__(self, folder: Path, notes: Path) -> None:
        """`notes` keeps the recipe that each stage of this run last had, to say what a new one changes."""
        self.folder, self.notes = folder, notes
        self._visited: set[tuple[str, str]] = set()

    def has(self, stage: Stage) -> bool:
        return (self.folder / stage.key).exists()

    def run(self, stage: Stage) -> Path:
        """The stage's folder, made now unless it is finished."""
        finished = self.folder / stage.key
        if (stage.name, stage.key) in self._visited:
            return finished
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / f"{stage.key}.lock"):
            self._note(stage)
            if finished.exists():
                logger.info("%s: already finished as %s, skipped", stage.name, stage.key)
            else:
                partial, started = self.folder / f"{stage.key}.partial", monotonic()
                partial.mkdir(exist_ok=True)
                _sweep(partial)
                stage.make(partial)
                _sweep(partial)
                seconds = round(monotonic() - started, 1)
                write_json(partial / RECORD, {"key": stage.key, "seconds": seconds, "recipe": dict(stage.recipe)})
                partial.rename(finished)
                logger.info("%s: finished as %s in %.1f s", stage.name, stage.key, seconds)
        self._visited.add((stage.name, stage.key))
        return finished

    def _note(self, stage: Stage) -> None:
        note = self.notes / f"{stage.name}.json"
        if note.exists():
            old, new = read_json(note), stage.recipe
            keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
            if keys:
                changes = ", ".join(f"{key} {old.get(key)} -> {new.get(key)}" for key in keys)
                logger.info("%s: changed since the last run here: %s", stage.name, changes)
        write_json(note, dict(stage.recipe))


def scratch_folder(stage_folder: Path) -> Path:
    """A place for files that a stage needs only while it is being made."""
    (stage_folder / ".scratch").mkdir()
    return stage_folder / ".scratch"


def publish(source: Path, target: Path) -> None:
    """A copy and not a link, so that writing over an output cannot reach the cache."""
    with atomically(target) as scratch:
        shutil.copyfile(source, scratch)


def _sweep(folder: Path) -> None:
    """Remove scratch, and the half-written files that a killed attempt left."""
    shutil.rmtree(folder / ".scratch", ignore_errors=True)
    for file in folder.glob(".*.tmp"):
        file.unlink()
