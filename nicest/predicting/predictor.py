"""Scene graphs for one's own images."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from io import IOBase
from itertools import islice, zip_longest
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from numpy.typing import ArrayLike

from nicest.model.detector_half import DetectorHalf
from nicest.predicting import starter
from nicest.predicting.graph_maker import GraphMaker
from nicest.predicting.photo_graph import PhotoGraph
from nicest.predicting.restatements import Restatements
from sgg.data.photos import Photo, PhotoInput
from sgg.errors import UserError
from sgg.pretrained.detector import PretrainedDetector

if TYPE_CHECKING:
    from sgg.pretrained.object_finder import ObjectFinder

_MOST_PHOTOS_ON_A_CPU = 4  # in a batch; more would only hold more memory and delay the first result
_ONE_THING = str | bytes | IOBase | Mapping  # these can be iterated, but give no images


class Predictor:
    """Give the scene graph of any photo.

    >>> predictor = Predictor()
    >>> predictor("street.jpg").triplets(2)  # doctest: +SKIP
    [('person', 'riding', 'bicycle'), ('person', 'wearing', 'helmet')]

    A model that finds no boxes itself, such as the starter, takes them from the caller or else from a pretrained
    detector. That is downloaded once, when it is first needed. Nothing else needs a network, except that the starter
    downloads its text encoder when it first meets a class name that it has no vector of.

    Args:
        checkpoint: A stage's `model.safetensors`, or a `.pth` file of Scene-Graph-Benchmark with its `config.yml`
            beside it. By default, the starter model that comes with the package.
        classes: The names of what the detector is to find. By default, the checkpoint's classes, or everyday things
            for the starter.
        predicates: The only predicates that graphs are to have. The starter, and a model fine-tuned from it, take any
            names; another checkpoint takes some of its own.
        converses: Pairs of predicates that say one thing from its two ends, such as `("feeding", "fed by")`, beside
            the English ones that are known. A symmetric predicate is paired with itself. A graph has the likelier end.
        detector: A Hugging Face object detector, by its name on the hub or its folder. By default OWL-ViT B/32.
        settings: Config values by dotted key, to take the place of the checkpoint's, such as `{"TEST.TRADE_OFF": 0}`.
        names: VG150's dictionary file, for a `.pth` checkpoint, which holds no names.
        device: Such as `cpu` or `cuda:1`. By default, the best that there is.

    Attributes:
        vocabulary: The names of the checkpoint's classes and predicates, each with the background first.
        classes: The names that it gives to the objects that it finds.
        class_names: The name of each category id of its training files.
        needs_boxes: Whether the model takes its boxes from the caller or the detector.
        needs_labels: Whether it takes their classes too. Otherwise it names the boxes itself.
        batch_size: How many photos it takes through the models at once.

    Raises:
        UserError: With one line that names the cause, for any input that cannot be used. It is a ValueError.
    """

    def __init__(
        self,
        checkpoint: str | PathLike | None = None,
        *,
        classes: Iterable[str] | None = None,
        predicates: Iterable[str] | None = None,
        converses: Iterable[Sequence[str]] = (),
        detector: str | PathLike | None = None,
        settings: Mapping[str, Any] | None = None,
        names: str | PathLike | None = None,
        device: str = "",
    ) -> None:
        path = starter.CHECKPOINT if checkpoint is None else Path(checkpoint)
        self._maker = maker = GraphMaker(path, settings or {}, names, device)
        if predicates is not None:
            maker.choose_predicates(_distinct_names(predicates, "predicates"))
        self._restatements = Restatements(converses, maker.vocabulary.predicates[1:])
        self.vocabulary, self.needs_boxes, self.needs_labels = maker.vocabulary, maker.needs_boxes, maker.needs_labels
        # No user's file has the category ids that the starter was trained with.
        self.class_names = {} if checkpoint is None else maker.class_names
        self.batch_size = maker.runtime.test_batch_size
        if maker.runtime.device.type == "cpu":
            self.batch_size = min(self.batch_size, _MOST_PHOTOS_ON_A_CPU)

        if not self.needs_boxes and (classes is not None or detector):
            raise UserError(f"{path} finds boxes of its own classes, so it takes no other classes or detector")
        self._detector = detector
        self._counts: list[int] = []
        if classes is not None:
            self._wanted = [[name] for name in _distinct_names(classes, "classes")]
            maker.learn(name for (name,) in self._wanted)
        elif checkpoint is None:
            self._wanted, self._counts = starter.everyday_classes(), starter.everyday_counts()
        else:
            self._wanted = [[name] for name in self.vocabulary.classes[1:]]
            if isinstance(maker.frozen, DetectorHalf):
                self._counts = maker.frozen.class_counts.long().tolist()
        self.classes = [names[0] for names in self._wanted] if self.needs_labels else list(self.vocabulary.classes[1:])

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        image: Photo,
        boxes: ArrayLike | None = None,
        labels: Sequence[str] | None = None,
        scores: ArrayLike | None = None,
    ) -> PhotoGraph: ...

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        image: list[Any] | tuple[Photo, ...],
        boxes: Sequence[ArrayLike | None] | None = None,
        labels: Sequence[Sequence[str] | None] | None = None,
        scores: Sequence[ArrayLike | None] | None = None,
    ) -> list[PhotoGraph]: ...

    @overload
    def __call__(
        self,
        image: Iterable[Photo],
        boxes: Iterable[ArrayLike | None] | None = None,
        labels: Iterable[Sequence[str] | None] | None = None,
        scores: Iterable[ArrayLike | None] | None = None,
    ) -> Iterator[PhotoGraph]: ...

    def __call__(self, image: Any, boxes: Any = None, labels: Any = None, scores: Any = None) -> Any:
        """Give the graph of one image, a list of graphs for a list of images, or an iterator for any other iterable.

        Several images are taken in batches. An iterable, such as a video's frames, is read one batch ahead at most,
        and its graphs do not keep their frames.

        Args:
            image: A path, a PIL image, or an RGB array [height, width, 3] of bytes or of floats from 0 to 1. It is
                turned upright by its EXIF orientation, and white lies behind what is transparent. With several of
                them, each other argument has an entry for each.
            boxes: [N, 4] corners in the upright image's pixels, which come back unchanged. By default they are found.
            labels: The class name of each given box, for a model that `needs_labels`. An object of a class that the
                model does not know stays in the graph, in no relation.
            scores: [N] how sure each of those classes is, from 0 to 1. By default 1.

        Returns:
            A graph with `objects` (box, label, score) and `relations` (subject, object, predicate, score), best first.
            Its `triplets(n)` names the best n, and a notebook shows it as a picture.
        """
        is_one = not isinstance(image, Iterable) or isinstance(image, _ONE_THING) or hasattr(image, "__array__")
        if is_one and getattr(image, "ndim", 0) not in (1, 4):  # a column of paths has one axis, and a video four
            return self.graphs([self._read(image, boxes, labels, scores)])[0]
        rows = _rows(image, boxes, labels, scores)
        if isinstance(image, list | tuple):
            return [graph.showing(photo) for photo, graph in zip(image, self._streamed(list(rows)), strict=True)]
        return self._streamed(rows)

    def graphs(self, photos: Sequence[PhotoInput]) -> list[PhotoGraph]:
        """Give the graphs of one batch of photos that are read already."""
        graphs = self._whole_graphs(photos)
        for graph in graphs:
            graph.relations[:] = self._restatements.left_out_of(graph)
        return graphs

    def _streamed(self, rows: Iterable[Sequence[Any]]) -> Iterator[PhotoGraph]:
        # Each is copied as it comes, since a camera may fill one buffer again and again.
        photos = (self._read(*row) for row in rows)
        while batch := list(islice(photos, self.batch_size)):
            for photo, graph in zip(batch, self.graphs(batch), strict=True):
                yield graph if isinstance(photo.source, str | PathLike) else graph.showing(None)

    def _whole_graphs(self, photos: Sequence[PhotoInput]) -> list[PhotoGraph]:
        bare = [photo.picture for photo in photos if photo.objects is None]
        if bare and self.needs_boxes:
            found = iter(self._finder(bare))
            photos = [replace(photo, objects=next(found)) if photo.objects is None else photo for photo in photos]
        elif 0 < len(bare) < len(photos):  # one pass of the model either finds boxes or takes them
            return [self._maker([photo])[0] for photo in photos]
        return self._maker(photos) if photos else []

    def _read(self, image: Photo, boxes: Any, labels: Any, scores: Any) -> PhotoInput:
        if boxes is None and (labels is not None or scores is not None):
            raise UserError("labels and scores belong to given boxes; Predictor(classes=...) names what is to be found")
        photo = PhotoInput.read(image)
        if boxes is None:
            return photo
        if not self.needs_labels:
            return photo.with_objects(boxes, None, scores)
        return photo.with_objects(boxes, [] if labels is None else labels, scores)

    @cached_property
    def _finder(self) -> "ObjectFinder":
        from sgg.pretrained.object_finder import ObjectFinder  # transformers takes seconds to import

        try:
            detector = self._chosen_detector()
            is_starters = detector in (starter.DETECTOR, starter.DETECTOR.partition("@")[0])
            everyday = [names[0] for names in starter.everyday_classes()] if is_starters else []
            return ObjectFinder(detector, self._wanted, self._maker.runtime, self._counts, everyday)
        except UserError as error:
            raise UserError(f"{error}; boxes given with --boxes need no detector") from error

    def _chosen_detector(self) -> str | PretrainedDetector:
        """The one that the caller named, or else the checkpoint's own, or else the starter's."""
        frozen, names = self._maker.frozen, tuple(names[0] for names in self._wanted)
        if self._detector or not isinstance(frozen, DetectorHalf):
            return str(self._detector or starter.DETECTOR)
        return frozen.detector if names == self.vocabulary.classes[1:] else frozen.load_detector(names)


def _rows(images: Iterable[Photo], *columns: Iterable[Any] | None) -> Iterator[list[Any]]:
    """Each image, with its entry of each column."""
    given, lacking = [column for column in columns if column is not None], object()
    for image, *entries in zip_longest(images, *given, fillvalue=lacking):
        if any(entry is lacking for entry in (image, *entries)):
            raise UserError("with several images, boxes, labels and scores need an entry for each")
        yield [image, *(None if column is None else entries.pop(0) for column in columns)]


def _distinct_names(given: Iterable[str], what: str) -> list[str]:
    names = [] if isinstance(given, str) else list(given)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise UserError(f"{what} must be a list of names, not {given!r}")
    return list(dict.fromkeys(name.strip() for name in names))
