"""Making an out-of-distribution split, and its statistics."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nicest.build.data import pooled, read_source
from nicest.config import Config
from sgg import distributed
from sgg.data.dataset import Dataset, carve_validation
from sgg.data.ood import divergences, is_test_image
from sgg.data.readers import split_file
from sgg.errors import UserError
from sgg.files import wait_until_visible

STATISTICS = ["data", "split", "images", "triplets", "KL", "KL-mean"]


def make_ood_split(
    cfg: Config, source: Path, folder: Path, *, crossing: bool = True, seed: int = 0, into: Path | None = None
) -> dict[str, Dataset]:
    """Write the split into `folder`, and give the data set as it was and as it is there.

    With `into`, the file is written there, to be moved to `folder`.
    """
    if split_file.is_in(source) or source.resolve() == folder.resolve():
        raise UserError(f"{source} must hold the annotations, and the split needs a folder of its own")
    original = read_source(cfg, source)
    whole = pooled(original)
    in_test = is_test_image(whole, crossing=crossing)
    if not in_test.any() or not whole.relation_counts[~in_test].any():
        raise UserError(f"{in_test.sum()} of {len(whole)} images would be tested on, which leaves a split empty")
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(~in_test))
    train, val = carve_validation(whole.select(shuffled), cfg.DATASETS.NUM_VAL_IMAGES, from_start=True)
    made = Dataset(train, val, whole.select(np.flatnonzero(in_test)), original.class_ids)
    if distributed.is_main():
        split_file.write_split(folder, source, {name: made[name] for name in split_file.SPLITS}, into=into)
    wait_until_visible((into or folder) / split_file.FILE_NAME)
    return {"original": original, "OOD (generated)": made}


def split_statistics(datasets: Mapping[str, Dataset]) -> list[list[str | int]]:
    """The rows of the paper's Table I, in which train includes validation."""
    rows: list[list[str | int]] = []
    for name, data in datasets.items():
        train = split_file.pool({"train": data.train, "val": data.val})
        rows.append(
            [name, "train", len(train), len(train.relations), *(f"{kl:.2f}" for kl in divergences(train, data.test))]
        )
        rows.append([name, "test", len(data.test), len(data.test.relations), "", ""])
    return rows
