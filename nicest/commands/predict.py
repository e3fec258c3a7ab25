import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

from nicest.display.canvas import rendered
from nicest.graph_picture import graph_picture
from nicest.predicting.photo_files import PICTURE_ENDING, photo_files
from nicest.predicting.photo_graph import PhotoGraph
from nicest.predicting.predictor import Predictor
from nicest.run.output_folder import OutputFolder
from sgg.data.photos import PhotoInput
from sgg.data.readers.given_boxes import GivenBoxes
from sgg.errors import UserError, blame
from sgg.files import json_text
from sgg.process.progress import progress

logger = logging.getLogger(__name__)

_BOX_FORMAT = "DATASETS.BOX_FORMAT"  # of the --boxes file, and so never the checkpoint's


def run(
    checkpoint: Path | None,
    boxes: Path | None,
    classes: str | None,
    detector: str | None,
    changes: list[list[str]],
    output: Path,
    draw: int,
    names: Path | None,
    device: str,
    images: list[Path],
) -> None:
    """A bad image costs only its own result: the error comes after the others are written."""
    if boxes and (classes is not None or detector):
        raise UserError("--boxes gives the objects, so there is nothing for --classes or --detector to find")
    files, wanted = photo_files(images, boxes), None if classes is None else classes.strip(", ").split(",")
    settings = {change[0]: change[1] for change in changes}
    box_format = settings.pop(_BOX_FORMAT, "")
    if box_format and not boxes:
        raise UserError(f"{_BOX_FORMAT} says how to read --boxes, which is not given")
    predictor = Predictor(checkpoint, classes=wanted, detector=detector, settings=settings, names=names, device=device)
    given = GivenBoxes(boxes, files, predictor.class_names, box_format) if boxes else None
    with blame(f"{output} cannot be written"):
        output.mkdir(parents=True, exist_ok=True)
    failures: list[str] = []
    folder, readable, empty = OutputFolder(output), _read(progress(files, "predicting"), given, failures), 0
    while batch := dict(islice(readable, predictor.batch_size)):
        for file, graph in _graphs(predictor, batch, failures).items():
            empty += not graph.objects
            with _skipped_on_failure(file, failures), closing(batch[file].picture) as picture:  # to free its memory
                result, drawing = (output / f"{files[file]}{ending}" for ending in (".json", PICTURE_ENDING))
                folder.write(result, json_text(vars(graph), None).encode(errors="backslashreplace"), [drawing])
                if draw:
                    folder.write(drawing, rendered(graph_picture(picture, graph, draw), "png"))
    if failures:
        raise UserError(f"{failures[0]} ({len(failures)} of {len(files)} images failed)")
    print(f"{output} holds the results of {len(files)} images" + (f", of which {empty} have no box" if empty else ""))


def _read(files: Iterable[Path], given: GivenBoxes | None, failures: list[str]) -> Iterator[tuple[Path, PhotoInput]]:
    """Each image that can be used, with its given boxes."""
    for file in files:
        with _skipped_on_failure(file, failures):
            if given:
                corners, names, scores, size = given.of(file)
                yield file, PhotoInput.read(file, size, given.ignores_exif).with_objects(corners, names, scores)
            else:
                yield file, PhotoInput.read(file)


def _graphs(predictor: Predictor, batch: dict[Path, PhotoInput], failures: list[str]) -> dict[Path, PhotoGraph]:
    """If torch fails on the batch, as for lack of memory, each of its photos is tried alone."""
    try:
        return dict(zip(batch, predictor.graphs(list(batch.values())), strict=True))
    except (RuntimeError, MemoryError):
        logger.debug("a batch failed", exc_info=True)
    graphs = {}
    for file, photo in batch.items():
        with _skipped_on_failure(file, failures):
            (graphs[file],) = predictor.graphs([photo])
    return graphs


@contextmanager
def _skipped_on_failure(file: Path, failures: list[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the decoders of damaged images raise all kinds
        cause = str(error) or type(error).__name__
        failures.append(cause if file.name in cause else f"{file}: {cause}")
        logger.warning("skipped: %s", failures[-1])
