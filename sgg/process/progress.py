"""Progress bars."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

from sgg import distributed

T = TypeVar("T")


def progress(items: Iterable[T], title: str, total: int | None = None, done: int = 0) -> "tqdm[T]":
    """Shown by rank 0, only on a terminal, and only for work that takes a while."""
    return tqdm(
        items, title, total, initial=done, leave=False, delay=1, disable=None if distributed.is_main() else True
    )
