"""A scene graph that remembers its photo, so that it can show itself."""

from os import PathLike
from pathlib import Path
from typing import Any, Self

from sgg.data.photos import Photo
from sgg.evaluation.graphs import SceneGraph


class PhotoGraph(SceneGraph):
    """A notebook shows it as its picture. It holds the caller's own path or image, and no copy of the pixels."""

    __slots__ = ("_photo",)  # so that vars(graph) is just what its JSON file holds

    def showing(self, photo: Photo | None) -> Self:
        object.__setattr__(self, "_photo", Path(photo).absolute() if isinstance(photo, str | PathLike) else photo)
        return self

    def to_records(self, limit: int | None = None) -> list[dict[str, Any]]:
        """Give the rows of `SceneGraph.to_records`, each with its `image`: the photo's path, or None if it has none."""
        photo = getattr(self, "_photo", None)
        return [{"image": str(photo) if isinstance(photo, Path) else None} | row for row in super().to_records(limit)]

    def __repr__(self) -> str:
        return f"<graph of {len(self.objects)} objects and {len(self.relations)} relations, first {self.triplets(3)}>"

    def _repr_png_(self) -> bytes | None:
        from nicest.display.canvas import rendered  # matplotlib, which predicting alone does not need
        from nicest.graph_picture import graph_picture

        photo = getattr(self, "_photo", None)
        return None if photo is None else rendered(graph_picture(photo, self), "png")
