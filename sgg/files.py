"""Reading, hashing and safely writing files."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sgg.errors import blame


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write. It becomes `path` on success, so that `path` is whole or untouched."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def read_json(path: Path) -> Any:
    with blame(path, RecursionError):
        return json.loads(path.read_bytes())


def write_json(path: Path, value: object) -> None:
    with atomically(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n", encoding="utf-8")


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
