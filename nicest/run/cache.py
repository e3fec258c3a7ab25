"""Work that is done once: each artifact lives in a folder named by a hash of all that it depends on."""

import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic

from filelock import FileLock, Timeout

from nicest.dependencies.artifact import Artifact
from nicest.dependencies.plugin_code import with_files_run_later
from nicest.run.changed_code import Entries, Outdated, all_code, changed_files
from nicest.run.holds import Holds
from nicest.run.records import (
    RECORD,
    UNFINISHED,
    Record,
    checksums,
    holds_work,
    is_whole,
    read_record,
    scratch_folder,
    seconds_since_record,
    write_record,
)
from sgg import distributed
from sgg.config.schema import SCHEMA
from sgg.errors import UserError, blame, some_of
from sgg.files import file_fingerprint, read_json, remove_half_written, wait_until_visible, write_json

CHANGED = "changed"  # for --force: whatever only the code has changed for
_MOST_SECONDS_REDONE = 600  # without being told to

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CachePolicy:
    """What a command does with work that the cache already holds. All the runs of a table share one."""

    force: Sequence[str] = ()  # the stages to make again, or CHANGED
    reuse: bool = False  # take work whose data and settings match, although the code has changed
    redone: dict[str, tuple[str, Outdated]] = field(default_factory=dict)  # by cache key: name, work replaced

    @property
    def reuses(self) -> bool:
        return self.reuse and CHANGED not in self.force


class Cache:
    is_dry = False  # in a dry run it only lists the work, and nothing may be written in its folder

    def __init__(self, folder: Path, notes: Path, policy: CachePolicy) -> None:
        """`notes` keeps the inputs that each artifact of this run last had, to say what a new run changes."""
        self.folder, self.notes, self._policy = folder, notes, policy
        self.holds, self.entries = Holds(), Entries(folder)
        self.visited: dict[tuple[str, str], Path] = {}  # by name and cache key
        self._sources: dict[str, set[str]] = {}  # by entry: those that it was made from
        self._making: list[tuple[Artifact, set[str]]] = []  # the same for the artifacts that are being made now
        self._seconds_making = 0.0  # in all that are finished

    def run(self, artifact: Artifact) -> Path:
        """The artifact's folder. It is made now, unless it is there with every file as it was made."""
        if (artifact.name, artifact.key) not in self.visited:
            distributed.on_main(self._note_changes, artifact)
            entry = self._skipped(artifact) or self._made(artifact)
            wait_until_visible(entry / RECORD)
            self.visited[artifact.name, artifact.key] = entry
            self._sources[entry.name] = set(distributed.on_main(read_record, entry).sources)
        entry = self.visited[artifact.name, artifact.key]
        for _, sources in self._making:
            sources |= {entry.name, *self._sources[entry.name]}
        return entry

    def find(self, artifact: Artifact) -> Path | None:
        """The finished entry that serves for the artifact, if there is one."""
        return distributed.on_main(self._find, artifact)

    def checksum(self, artifact: Artifact, name: str) -> str:
        """Of one of the artifact's files."""
        return file_fingerprint(self.run(artifact) / name)

    def reused_files(self, artifact: Artifact) -> list[str]:
        """The files that have changed since a visited artifact's entry was made. Only --reuse leaves any."""
        return changed_files(read_record(self.visited[artifact.name, artifact.key]), artifact)

    def used_keys(self) -> set[str]:
        """Of the entries that were visited, and of all that those were made from."""
        return set(self._sources).union(*self._sources.values())

    def is_forced(self, artifact: Artifact, asked_by: Sequence[Artifact] = ()) -> bool:
        if artifact.stage:
            return artifact.stage in self._policy.force
        # Pos-NSD's model may be the baseline, which this run has visited and which stays.
        askers = [*asked_by, *(outer for outer, _ in self._making)]
        is_visited = any(key == artifact.key for _, key in self.visited)
        return not is_visited and any(outer.stage in self._policy.force for outer in askers)

    def require_little_redone(self, artifacts: Iterable[Artifact]) -> None:
        """Stop if, for a change of code alone, these and all that they need would repeat too much work."""
        if not self._policy.reuse and CHANGED not in self._policy.force:
            distributed.on_main(self._require_little_redone, artifacts)

    def _require_little_redone(self, artifacts: Iterable[Artifact]) -> None:
        redone, forced = self._policy.redone, set()
        pending: list[tuple[Artifact, list[Artifact]]] = [(artifact, []) for artifact in artifacts]
        for artifact, askers in pending:
            if self.is_forced(artifact, askers):
                forced.add(artifact.key)
            elif artifact.key in forced or self._find(artifact):
                continue
            elif outdated := self._outdated(artifact):
                redone.setdefault(artifact.key, (artifact.name, outdated))
            pending += [(needed, [*askers, artifact]) for needed in artifact.needs]
        seconds = sum(outdated.seconds for _, outdated in redone.values())
        if seconds > _MOST_SECONDS_REDONE:
            names = list(dict.fromkeys(name for name, _ in redone.values()))
            files = sorted({file for _, outdated in redone.values() for file in outdated.changed_files})
            raise UserError(
                f"only the code has changed ({some_of(files)}), but starting {some_of(names)} again would repeat "
                f"{seconds / 60:,.0f} minutes of work; add --reuse to go on with that work, "
                f"or --force {CHANGED} to do it again"
            )

    def _find(self, artifact: Artifact) -> Path | None:
        own = self.folder / artifact.key
        self.holds.add(own)  # first, so that it cannot be pruned after the check
        if is_whole(own) and (self._policy.reuses or not changed_files(read_record(own), artifact)):
            return own
        if self._policy.reuses and (outdated := self._outdated(artifact)) and outdated.is_finished:
            self.holds.add(outdated.folder)
            return outdated.folder
        return None

    def _outdated(self, artifact: Artifact) -> Outdated | None:
        """There is none once the work has been started with today's code."""
        own = self.folder / f"{artifact.key}{UNFINISHED}"
        with suppress(UserError):
            if holds_work(own) and not changed_files(read_record(own), artifact):
                return None
        return self.entries.outdated(artifact)

    def _skipped(self, artifact: Artifact) -> Path | None:
        """Reading takes no lock, so another user's cache need not be writable."""
        entry = None if self.is_forced(artifact) else self.find(artifact)
        if entry:
            logger.info("%s: already finished as %s, skipped", artifact.name, entry.name)
            if files := distributed.on_main(lambda: changed_files(read_record(entry), artifact)):
                logger.warning("%s: reused by --reuse, although these have changed: %s", artifact.name, some_of(files))
        return entry

    def _made(self, artifact: Artifact) -> Path:
        self.require_little_redone([artifact])
        is_forced = self.is_forced(artifact)
        outdated = None if is_forced else distributed.on_main(self._outdated, artifact)
        goes_on = bool(outdated and self._policy.reuses)
        entry = outdated.folder.with_suffix("") if outdated and goes_on else self.folder / artifact.key
        if outdated:
            course = "goes on by --reuse" if goes_on else "starts again, which --reuse would spare"
            files = some_of(outdated.changed_files)
            logger.warning("%s: only the code has changed (%s), and it %s", artifact.name, files, course)
        with locked(entry.with_suffix(".lock"), artifact.name):
            if goes_on:  # the run that held the lock may have finished that very entry
                self.entries = Entries(self.folder)
            if finished_meanwhile := self._skipped(artifact):
                return finished_meanwhile
            if distributed.on_main(entry.exists) and not is_forced and not outdated:
                logger.info("%s: files of %s are missing or damaged, so it is made again", artifact.name, entry)
            self._make(artifact, entry)
            self.holds.add(entry)
        return entry

    def _make(self, artifact: Artifact, entry: Path) -> None:
        unfinished = entry.with_suffix(UNFINISHED)
        sources: set[str] = set()
        self._making.append((artifact, sources))
        try:
            for needed in artifact.needs:
                self.run(needed)
            record = distributed.on_main(self._begin, artifact, unfinished, sources)
            started, making_before = monotonic(), self._seconds_making
            try:
                artifact.make(unfinished)
            finally:
                making_others = self._seconds_making - making_before
                seconds = monotonic() - started - making_others
                self._seconds_making += seconds
                record = replace(record, seconds=round(record.seconds + seconds, 1))
                if distributed.is_main():
                    with suppress(UserError):  # a full disk must not hide the error that it caused
                        write_record(unfinished, self._with_sources(record, artifact, sources))
        finally:
            self._making.pop()
        distributed.barrier()  # every rank is done with the folder
        distributed.on_main(lambda: _finish(unfinished, self._with_sources(record, artifact, sources)))
        logger.info("%s: finished as %s in %.1f s", artifact.name, entry.name, seconds)

    def _begin(self, artifact: Artifact, unfinished: Path, sources: set[str]) -> Record:
        """Write the record of an attempt. What an interrupted one left stays, unless other code made it."""
        record = Record(unfinished.stem, 0, artifact.data_and_settings, name=artifact.name, plugins=artifact.plugins)
        record = replace(record, code=dict(artifact.code.files))
        with suppress(UserError):
            earlier = read_record(unfinished)
            if self._can_go_on(artifact, unfinished):
                seconds = earlier.seconds + seconds_since_record(unfinished)
                record = replace(record, seconds=seconds, code=all_code(artifact.code.files, [earlier]))
            else:
                shutil.rmtree(unfinished)
        record = self._with_sources(record, artifact, sources)
        write_record(unfinished, record)
        return record

    def _can_go_on(self, artifact: Artifact, unfinished: Path) -> bool:
        return holds_work(unfinished) and (self._policy.reuses or not changed_files(read_record(unfinished), artifact))

    def _with_sources(self, record: Record, artifact: Artifact, sources: set[str]) -> Record:
        records = [record, *(read_record(entry) for entry in self.visited.values() if entry.name in sources)]
        files = with_files_run_later(artifact.code).files
        code = {name: files[name] for name in files if not Path(name).is_relative_to(self.folder.absolute())}
        return replace(record, sources=sorted(sources), code=all_code(code, records))

    def _note_changes(self, artifact: Artifact) -> None:
        """Say how its data and settings differ from those of the last run here, finished or not."""
        note = self.notes / f"{artifact.name}.json"
        new = artifact.data_and_settings | ({"plug-ins": artifact.plugins} if artifact.plugins else {})
        with suppress(UserError):  # there may be no note yet
            old = read_json(note)
            # An earlier release's hashes would all seem to differ.
            names = [name for name in old if name in new and name in SCHEMA] if "code" in old else old | new
            changes = [f"{name} {old.get(name)} -> {new.get(name)}" for name in names if old.get(name) != new.get(name)]
            if changes:
                logger.info("%s: changed since the last run here: %s", artifact.name, ", ".join(changes))
        write_json(note, new)


def _finish(unfinished: Path, record: Record) -> None:
    """The rename is the moment at which an entry is finished, so its scratch stays until after it."""
    finished, replaced = unfinished.with_suffix(""), unfinished.with_suffix(".replaced")
    remove_half_written(unfinished)
    write_record(unfinished, replace(record, files=checksums(unfinished)))
    if finished.exists():
        shutil.rmtree(replaced, ignore_errors=True)
        finished.rename(replaced)
    unfinished.rename(finished)
    for spent in (replaced, scratch_folder(finished)):
        shutil.rmtree(spent, ignore_errors=True)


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
