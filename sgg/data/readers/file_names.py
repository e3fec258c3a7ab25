"""Finding the image that another file means by a path."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from os.path import splitext
from unicodedata import normalize

from sgg.data.readers.ids import Id, as_id

_Folders = tuple[str, ...]  # from the innermost
_Key = tuple[bool, Id, _Folders]  # whether it is by stem, the name or stem, and folders
_Rows = dict[int, None]  # in order, and quick to search


@dataclass(frozen=True)
class Match:
    rows: _Rows  # the listed paths that fit equally well
    closeness: tuple[int, int]  # of the ending, and how many folders agree. Of two paths, the closer is the image's
    at_home: bool = False  # it also has the folder that the listed path starts in
    elsewhere: bool = False  # it has another folder in that place


class FileNames:
    """Listed paths. Tools add or cut off outer folders, and write either slash. Folders that disagree never match."""

    def __init__(self, listed: Iterable[tuple[object, str]]) -> None:
        """Each path comes with the name of the folder that it starts in, which tells namesakes apart."""
        self._whole: dict[_Key, _Rows] = defaultdict(dict)
        self._cut: dict[_Key, _Rows] = defaultdict(dict)
        self._at_home: dict[_Key, _Rows] = defaultdict(dict)
        for row, (path, home) in enumerate(listed):
            name, stem, folders = _parts(path)
            for key in ((False, name), (True, stem)):
                self._whole[*key, folders][row] = None
                self._at_home[*key, (*folders, normalize("NFC", home))][row] = None
                for depth in range(len(folders)):
                    self._cut[*key, folders[:depth]][row] = None

    def match(self, path: object, *, any_ending: bool, preferred: Iterable[int] = ()) -> Match | None:
        """The listed paths that agree furthest with `path`. If some `preferred` rows are among them, only those."""
        name, stem, folders = _parts(path)
        keys = [(False, name), (True, name), (False, stem)] + [(True, stem)] * any_ending
        for looseness, key in enumerate(keys):
            for depth in range(len(folders), -1, -1):
                place, is_all = (*key, folders[:depth]), depth == len(folders)
                at_home, whole = self._at_home.get(place, {}), self._whole.get(place, {})
                cut = self._cut.get(place, {}) if is_all else {}
                if rows := whole or at_home or cut:
                    settled = dict.fromkeys(row for row in preferred if row in whole or row in at_home or row in cut)
                    is_home = rows is at_home
                    return Match(settled or rows, (-looseness, depth), is_home, not (is_home or is_all))
        return None


def _parts(path: object) -> tuple[Id, Id, _Folders]:
    """The name, the stem and the folders. The stem 0012 is the number 12, as which results files give it."""
    *outer, name = normalize("NFC", str(path)).replace("\\", "/").split("/")
    folders = [folder for folder in reversed(outer) if folder not in ("", ".")]
    return as_id(name), as_id(splitext(name)[0]), tuple(folders[: folders.index("..")] if ".." in folders else folders)
