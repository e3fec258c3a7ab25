"""Keeping `nicest cache` from pruning the entries that a run reads.

A run lists them in a file of its own in the cache, and locks that list while it lives.
"""

import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

_ENDING = ".holds"


class Holds:
    """The entries stay until this object is gone. In a cache that it may not write in, it holds nothing."""

    def __init__(self) -> None:
        self._name = f"{uuid4().hex}{_ENDING}"
        self._entries: set[Path] = set()
        self._lists: set[Path] = set()

    def __iter__(self) -> Iterator[Path]:
        return iter(self._entries)

    def add(self, *entries: Path) -> None:
        for entry in {entry.absolute() for entry in entries} - self._entries:
            with suppress(OSError):
                if entry.is_dir():
                    with self._locked_list(entry.parent).open("a") as names:
                        print(entry.name, file=names)
                    self._entries.add(entry)

    def _locked_list(self, cache: Path) -> Path:
        path = cache / self._name
        if path not in self._lists:
            lock = _lock_of(path)
            lock.acquire()
            weakref.finalize(self, _discard, path, lock)
            self._lists.add(path)
        return path


def is_held(entry: Path) -> bool:
    """Also deletes the lists that killed runs have left."""
    for path in entry.parent.glob(f"*{_ENDING}"):
        lock = _lock_of(path)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            with suppress(FileNotFoundError):  # its run may have just ended
                if entry.name in path.read_text().split():
                    return True
        else:
            _discard(path, lock)
    return False


def _lock_of(path: Path) -> FileLock:
    return FileLock(f"{path}.lock", thread_local=False)  # any thread may collect the garbage


def _discard(path: Path, lock: FileLock) -> None:
    with suppress(OSError):
        path.unlink(missing_ok=True)
        lock.release()
        Path(lock.lock_file).unlink()
