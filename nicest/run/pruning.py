"""What lies in a cache, and deleting the entries that no run is using."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from nicest.run.holds import is_held
from nicest.run.records import RECORD
from sgg.errors import UserError, blame
from sgg.files import read_json

UNFINISHED, UNNAMED = "unfinished", "unnamed"
_ENTRY_NAME = re.compile(r"[0-9a-f]{16}(\.partial|\.replaced)?")
_SECONDS_A_DAY = 86400


@dataclass(frozen=True)
class Entry:
    folder: Path
    name: str  # of the work, such as baseline or nice-labels
    size: int  # in bytes
    days: float  # since its last file was written


def entries_of(cache: Path) -> list[Entry]:
    """By name, and then the oldest first. Nothing else in the folder counts."""
    with blame(cache):
        folders = [path for path in cache.iterdir() if _ENTRY_NAME.fullmatch(path.name) and path.is_dir()]
    entries = []
    for folder in folders:
        with suppress(FileNotFoundError):  # a run may have just renamed it
            files = [path.stat() for path in folder.rglob("*") if path.is_file()] or [folder.stat()]
            days = max(time.time() - max(file.st_mtime for file in files), 0) / _SECONDS_A_DAY
            entries.append(Entry(folder, _name_of(folder), sum(file.st_size for file in files), days))
    return sorted(entries, key=lambda entry: (entry.name, -entry.days))


def is_in_use(entry: Entry) -> bool:
    with _taken(entry) as is_ours:
        return not is_ours


def delete(entry: Entry) -> bool:
    """Returns whether it was deleted, which it is not if a run has begun to use it."""
    record, aside = entry.folder / RECORD, entry.folder / f"{RECORD}.pruned"
    with _taken(entry) as is_ours:
        if not is_ours:
            return False
        with suppress(FileNotFoundError):
            record.replace(aside)  # from here on, no run takes it for finished
            if is_held(entry.folder):  # but one may have done so a moment ago
                aside.replace(record)
                return False
        shutil.rmtree(entry.folder)
        return True


@contextmanager
def _taken(entry: Entry) -> Iterator[bool]:
    """Lock out the runs that would make the entry. Yields False if a run is making it or has read it."""
    with ExitStack() as locks:
        with blame(f"cannot tell whether a run is using {entry.folder}"):
            try:
                locks.enter_context(FileLock(entry.folder.with_suffix(".lock"), blocking=False))
                is_ours = not is_held(entry.folder)
            except Timeout:
                is_ours = False
        yield is_ours


def _name_of(folder: Path) -> str:
    try:
        return UNFINISHED if folder.suffix else read_json(folder / RECORD).get("name", UNNAMED)
    except UserError:
        return UNFINISHED
