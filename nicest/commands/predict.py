import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

from nicest.display.canvas import rendered
from nicest.graph_picture import graph_picture
from nicest.predicting import label_studio_tasks as label_studio
from nicest.predicting.photo_files import PICTURE_ENDING, photo_files
from nicest.predicting.photo_graph import PhotoGraph
from nicest.predicting.predictor import Predictor
from nicest.predicting.proposed_dataset import ProposedDataset
from nicest.run.output_folder import OutputFolder
from sgg.data.photos import PhotoInput
from sgg.data.readers import coco
from sgg.data.readers.given_boxes import GivenBoxes
from sgg.errors import UserError, blame, some_of
from sgg.files import json_text
from sgg.process.progress import progress

logger = logging.getLogger(__name__)

_BOX_FORMAT = "DATASETS.BOX_FORMAT"  # of the --boxes file, and so never the checkpoint's
_DRAWN = 10  # relations in a picture, unless --draw says otherwise


def run(
    checkpoint: Path | None,
    boxes: Path | None,
    classes: str | None,
    predicates: str | None,
    converses: list[list[str]],
    detector: str | None,
    changes: list[list[str]],
    output: Path,
    output_format: str,
    draw: int | None,
    names: Path | None,
    device: str,
    images: list[Path],
) -> None:
    """A bad image costs only its own result: the error comes after the others are written."""
    if boxes and (classes is not None or detector):
        raise UserError("--boxes gives the objects, so there is nothing for --classes or --detector to find")
    files, settings = photo_files(images, boxes), {change[0]: change[1] for change in changes}
    box_format = settings.pop(_BOX_FORMAT, "")
    if box_format and not boxes:
        raise UserError(f"{_BOX_FORMAT} says how to read --boxes, which is not given")
    predictor = Predictor(
        checkpoint,
        classes=_listed(classes),
        predicates=_listed(predicates),
        converses=converses,
        detector=detector,
        settings=settings,
        names=names,
        device=device,
    )
    given = GivenBoxes(boxes, files, predictor.class_names, box_format) if boxes else None
    dataset = None
    if output_format != "graphs":
        # People may want any name. A data set lists only those that it uses, since mean recall counts every one.
        offers_all = output_format == "label-studio"
        dataset = ProposedDataset(
            given,
            predictor.classes if classes or (offers_all and not given) else (),
            predictor.vocabulary.predicates[1:] if predicates or offers_all else (),
        )
    draw = (0 if dataset else _DRAWN) if draw is None else draw
    with blame(f"{output} cannot be written"):
        output.mkdir(parents=True, exist_ok=True)
    failures: list[str] = []
    folder, readable, empty = OutputFolder(output), _read(progress(files, "predicting"), given, failures), 0
    while batch := dict(islice(readable, predictor.batch_size)):
        for file, graph in _graphs(predictor, batch, failures).items():
            empty += not graph.objects
            with _skipped_on_failure(file, failures), closing(batch[file].picture) as picture:  # to free its memory
                result, drawing = (output / f"{files[file]}{ending}" for ending in (".json", PICTURE_ENDING))
                if dataset:
                    dataset.add(file, batch[file].size, graph)
                else:
                    folder.write(result, _json_bytes(vars(graph)), [drawing])
                if draw:
                    folder.write(drawing, rendered(graph_picture(picture, graph, draw), "png"))
    if dataset and dataset.files:
        _write_dataset(dataset, folder, output_format)
    if failures:
        raise UserError(f"{failures[0]} ({len(failures)} of {len(files)} images failed)")
    if not dataset:
        without = f", of which {empty} have no box" if empty else ""
        print(f"{output} holds the results of {len(files)} images{without}")


def _listed(names: str | None) -> list[str] | None:
    return None if names is None else names.strip(", ").split(",")


def _json_bytes(value: object) -> bytes:
    return json_text(value, None).encode(errors="backslashreplace")


def _write_dataset(dataset: ProposedDataset, folder: OutputFolder, output_format: str) -> None:
    """Write it, and say how to go on."""
    document, output = dataset.document(folder.path), folder.path
    images, boxes, relations = (len(document[key]) for key in ("images", "annotations", "rel_annotations"))
    counts = f"{images} images with {boxes} boxes and {relations} relations"
    if output_format == "coco":
        folder.write(output / coco.FILE_NAME, _json_bytes(document))
        print(f'{output / coco.FILE_NAME} holds {counts}. What no person has checked is marked "origin": "mined".')
        print(f"{output} serves as DATASETS.DIR.")
        return
    config = label_studio.config_of(*(coco.category_names(document, names).values() for _, _, names in coco.LABELS))
    tasks, config_file = label_studio.tasks_of(document, dataset.files), output / label_studio.CONFIG_FILE
    folder.write(output / label_studio.TASKS_FILE, _json_bytes(tasks), [config_file])
    folder.write(config_file, config.encode())
    if unfit := [file.name for file in dataset.files if not label_studio.is_shown_as_read(file)]:
        logger.warning("browsers may not show %s, or not upright; convert to JPEG and predict again", some_of(unfit))
    print(f"{output / label_studio.TASKS_FILE} holds {counts}.")
    print(label_studio.next_steps(output, label_studio.photos_folder(dataset.files)))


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
