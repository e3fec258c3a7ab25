"""Finding the file that a photo's address in Label Studio stands for."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize
from urllib.parse import parse_qs, unquote, urlsplit

from sgg.data.readers.file_names import FileNames
from sgg.errors import UserError

IMAGE_KEY, PATH_KEY = "image", "nicest_path"  # in a task's data: the photo's address, and where `predict` found it
_UPLOAD = re.compile(r"(?:^|/)upload/\d+/(?:[0-9a-f]{8}-)?([^/]+)$")
_PHOTO_ENDING = re.compile(r"\.(jpe?g|png|webp|bmp|gif|avif)\b", re.IGNORECASE)


def address_of(data: Mapping[str, Any]) -> str:
    """A project's own config may give the photo any key of a task's `data`."""
    if isinstance(data.get(IMAGE_KEY), str):
        return str(data[IMAGE_KEY])
    addresses = [value for value in data.values() if isinstance(value, str) and _PHOTO_ENDING.search(value)]
    if len(set(addresses)) != 1:
        raise UserError(f"a task's data names {len(addresses)} photos; give each task one, under the key {IMAGE_KEY}")
    return addresses[0]


class Photos:
    """Those in a data folder, at any depth. Nothing is downloaded."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._addresses: dict[str, str] = {}  # of the files that were given out

    def file_of(self, data: Mapping[str, Any], export: Path) -> str:
        """From the folder. A photo that is not found gets the place where it is expected, as boxes alone can train."""
        if os.path.isfile(known := str(data.get(PATH_KEY) or "")):
            return os.path.abspath(known)
        address = urlsplit(address_of(data))
        path = parse_qs(address.query).get("d", [unquote(address.path)])[0]  # d is that of a local file
        name, upload = re.split(r"[/\\]", path)[-1], _UPLOAD.search(path)
        match = self._paths.match(path, any_ending=False)
        found = [self._files[row] for row in match.rows] if match else self._by_name.get(_as_uploaded(name), [])
        found = found or self._by_name.get(_as_uploaded(upload[1] if upload else name), [])
        found = [file for file in found if (self.folder / file).is_relative_to(export.parent)] or found
        if not found:
            is_first_of_its_name = upload and self._addresses.setdefault(upload[1], path) == path
            return upload[1] if upload and is_first_of_its_name else path.lstrip("/")
        advice = (
            f"copy the {'upload folder of Label Studio' if upload else 'photos with their folders'} to {self.folder}"
        )
        if len(found) > 1:
            raise UserError(f"its photo {path} could be {found[0]} or {found[1]}; {advice}")
        if (other := self._addresses.setdefault(found[0], path)) != path:
            raise UserError(f"{found[0]} could be its photo {path} or another task's {other}; {advice}")
        return found[0]

    @cached_property
    def _files(self) -> list[str]:
        files, visited = [], set()
        for parent, folders, names in os.walk(self.folder, followlinks=True):
            visited.add(os.path.realpath(parent))
            folders[:] = sorted(one for one in folders if os.path.realpath(Path(parent, one)) not in visited)
            files += [Path(parent, name).relative_to(self.folder).as_posix() for name in sorted(names)]
        return files

    @cached_property
    def _paths(self) -> FileNames:
        return FileNames((file, self.folder.name) for file in self._files)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for file in self._files:
            files[_as_uploaded(os.path.basename(file))].append(file)
        return files


def _as_uploaded(name: str) -> str:
    """Label Studio stores an upload with _ for each space, and without other punctuation."""
    return re.sub(r"[^-\w.]", "", normalize("NFC", name).replace(" ", "_"))
