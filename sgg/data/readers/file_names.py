"""Finding the image that another file means by a file name."""

from collections import defaultdict
from collections.abc import Iterable
from os.path import splitext
from unicodedata import normalize


class FileNames:
    """Paths by their last part. Tools cut off folders and endings, and write either slash."""

    def __init__(self, paths: Iterable[object]) -> None:
        self._parts = [_parts(path) for path in paths]
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        for row, parts in enumerate(self._parts):
            self._by_stem[parts[0]].append(row)

    def rows(self, name: object) -> list[int]:
        """The paths of that stem. Of several, those that agree furthest with `name`: in ending, and then in folders."""
        parts = _parts(name)
        rows = self._by_stem.get(parts[0], [])
        agreed = {row: _shared_start(parts, self._parts[row]) for row in rows}
        most = max(agreed.values(), default=0)
        return [row for row, length in agreed.items() if length == most]


def _shared_start(first: list[str], second: list[str]) -> int:
    """How many parts agree before the first that differs."""
    for place, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return place
    return min(len(first), len(second))


def _parts(path: object) -> list[str]:
    """The stem, the ending, and then the folders from the innermost."""
    *folders, name = normalize("NFC", str(path)).replace("\\", "/").split("/")
    return [*splitext(name), *reversed(folders)]
