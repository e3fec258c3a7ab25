"""Reading, hashing and safely writing files."""

import gc
import hashlib
import json
import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tokenize import TokenError
from typing import Any
from uuid import uuid4
from zipfile import BadZipFile

import numpy as np
from safetensors import SafetensorError, safe_open

from sgg import distributed
from sgg.errors import UserError, blame

# What reading a damaged .npz archive raises.
ARCHIVE_DAMAGE = (BadZipFile, zlib.error, EOFError, RuntimeError, TokenError, OverflowError, MemoryError)
_SECONDS_TO_APPEAR = 120  # NFS trusts what it last saw of a folder for up to 60


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write. It becomes `path` on success, so that `path` is whole or untouched."""
    scratch = path.with_name(f".{uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on no contents
        scratch.replace(path)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def remove_half_written(*folders: Path) -> None:
    """The scratch files of `atomically` that a killed process left. No other process may be writing there."""
    for folder in folders:
        for file in folder.glob(f".{'[0-9a-f]' * 32}.tmp"):
            file.unlink()


def wait_until_visible(file: Path) -> None:
    """Wait until this rank reads a small file as rank 0 does. NFS may hide a new file from other machines at first."""
    if distributed.world_size() == 1:
        return
    expected, deadline = distributed.on_main(file_fingerprint, file), time.monotonic() + _SECONDS_TO_APPEAR
    while time.monotonic() < deadline:
        with suppress(UserError):
            if file_fingerprint(file) == expected:
                return
        for folder in (file.parent.parent, file.parent):
            with suppress(OSError):
                os.listdir(folder)  # which makes NFS ask the server again
        time.sleep(0.2)
    raise UserError(f"rank {distributed.rank()} does not see {file}; all machines must share OUTPUT_DIR and CACHE_DIR")


def write_bytes(path: Path, contents: bytes | memoryview) -> None:
    with atomically(path) as scratch:
        scratch.write_bytes(contents)


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """As an .npz archive."""
    with atomically(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_arrays(path: Path) -> dict[str, Any]:
    """Those of an .npz archive."""
    with blame(path, TypeError, *ARCHIVE_DAMAGE), np.load(path) as archive:
        return dict(archive)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


@contextmanager
def collector_paused() -> Iterator[None]:
    """Python's cycle collector would take three quarters of the time of parsing a large file."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def read_json(path: Path) -> Any:
    with blame(path, RecursionError):
        return json.loads(path.read_bytes())


def read_header(path: Path) -> dict[str, Any]:
    """What one of this project's safetensors files says of itself."""
    with blame(path, SafetensorError, KeyError, TypeError), safe_open(path, "np") as file:
        return dict(json.loads(file.metadata()["nicest"]))


def json_text(value: object, indent: int | None = 1) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, value: object, indent: int | None = 1) -> None:
    write_text(path, json_text(value, indent))


def relative_paths(files: Iterable[str], folder: Path) -> list[str]:
    """The way from `folder` to each file. Links to folders are followed, so that ".." leads where it says."""
    way_to = cache(lambda parent: Path(os.path.relpath(parent.resolve(), folder.resolve())))
    return [(way_to(file.parent) / file.name).as_posix() for file in map(Path, files)]


def start_of(path: str, folder: Path) -> Path:
    """Where a `path` that a file in `folder` lists starts. A result in earlier/<number> was written outside that."""
    before = Path(re.sub(r"/earlier/\d+(?=/|$)", "", folder.resolve().as_posix()))
    return before if not os.path.exists(folder / path) and os.path.exists(before / path) else folder


def fingerprint(*parts: object) -> str:
    """A short hash of arrays and JSON values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(part.tobytes())
        else:
            digest.update(json.dumps(part, sort_keys=True).encode())
    return digest.hexdigest()[:16]


def file_fingerprint(path: Path) -> str:
    with blame(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
