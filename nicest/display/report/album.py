"""The pieces of test photos that the report embeds, within a budget of bytes whatever the data set's size."""

from pathlib import Path
from typing import Any

from nicest.display.report import crops
from sgg.data.annotations import Annotations
from sgg.data.images import read_image
from sgg.errors import UserError

MOST_BYTES = 5_000_000


class Album:
    """Those that ask first get the room. A picture is an image's id, file name, size and patches, for pictures.js."""

    def __init__(self, split: Annotations) -> None:
        self._split, self._bytes = split, 0

    def picture(self, image: int, views: list[tuple[list[int], int]], *, whole: bool = False) -> dict[str, Any]:
        """A picture of the `views`, each a window and a width in pixels, alone or within the `whole` photo."""
        picture = self.blank(image)
        if self._bytes >= MOST_BYTES:
            return picture
        try:
            photo, size = read_image(self._split, image), self._split.sizes[image]
        except UserError:  # a run on boxes alone needs no images
            return picture
        patches = crops.patches(photo, size, views) if whole else [crops.patch(photo, size, *view) for view in views]
        self._bytes += sum(len(patch[-1]) for patch in patches)
        return picture | {"patches": patches} if self._bytes <= MOST_BYTES else picture

    def blank(self, image: int) -> dict[str, Any]:
        """A picture without pixels, on which boxes are drawn alone."""
        split = self._split
        name, size = Path(split.files[image]).name, split.sizes[image].tolist()
        return {"id": str(split.image_ids[image]), "name": name, "size": size, "patches": []}
