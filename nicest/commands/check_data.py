import os
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import fill

import numpy as np

from nicest.build.data import detections_of, layout_of, predicate_groups, read_data, reader_of
from nicest.build.unused import all_of_them_read
from nicest.config import Config, load_config
from nicest.config.discovery import WITHOUT_TORCH
from nicest.display.data_summary import (
    cut_relations,
    flips,
    group_table,
    irregularity_table,
    predicate_table,
    size_table,
)
from sgg.data.annotations import Annotations
from sgg.data.dataset import Dataset
from sgg.data.irregularities import inspect_images, irregular_annotations
from sgg.data.leaks import TRAINING, ImageMarks, count_leaked
from sgg.data.readers.split_file import SPLITS, is_in, source_of
from sgg.data.statistics import predicate_counts
from sgg.errors import UserError
from sgg.files import write_text

_FAULTS_SHOWN = 3
_NO_PIXELS = ["FEATURES.MODE", "none"]


@dataclass
class _Findings:
    irregular: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)  # by split and kind, each case's image
    faults: list[str] = field(default_factory=list)  # that would stop a run
    without_pixels: list[str] = field(default_factory=list)  # splits
    detections: list[str] = field(default_factory=list)  # a line for each split
    lacks_detections: bool = False  # for some split


def run(dataset: Path, details: Path | None, settings: list[str]) -> None:
    # FEATURES.MODE none is taken out by hand, since checking a mode against the frozen halves would import torch.
    pairs = [settings[start : start + 2] for start in range(0, len(settings), 2)]
    settings = [word for pair in pairs if pair != _NO_PIXELS for word in pair]
    cfg = load_config(None, settings, parts=WITHOUT_TORCH)
    with all_of_them_read(settings, "check_data"):
        data, reads_pixels = read_data(cfg, dataset), cfg.FEATURES.MODE != "none" and _NO_PIXELS not in pairs
        groups, flips_on = predicate_groups(cfg, data, predicate_counts(data.train)), cfg.INPUT.FLIP
        form = f"a split of {source_of(dataset)}" if is_in(dataset) else layout_of(reader_of(cfg, dataset))
        splits = {name: data[name] for name in SPLITS if len(data[name])}
        found, names = _inspect(data, splits, reads_pixels, cfg.DATASETS.MAX_LEAKED_SHARE), data.vocabulary
        if cfg.DATASETS.DETECTIONS:
            _inspect_detections(cfg, data, splits, found)

    sections = [
        f"{dataset} holds {form}, with {len(names.classes) - 1} classes and {len(names.predicates) - 1} predicates.",
        size_table(data),
        group_table(data, groups) if len(names.predicates) > 1 else "",
        cut_relations(data),
        irregularity_table(found.irregular),
        "\n".join(found.detections),
        "\n".join([*(flips(data.train) if flips_on else []), *_verdict(data, found)]),
    ]
    if details:
        flipping = "\n".join(flips(data.train, shown=len(names.predicates)))
        lists = [predicate_table(data, groups), flipping, *_image_lists(splits, found), "\n".join(found.faults)]
        write_text(details, "\n\n".join(filter(None, sections[:-1] + lists)) + "\n")
    hint = f"{details} lists" if details else "--details FILE would list"
    print("\n\n".join(filter(None, sections)), f"{hint} every predicate, and the images of each case.", sep="\n")
    if found.faults:
        more = f", and {len(found.faults) - 1} more" if len(found.faults) > 1 else ""
        raise UserError(found.faults[0] + more)


def _inspect(data: Dataset, splits: dict[str, Annotations], reads_pixels: bool, most_leaked: float) -> _Findings:
    found, trained_on = _Findings(), ImageMarks.of(data.train)
    if not splits:
        found.faults.append("it has no image")
    for name, split in splits.items():
        found.irregular[name] = kinds = dict(irregular_annotations(split))
        if name == _first_split(data) and len(split.vocabulary.predicates) > 1 and not len(split.relations):
            found.faults.append(f"the {name} split has no relation")
        if name != "train":
            leaked = ImageMarks.of(split).among(trained_on)
            kinds["images that train has too (a leak; counted beside the metrics)"] = np.flatnonzero(leaked)
            try:
                count_leaked(split, leaked & (name == "test"), name, TRAINING, most_leaked)
            except UserError as error:
                found.faults.append(str(error))
        if reads_pixels and any(map(os.path.exists, split.files)):
            unreadable, kinds["images of another size than is listed (boxes are scaled)"] = inspect_images(split)
            found.faults += [f"{name} {fault}" for fault in unreadable]
        else:
            found.without_pixels.append(name)
    return found


def _first_split(data: Dataset) -> str:
    """The one that no run can do without."""
    return "train" if len(data.train) else "test" if len(data.test) else "val"


def _inspect_detections(cfg: Config, data: Dataset, splits: dict[str, Annotations], found: _Findings) -> None:
    """A file may be for one split alone, to be scored there."""
    errors = []
    for name, split in splits.items():
        try:
            found.detections.append(f"{name}: {detections_of(cfg, data, name).agreement_with(split)}")
        except UserError as error:
            found.detections.append(f"{name}: SGDet cannot use this split, because of {error}")
            errors.append(error)
    found.faults += [str(error) for error in errors if len(errors) == len(splits)][-1:]
    found.lacks_detections = bool(errors)


def _verdict(data: Dataset, found: _Findings) -> list[str]:
    if found.faults:
        return [f"{len(found.faults)} would stop a run, such as:", *found.faults[:_FAULTS_SHOWN]]
    lines, has_relations = [], len(data.vocabulary.predicates) > 1
    if not has_relations:
        lines.append("Without relations it serves only a detector, with MODEL.RELATION_ON False.")
    if not len(data.train):
        lines.append("Without a training split it can only be scored.")
    if not len(data.test.relations if has_relations else data.test.labels):
        ways = ["--skip-test"] * bool(len(data.train)) + ["DATASETS.TO_TEST val"] * bool(len(data.val.labels))
        lines.append(f"Without a labelled test split, a run needs {' or '.join(ways)}.")
    nothing = "Nothing else here" if lines or found.lacks_detections else "Nothing here"
    if not found.without_pixels:
        return [*lines, f"{nothing} would stop a run."]
    example = data[found.without_pixels[0]].files[0]
    if not has_relations:
        return [*lines, f"A detector needs the images, which were not read, such as {example}"]
    return [*lines, f"{nothing} would stop a run with configs/boxes.", f"Other recipes read images, such as {example}"]


def _image_lists(splits: dict[str, Annotations], found: _Findings) -> list[str]:
    lists = []
    for name, kinds in found.irregular.items():
        for kind, images in kinds.items():
            if len(images):
                ids = " ".join(splits[name].image_ids[np.unique(images)])
                listed = fill(ids, 120, initial_indent="    in ", subsequent_indent=" " * 7, break_on_hyphens=False)
                lists.append(f"{name}: {len(images)} {kind}\n{listed}")
    return lists
