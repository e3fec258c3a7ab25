"""The reference's data set names, such as VG_stanford_filtered_train, and the validation split of 0.1.0."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from sgg.data.dataset import Dataset
from sgg.data.statistics import predicate_counts
from sgg.errors import UserError

_FOLDERS = {"VG_stanford_filtered": "vg", "VG_stanford_filtered_with_attribute": "vg", "GQA_200": "gqa"}


def named_folder(train: Sequence[str], val: Sequence[str], test: Sequence[str]) -> Path | None:
    """The folder that the names stand for, if there are any."""
    folders = set()
    for key, names, splits in (
        ("TRAIN", train, ["train"]),
        ("VAL", val, ["val"]),
        ("TEST", test, ["test", "val", "train"]),
    ):
        for name in names:
            family, _, split = name.rpartition("_")
            if len(names) > 1 or family not in _FOLDERS or split not in splits:
                known = ", ".join(f"{known}_{splits[0]}" for known in _FOLDERS)
                raise UserError(
                    f"DATASETS.{key} must be one of {known}, not {list(names)}; other data goes in DATASETS.DIR"
                )
            folders.add(Path("datasets", _FOLDERS[family]))
    if len(folders) > 1:
        raise UserError("DATASETS.TRAIN, VAL and TEST name different data sets")
    return next(iter(folders), None)


def named_split(test: Sequence[str]) -> str:
    """The split that DATASETS.TEST asks for. A name of any data set says so by its ending."""
    splits = {name.rpartition("_")[2] for name in test}
    return splits.pop() if splits in ({"train"}, {"val"}) else "test"


def with_their_validation(data: Dataset, headers: Collection[dict[str, Any]]) -> Dataset:
    """The data with its first images for validation, if the files were made that way, as release 0.1.0's were."""
    if data.spread_over is None or not headers:
        return data
    from_start = data.with_validation(len(data.val), from_start=True)
    for header in headers:
        if _was_made_from(header, from_start) and not ("trained_on" in header and _was_made_from(header, data)):
            return from_start
    return data


def _was_made_from(header: dict[str, Any], data: Dataset) -> bool:
    """Cleaned labels carry a hash of their training split, and a checkpoint its predicate counts."""
    counts = predicate_counts(data.train).tolist()
    return header.get("data") == data.train.fingerprint or header.get("predicate_counts") == counts
