"""Writing results into a folder without losing a file. What is in the way moves to earlier/<number>."""

import filecmp
import logging
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

from nicest.run.file_names import EARLIER_FOLDER, WRITTEN_FILE
from sgg.errors import UserError, blame
from sgg.files import file_fingerprint, read_json, write_bytes, write_json

_SCRATCH_PREFIX = ".publishing-"

logger = logging.getLogger(__name__)


class OutputFolder:
    """For rank 0 alone."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.earlier: Path | None = None  # where files were last set aside

    @contextmanager
    def publishing(self, *, stale: Iterable[Path] = (), companions: Collection[Path] = ()) -> Iterator[Path]:
        """Yield an empty folder to write a result in. Its files then move to the same places in this one.

        If that would change a file, or leave a `stale` one beside the new ones, the earlier result is first set aside
        whole, with its `companions`. Those only describe a result, as a report does, so one that nicest wrote and
        nobody has edited may be rewritten. Until every new file is written, nothing moves.
        """
        with blame(self.path):
            made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            scratch = Path(mkdtemp(prefix=_SCRATCH_PREFIX, dir=self.path))
        try:
            yield scratch
            new = {self.path / file.relative_to(scratch): file for file in sorted(scratch.rglob("*")) if file.is_file()}
            with blame(self.path):
                self._move_in(new, [path for path in stale if path.exists() and path not in new], companions)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            for folder in made:  # a refused command leaves no empty folder
                with suppress(OSError):
                    folder.rmdir()

    def write(self, path: Path, contents: bytes, companions: Iterable[Path] = ()) -> None:
        """One file of many that stand alone. A different one in its place is set aside, with its `companions`."""
        with blame(f"{path} cannot be written"):
            if path.is_file() and path.read_bytes() != contents:
                self.set_aside([*companions, path])
        write_bytes(path, contents)

    def set_aside(self, paths: Iterable[Path]) -> None:
        """Move those that exist, in their order. Folders that this empties go too."""
        names = [path.relative_to(self.path) for path in dict.fromkeys(paths) if path.exists()]
        if not names:
            return
        if not self.earlier or any((self.earlier / name).exists() for name in names):
            self.earlier = self._next_earlier()
            logger.info("what was in the way in %s moves to %s", self.path, self.earlier)
        for name in names:
            _move(self.path / name, self.earlier / name)
            for parent in name.parents[:-1]:
                with suppress(OSError):
                    (self.path / parent).rmdir()

    def written(self) -> dict[str, list[str]]:
        """By relative path, the checksums of all that was published here with companions."""
        with suppress(UserError):  # without the record, every file counts as a person's
            return dict(read_json(self.path / WRITTEN_FILE))
        return {}

    def is_as_written(self, path: Path) -> bool:
        """Whether nicest wrote this file, and nobody has edited it."""
        checksums = self.written().get(path.relative_to(self.path).as_posix(), [])
        return path.is_file() and file_fingerprint(path) in checksums

    def remove_unfinished(self) -> None:
        """What a killed process was publishing. No other process may be writing here."""
        for scratch in self.path.glob(f"{_SCRATCH_PREFIX}*"):
            shutil.rmtree(scratch)

    def _move_in(self, new: dict[Path, Path], stale: list[Path], companions: Collection[Path]) -> None:
        changed = [path for path, file in new.items() if path.exists() and not filecmp.cmp(path, file, shallow=False)]
        if companions:  # before anything moves, so that no kill leaves a file of ours unrecorded
            written = self.written()
            for path, file in new.items():
                name = path.relative_to(self.path).as_posix()
                written[name] = sorted({*written.get(name, []), file_fingerprint(file)})
            write_json(self.path / WRITTEN_FILE, written)
        # Companions leave first and arrive last, so that after a kill none describes files that are not there.
        if stale or not all(path in companions and self.is_as_written(path) for path in changed):
            self.set_aside([*companions, *stale, *new])
        for path in sorted(new, key=lambda path: path in companions):
            _move(new[path], path)

    def _next_earlier(self) -> Path:
        (self.path / EARLIER_FOLDER).mkdir(exist_ok=True)
        numbers = count(1)
        while True:
            folder = self.path / EARLIER_FOLDER / str(next(numbers))
            with suppress(FileExistsError):  # making it claims it, as two tables may share one folder
                folder.mkdir()
                return folder


def require_replaceable(path: Path | None, sign: bytes, flag: str) -> None:
    """A command's one output file may replace only what that command wrote, which the pattern `sign` finds."""
    with blame(path):
        if path and path.exists() and not (path.is_file() and re.search(sign + rb"|\A\Z", path.read_bytes())):
            raise UserError(f"it exists, and is no earlier output of this command; give {flag} another name")


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)
