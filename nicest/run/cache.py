"""Work that is done once: each stage lives in a folder named by a hash of all that its result depends on."""

import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from time import monotonic
from typing import Any

from filelock import FileLock, Timeout

from nicest.build.keys import code_fingerprint
from nicest.config.settings import DETECTOR_STAGE, STAGE_ORDER
from nicest.run.holds import Holds
from nicest.run.records import SCRATCH, Record, checksums, is_whole, read_record, write_record
from sgg import distributed
from sgg.errors import UserError, blame
from sgg.files import fingerprint, read_json, remove_half_written, write_json

_FORCED_BY_NAME = (*STAGE_ORDER, DETECTOR_STAGE, "features")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    name: str  # for people: two stages with one recipe are the same work
    recipe: Mapping[str, Any]  # its settings, its data's fingerprints and its inputs' keys; never a path
    make: Callable[[Path], None]  # on every rank: fills a folder, which may hold what an interrupted attempt left
    unused_code: Sequence[str] = ()  # modules that `make` refers to, but that its result does not depend on

    @cached_property
    def ingredients(self) -> dict[str, Any]:
        """The recipe, and a hash of the code that `make` uses."""
        return {**self.recipe, "code": code_fingerprint(self.make, without=self.unused_code)}

    @cached_property
    def key(self) -> str:
        return fingerprint(self.ingredients)


def alone(make: Callable[[Path], None]) -> Callable[[Path], None]:
    """For a stage that rank 0 makes by itself."""
    return partial(distributed.on_main, make)


class Cache:
    def __init__(self, folder: Path, notes: Path, forced: Sequence[str] = ()) -> None:
        """`notes` keeps the recipe that each stage of this run last had, to say what a new one changes.

        A `forced` name, such as nice, is made again with those that it begins, such as nice-labels, and with the
        work that only they ask for, such as Neg-NSD's model.
        """
        self.folder, self.notes, self._forced = folder, notes, forced
        self.holds = Holds()
        self.visited: dict[tuple[str, str], Path] = {}  # by name and key
        self._sources: dict[str, set[str]] = {}  # by key: the keys of the entries that it was made from
        self._making: list[tuple[Stage, set[str]]] = []  # the same for the stages that are being made now
        self._seconds_making = 0.0  # in all the stages that are finished

    def has(self, stage: Stage) -> bool:
        self.holds.add(self.folder / stage.key)  # first, so that it cannot be pruned after the check
        return distributed.on_main(is_whole, self.folder / stage.key)

    def is_forced(self, stage: Stage) -> bool:
        if _family(stage) in _FORCED_BY_NAME:
            return _family(stage) in self._forced
        # Pos-NSD's model may be the baseline, which this run has visited and which stays.
        return stage.key not in self._sources and any(_family(outer) in self._forced for outer, _ in self._making)

    def used_keys(self) -> set[str]:
        """Of the entries that were visited, and of all that those were made from."""
        return set(self._sources).union(*self._sources.values())

    def run(self, stage: Stage) -> Path:
        """The stage's folder. It is made now, unless it is there with every file as it was made."""
        finished = self.folder / stage.key
        if (stage.name, stage.key) not in self.visited:
            distributed.on_main(self._log_changes, stage)
            # Reading takes no lock, so another user's cache need not be writable.
            if self._must_make(stage):
                with locked(self.folder / f"{stage.key}.lock", stage.name):
                    if self._must_make(stage):  # the run that held the lock may have made it
                        self._make(stage)
                        self.holds.add(finished)
            distributed.on_main(write_json, self._note_of(stage), stage.ingredients)
            self.visited[stage.name, stage.key] = finished
            self._sources[stage.key] = set(distributed.on_main(read_record, finished).sources)
        for _, sources in self._making:
            sources |= {stage.key, *self._sources[stage.key]}
        return finished

    def _must_make(self, stage: Stage) -> bool:
        if self.is_forced(stage) or not self.has(stage):
            return True
        logger.info("%s: already finished as %s, skipped", stage.name, stage.key)
        return False

    def _make(self, stage: Stage) -> None:
        finished, started, making_before = self.folder / stage.key, monotonic(), self._seconds_making
        if finished.exists() and not self.is_forced(stage):
            logger.info("%s: files of %s are missing or damaged, so it is made again", stage.name, finished)
        unfinished = finished.with_suffix(".partial")
        distributed.on_main(lambda: unfinished.mkdir(exist_ok=True))
        self._making.append((stage, set()))
        try:
            stage.make(unfinished)
        finally:
            _, sources = self._making.pop()
        distributed.barrier()  # every rank is done with the folder
        making_its_inputs = self._seconds_making - making_before
        seconds = monotonic() - started - making_its_inputs
        self._seconds_making += seconds
        distributed.on_main(_finish, stage, unfinished, round(seconds, 1), sources)

    def _note_of(self, stage: Stage) -> Path:
        return self.notes / f"{stage.name}.json"

    def _log_changes(self, stage: Stage) -> None:
        with suppress(UserError):  # there may be no note yet
            old, new = read_json(self._note_of(stage)), stage.ingredients
            if keys := [key for key in {**old, **new} if old.get(key) != new.get(key)]:
                changes = ", ".join(f"{key} {old.get(key)} -> {new.get(key)}" for key in keys)
                logger.info("%s: changed since the last run here: %s", stage.name, changes)


def _family(stage: Stage) -> str:
    return stage.name.partition("-")[0]


@contextmanager
def locked(path: Path, subject: object) -> Iterator[None]:
    """Rank 0 holds the lock for all ranks. Only a file system without flock keeps it after the process is killed."""
    lock = FileLock(path)

    def acquire() -> None:
        with blame(f"{subject} needs to write in {path.parent}"):
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(Timeout):
                lock.acquire(blocking=False)
        if not lock.is_locked:
            logger.info(
                "%s: another run is working on it, so this one waits; if that run is dead, delete %s", subject, path
            )
            lock.acquire()

    try:
        distributed.on_main(acquire)
        yield
    finally:
        lock.release()


def _finish(stage: Stage, unfinished: Path, seconds: float, sources: set[str]) -> None:
    """The rename is the moment at which a stage is finished, so its scratch stays until after it."""
    finished, replaced = unfinished.with_suffix(""), unfinished.with_suffix(".replaced")
    remove_half_written(unfinished)
    record = Record(stage.key, seconds, stage.ingredients, checksums(unfinished), sorted(sources), stage.name)
    write_record(unfinished, record)
    if finished.exists():
        shutil.rmtree(replaced, ignore_errors=True)
        finished.rename(replaced)
    unfinished.rename(finished)
    for spent in (replaced, scratch_folder(finished)):
        shutil.rmtree(spent, ignore_errors=True)
    logger.info("%s: finished as %s in %.1f s", stage.name, stage.key, seconds)


def scratch_folder(stage_folder: Path) -> Path:
    """A place for files that a stage needs only until it is finished."""
    return stage_folder / SCRATCH


def files_of(folder: Path) -> list[Path]:
    """What a finished stage made, without its subfolders."""
    return [folder / name for name in read_record(folder).files if "/" not in name]
