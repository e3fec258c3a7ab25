"""The record in a cache entry: what it is made of and, once it is finished, a checksum of each file."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sgg.errors import UserError, blame
from sgg.files import file_fingerprint, read_json, write_json

RECORD, SCRATCH = "stage.json", ".scratch"
UNFINISHED = ".partial"  # the ending of a folder that is still being filled
_LARGEST_HASHED = 2**31  # bytes; reading a whole feature store at every start would take many minutes


@dataclass(frozen=True)
class Record:
    key: str
    seconds: float  # of work on it so far
    recipe: dict[str, Any]  # its data and settings; the name is the stored file's
    files: dict[str, str] | None = None  # checksums by relative path; None while it is unfinished, and in 0.1.0
    sources: list[str] = field(default_factory=list)  # cache keys of the entries that it was made from
    name: str = ""  # of the artifact that it was first made as
    code: dict[str, str] | None = None  # hashes by file name, those of its sources included; None in earlier releases
    plugins: list[str] = field(default_factory=list)  # the file names of those in its code


def write_record(folder: Path, record: Record) -> None:
    write_json(folder / RECORD, asdict(record))


def read_record(folder: Path) -> Record:
    document = read_json(folder / RECORD)
    with blame(folder / RECORD, TypeError):
        return Record(**document)


def holds_work(folder: Path) -> bool:
    """An attempt that ended before it saved anything has left nothing to go on from."""
    return any(file.is_file() and file.name != RECORD for file in folder.rglob("*"))


def seconds_since_record(folder: Path) -> float:
    """How long a run went on writing files there after its record. A killed run could not add that itself."""
    with suppress(FileNotFoundError):  # another run may be at work there
        return max(file.stat().st_mtime for file in folder.rglob("*")) - (folder / RECORD).stat().st_mtime
    return 0


def checksums(folder: Path) -> dict[str, str]:
    names = sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return {name.as_posix(): _checksum(folder / name) for name in names if name.parts[0] not in (RECORD, SCRATCH)}


def is_whole(folder: Path) -> bool:
    """Whether the entry is finished, and each of its files is still as it was made."""
    try:
        files = read_record(folder).files
        return files is not None and all(_checksum(folder / name) == was for name, was in files.items())
    except (UserError, FileNotFoundError):
        return False


def _checksum(file: Path) -> str:
    size = file.stat().st_size
    return f"{size} bytes" if size > _LARGEST_HASHED else file_fingerprint(file)


def scratch_folder(entry: Path) -> Path:
    """A place for files that are needed only until the entry is finished."""
    return entry / SCRATCH


def files_of(entry: Path) -> list[Path]:
    """What a finished entry holds, without its subfolders."""
    return [entry / name for name in read_record(entry).files or () if "/" not in name]
