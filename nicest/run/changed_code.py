"""Cached work whose data and settings are an artifact's, but whose code is not."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from nicest.compat.earlier_caches import EarlierEntries
from nicest.dependencies.artifact import Artifact
from nicest.dependencies.plugin_code import brings_no_part
from nicest.dependencies.source_code import ROOT, digest_now
from nicest.run.records import RECORD, UNFINISHED, Record, holds_work, is_whole, read_record, seconds_since_record
from sgg.errors import UserError

EARLIER_RELEASE = "the code of an earlier release"
_MIXED = "mixed"  # the hash of a file of which several versions went into one entry

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outdated:
    folder: Path
    changed_files: list[str]
    seconds: float  # that the work took, or has taken so far

    @property
    def is_finished(self) -> bool:
        return self.folder.suffix != UNFINISHED


class Entries:
    """The records in a cache. They are read once, when an artifact is first missed."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache

    @cached_property
    def records(self) -> dict[Path, Record]:
        """By folder, the one that was worked on last first."""
        records, times = {}, {}
        for folder in self._cache.glob("*/"):
            if folder.suffix == UNFINISHED and not (folder / RECORD).exists() and holds_work(folder):
                logger.warning("only the earlier release that left %s unfinished can go on with it", folder)
            elif folder.suffix in ("", UNFINISHED):
                with suppress(UserError, FileNotFoundError):  # it may be damaged, or just renamed
                    times[folder], records[folder] = folder.stat().st_mtime, read_record(folder)
        return {folder: records[folder] for folder in sorted(records, key=times.__getitem__, reverse=True)}

    def outdated(self, artifact: Artifact) -> Outdated | None:
        """The latest entry that differs from the artifact in code alone, finished or not."""
        # Their records name no plug-in. One that brings no part is there to change the result.
        is_patched = any(map(brings_no_part, artifact.plugins))
        of_earlier_releases = [] if is_patched else self._of_earlier_releases.keys_of(artifact)
        for folder, record in self.records.items():
            is_alike = (record.recipe, record.plugins) == (artifact.data_and_settings, artifact.plugins)
            if folder.name in of_earlier_releases or (is_alike and record.code is not None):
                found = Outdated(folder, changed_files(record, artifact), record.seconds)
                if found.is_finished and is_whole(folder) and (found.changed_files or record.key != artifact.key):
                    return found
                if not found.is_finished and found.changed_files and holds_work(folder):
                    return replace(found, seconds=found.seconds + seconds_since_record(folder))
        return None

    @cached_property
    def _of_earlier_releases(self) -> EarlierEntries:
        return EarlierEntries({one.name: record.recipe for one, record in self.records.items() if record.code is None})


def changed_files(record: Record, artifact: Artifact) -> list[str]:
    """Those that are otherwise now than when the entry was made. A file that has only moved has not changed."""
    if record.code is None:
        return [EARLIER_RELEASE]
    now, then = ({hashed: name for name, hashed in code.items()} for code in (artifact.code.files, record.code))
    moves = {(Path(then[one]).parent, Path(now[one]).parent) for one in now.keys() & then if now[one] != then[one]}

    def is_as_it_was(file: Path, was: str) -> bool:
        """For a file that is found only as the work runs. It may have been moved or copied with its plug-in."""
        places = [file, *(new / file.relative_to(old) for old, new in moves if file.is_relative_to(old))]
        return set(map(digest_now, places)) - {""} == {was}

    edited = {name for name, was in record.code.items() if was not in now and not is_as_it_was(ROOT / name, was)}
    return sorted(edited | {name for name, current in artifact.code.files.items() if current not in then})


def all_code(first: Mapping[str, str], records: Iterable[Record]) -> dict[str, str]:
    """What went into an entry: its own code, and that of the entries which it builds on or goes on from."""
    code = dict(first)
    for record in records:
        for name, was in ({EARLIER_RELEASE: _MIXED} if record.code is None else record.code).items():
            code[name] = was if code.get(name, was) == was else _MIXED
    return code
