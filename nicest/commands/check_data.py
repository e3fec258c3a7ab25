import os
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import fill

import numpy as np

from nicest.build.data import detections_of, layout_of, predicate_groups, read_data, reader_of
from nicest.build.unused import all_of_them_read
from nicest.config import Config, load_config
from nicest.config.loader import WITHOUT_TORCH
from nicest.display.data_summary import (
    cut_relations,
    flips,
    group_table,
    irregularity_table,
    predicate_table,
    size_table,
)
from nicest.run.output_folder import require_replaceable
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
    require_replaceable(details, rb"\A[^{\n]* holds .*, with \d+ classes and \d+ predicates", "--details")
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
        for_relations = cfg.MODEL.RELATION_ON and len(names.predicates) > 1
        needed = next((name for name in ("train", "test", "val") if name in splits), None)  # by any run
        if needed and not _labelled(splits[needed], for_relations):
            found.faults.insert(0, f"the {needed} split has no {'relation' if for_relations else 'box'}")
        if cfg.DATASETS.DETECTIONS:
            _inspect_detections(cfg, data, splits, found)

    sections = [
        f"{dataset} holds {form}, with {len(names.classes) - 1} classes and {len(names.predicates) - 1} predicates.",
        size_table(data),
        group_table(data, groups) if len(names.predicates) > 1 else "",
        cut_relations(data),
        irregularity_table(found.irregular),
        "\n".join(found.detections),
        "\n".join([*(flips(data.train) if flips_on else []), *_verdict(data, found, for_relations)]),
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


def _labelled(split: Annotations, for_relations: bool) -> bool:
    return bool(len(split.relations if for_relations else split.labels))


def _inspect_detections(cfg: Config, data: Dataset, splits: dict[str, Annotations], found: _Findings) -> None:
    """A file need serve only the last split, which is the one that is scored."""
    for name, split in splits.items():
        try:
            found.detections.append(f"{name}: {detections_of(cfg, data, name).agreement_with(split)}")
        except UserError as error:
            found.lacks_detections = True
            if name == list(splits)[-1]:
                found.faults.append(str(error))
            else:
                found.detections.append(f"{name}: SGDet cannot use this split, because of {error}")


def _verdict(data: Dataset, found: _Findings, for_relations: bool) -> list[str]:
    if found.faults:
        return [f"{len(found.faults)} would stop a run, such as:", *found.faults[:_FAULTS_SHOWN]]
    lines = []
    if len(data.vocabulary.predicates) == 1:
        lines.append("Without relations it serves only a detector, with MODEL.RELATION_ON False.")
    if not len(data.train):
        lines.append("Without a training split it can only be scored.")
    if not _labelled(data.test, for_relations):
        ways = {"--skip-test": data.train, "DATASETS.TO_TEST val": data.val}
        open_ways = [way for way, split in ways.items() if _labelled(split, for_relations)]
        lines.append(f"Without a labelled test split, a run needs {' or '.join(open_ways)}.")
    nothing = "Nothing else here" if lines or found.lacks_detections else "Nothing here"
    if not found.without_pixels:
        return [*lines, f"{nothing} would stop a run."]
    example = data[found.without_pixels[0]].files[0]
    if not for_relations:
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
