"""What has been learnt of a data set's image files, so that each is read once, by one rank, until it changes.

A file counts as unchanged while it keeps its size, its inode and the times of its last write and last change. Unlike
the first of those times, the second cannot be set back, as `cp -p` and `rsync` would.
"""

import gzip
import json
import logging
import os
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from sgg import distributed
from sgg.errors import UserError, blame
from sgg.files import collector_paused, write_bytes
from sgg.process.progress import progress

Questions = Mapping[str, Callable[[BinaryIO, str], Any]]  # by name: from an open file and its path, a JSON value
Facts = dict[str, Any]  # a file's answers by name, and these three:
_STAMP, _FAULT, _JUST_WRITTEN = "stamp", "fault", "just written"

FILES_PER_ROUND = 1024  # for each rank, between two exchanges
_PARTS = 32  # of a rank's files, each of which one thread takes
_SECONDS_BETWEEN_SAVES = 30
_MANY_FILES = 5000

T = TypeVar("T")
logger = logging.getLogger(__name__)
_in_use: ContextVar["FileMemo | None"] = ContextVar("file memo", default=None)


def facts_of(paths: Sequence[str], questions: Questions, *, whole: bool = False) -> list[Facts]:
    """Answer the questions for each file, from the memo that is `in_use` if there is one.

    Args:
        paths: The files. One that cannot be read has no answers.
        questions: Their names stand for them in stored memos, so a question that changes needs a new name.
        whole: Read all of each file at once, and refuse one that cannot be read.
    """
    with collector_paused():
        return (_in_use.get() or FileMemo()).facts_of(list(map(os.path.abspath, paths)), questions, whole)


class FileMemo:
    """It lasts in the file `path`, where that can be written. Every rank makes one, and all know the same."""

    def __init__(self, path: Path | None = None, *, read_only: bool = False) -> None:
        self._path, self._shared = None if read_only else path, False
        self._stored = distributed.on_main(_load, path) if path else {}
        self._current: dict[str, Facts] = {}  # of the files that this run has looked at
        self._unsaved: dict[str, Facts] = {}

    @contextmanager
    def in_use(self, *, shared: bool = True) -> Iterator[None]:
        """Serve `facts_of`. If the work is `shared`, every rank must ask the same."""
        before, token = self._shared, _in_use.set(self)
        self._shared = shared
        try:
            yield
        finally:
            self._shared = before
            _in_use.reset(token)

    def facts_of(self, paths: list[str], questions: Questions, whole: bool) -> list[Facts]:
        # A rank that works alone keeps its findings apart, or the ranks would later disagree on what is left to read.
        known = self._current if self._shared else dict(self._current)
        distinct = list(dict.fromkeys(paths))
        unseen = [path for path in distinct if path not in known]
        for path, stamp in zip(unseen, self._map(_stamp_of, unseen), strict=True):
            stored = self._stored.get(path)
            known[path] = stored if stored and stored[_STAMP] == stamp else {_STAMP: stamp}
        unanswered = (path for path in distinct if not questions.keys() <= known[path].keys())
        try:
            for path, facts in self._read([one for one in unanswered if whole or known[one][_STAMP]], questions, whole):
                if whole and _FAULT in facts:
                    raise UserError(facts[_FAULT])
                known[path] = known[path] | facts if known[path][_STAMP] == facts[_STAMP] else facts
                if not {_FAULT, _JUST_WRITTEN} & known[path].keys():
                    self._unsaved[path] = known[path]
        finally:
            self._save()
        return [known[path] for path in paths]

    def _read(self, paths: list[str], questions: Questions, whole: bool) -> Iterator[tuple[str, Facts]]:
        title = "reading images" if whole else "reading image headers"
        if len(paths) >= _MANY_FILES and self._path:
            logger.info("%s: %s files, which later runs will remember", title, f"{len(paths):,}")
        step, saved_at = FILES_PER_ROUND * (distributed.world_size() if self._shared else 1), time.monotonic()
        with progress(paths, title) as bar:
            for start in range(0, len(paths), step):
                some = paths[start : start + step]
                yield from zip(some, self._map(partial(_answers, questions, whole), some), strict=True)
                bar.update(len(some))
                if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                    self._save()
                    saved_at = time.monotonic()
                    if bar.disable:  # as in a cluster's log
                        logger.info("%s: %s of %s", title, f"{start + len(some):,}", f"{len(paths):,}")

    def _map(self, work: Callable[[str], T], paths: list[str]) -> list[T]:
        """In threads, since a network file system answers many calls as fast as one."""
        own = _cut(paths, distributed.world_size())[distributed.rank()] if self._shared else paths
        pool = ThreadPoolExecutor()
        try:
            done = list(chain(*pool.map(lambda part: list(map(work, part)), _cut(own, _PARTS))))
        finally:
            pool.shutdown(cancel_futures=True)
        return list(chain(*distributed.all_gather(done))) if self._shared else done

    def _save(self) -> None:
        """It takes no lock. If two jobs save at the same moment, some files are only read again."""
        if self._path and self._unsaved and distributed.is_main():
            with suppress(UserError):  # the cache may be another user's
                write_bytes(self._path, gzip.compress(json.dumps(_load(self._path) | self._unsaved).encode(), 1))
        self._unsaved = {}


def _load(path: Path) -> dict[str, Facts]:
    """A memo that is missing, or that fails gzip's checksum, is empty."""
    with suppress(OSError, EOFError, zlib.error, ValueError), collector_paused():
        return dict(json.loads(gzip.decompress(path.read_bytes())))
    return {}


def _cut(paths: list[str], parts: int) -> list[list[str]]:
    return [paths[len(paths) * part // parts : len(paths) * (part + 1) // parts] for part in range(parts)]


def _stamp_of(path: str) -> str:
    """It is empty for a file that is not there."""
    try:
        return _stamp(os.stat(path))
    except (OSError, ValueError):
        return ""


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def _answers(questions: Questions, whole: bool, path: str) -> Facts:
    facts: Facts = {_STAMP: ""}
    try:
        with blame(path), open(path, "rb") as file:
            status = os.fstat(file.fileno())
            facts[_STAMP] = _stamp(status)
            if _is_just_written(status):
                facts[_JUST_WRITTEN] = True
            source = BytesIO(file.read()) if whole else file
            for name, question in questions.items():
                source.seek(0)
                facts[name] = question(source, path)
    except UserError as error:
        facts[_FAULT] = str(error)
    return facts


def _is_just_written(status: os.stat_result) -> bool:
    """Whether another edit now could get the same times. File systems that keep whole seconds may round to two."""
    moments = (status.st_mtime_ns, status.st_ctime_ns)
    return any(abs(time.time_ns() - moment) < (0.1e9 if moment % 10**9 else 3e9) for moment in moments)
