"""GQA200 as it is downloaded (Dong et al., 2022): three JSON files, and the photos in `images`."""

from itertools import chain
from pathlib import Path

import numpy as np

from sgg.config import Config
from sgg.data.annotations import Annotations, Relations, Vocabulary
from sgg.data.dataset import Dataset
from sgg.data.readers.splits import dataset_of, labelled_images
from sgg.data.readers.validation import MALFORMED, as_object_rows, validated, whole_numbers
from sgg.errors import UserError, blame
from sgg.files import read_json
from sgg.registry import register_dataset

_VOCABULARY, _FILES = "GQA_200_ID_Info.json", {"train": "GQA_200_Train.json", "test": "GQA_200_Test.json"}
_WITHOUT_BOXES = "2315749"  # the test file's 5,580th image, whose boxes are all zero; the benchmark skips it


def is_in(folder: Path) -> bool:
    return any((folder / name).exists() for name in (_VOCABULARY, *_FILES.values()))


def read_splits(folder: Path) -> dict[str, Annotations]:
    """Train, which validation has not been carved from yet, and test. One of them may be absent."""
    names = read_json(folder / _VOCABULARY)
    with blame(folder / _VOCABULARY, *MALFORMED):
        vocabulary = Vocabulary.of(names["ind_to_classes"], names["ind_to_predicates"])
    files = {split: folder / name for split, name in _FILES.items() if (folder / name).exists()}
    if not files:
        raise UserError(f"{folder} has neither {' nor '.join(_FILES.values())}")
    return {split: _without_broken(_read_split(path, vocabulary)) for split, path in files.items()}


def _without_broken(split: Annotations) -> Annotations:
    has_boxes = np.bincount(split.object_images, split.boxes.any(axis=1), len(split)) > 0
    return split.only(has_boxes | (split.image_ids != _WITHOUT_BOXES))


def _read_split(path: Path, vocabulary: Vocabulary) -> Annotations:
    document = read_json(path)
    with blame(path, *MALFORMED):
        keys = ("filenames_all", "img_info_all", "gt_boxes_all", "gt_classes_all", "relationships_all")
        names, infos, boxes, labels, relations = columns = [document[key] for key in keys]
        if len(set(map(len, columns))) > 1 or list(map(len, boxes)) != list(map(len, labels)):
            raise UserError("its lists differ in length")
        image_ids = np.array([Path(name).stem for name in names], dtype=str)
        object_counts = np.array(list(map(len, labels)), np.int64)
        relation_counts = np.array(list(map(len, relations)), np.int64)
        triplets = whole_numbers(list(chain(*relations)), "relationships").reshape(relation_counts.sum(), 3)
        pairs = as_object_rows(triplets[:, :2], relation_counts, object_counts, image_ids)
        split = Annotations(
            vocabulary=vocabulary,
            image_ids=image_ids,
            files=np.array([str(path.parent / "images" / name) for name in names], dtype=object),
            sizes=np.array([(info["width"], info["height"]) for info in infos], np.float32).reshape(-1, 2),
            object_counts=object_counts,
            boxes=np.array(list(chain(*boxes)), np.float32).reshape(object_counts.sum(), 4),
            labels=whole_numbers(list(chain(*labels)), "classes"),
            relations=Relations.hard(pairs, triplets[:, 2]),
            ignores_exif=True,
        )
        return validated(split)


@register_dataset("gqa200", layout="GQA200's files", recognises=is_in)
def read(cfg: Config, folder: Path) -> Dataset:
    return dataset_of(cfg, labelled_images(cfg, read_splits(folder)))
