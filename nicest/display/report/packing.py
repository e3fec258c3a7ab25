"""Large tables, compressed so that a page can hold a whole training split. `unpacked` in review_data.js undoes it."""

import json
import zlib
from base64 import b64encode
from collections.abc import Iterable
from typing import Any

import numpy as np

_SLOWLY_CHANGING = 0.1  # a column whose steps are this much smaller than its values is stored as its steps


def packed(value: Any) -> tuple[str, str]:
    """The form and the text of a column of 32-bit numbers, or of anything that JSON can write."""
    if not isinstance(value, np.ndarray):
        return "json", _deflated(json.dumps(value, separators=(",", ":")).encode())
    if value.dtype.kind == "f":
        return "floats", _deflated(_planes(value.astype("<f4")))
    numbers = value.astype(np.int64)
    steps = np.diff(numbers, prepend=0)
    if np.abs(steps).sum() < _SLOWLY_CHANGING * np.abs(numbers).sum():
        return "steps", _deflated(_planes(steps.astype("<i4")))
    return "integers", _deflated(_planes(numbers.astype("<i4")))


def id_column(ids: Iterable[object]) -> np.ndarray | list[str]:
    """Numbers if that loses nothing, and else text, since a browser would round a long number."""
    texts = list(map(str, ids))
    if all(text.isascii() and text.isdecimal() and len(text) < 10 and text == str(int(text)) for text in texts):
        return np.array(list(map(int, texts)), np.int64)
    return texts


def _planes(column: np.ndarray) -> bytes:
    """All first bytes, then all second ones, and so on. The high bytes are then long runs, which take no room."""
    return column.view(np.uint8).reshape(-1, 4).T.tobytes()


def _deflated(data: bytes) -> str:
    return b64encode(zlib.compress(data, 4)).decode()
