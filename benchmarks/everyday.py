"""Everyday runs in this checkout and in another one, back to back on the same data, with the quality of each."""

import argparse
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import cost_of_command
from nicest.display.terminal import Cell, format_table
from sgg.features.store import MANIFEST, Store
from sgg.files import read_json

HERE = Path(__file__).parents[1]
RECIPES = ("boxes/baseline.yaml", "boxes/nicest.yaml")
_EXTRACTION_ALONE = ["--skip-test", "SOLVER.MAX_ITER", 1, "SOLVER.TO_VAL", False, "INPUT.FLIP", False, "REPORT", False]


def train(checkout: Path, recipe: str, data: Path, output: Path, *settings: object) -> np.ndarray:
    """Seconds and CPU seconds of a run of the checkout's own code and recipe."""
    program = [sys.executable, "-m", "nicest.cli", "train_net", "--config-file", checkout / "configs" / recipe]
    command = [*program, *settings, "DATASETS.DIR", data, "OUTPUT_DIR", output, "CACHE_DIR", output / "cache"]
    return np.array(cost_of_command(command, checkout)[:2])


def compare_recipe(other: Path, recipe: str, data: Path, settings: list[str]) -> list[Cell]:
    times, means = [], []
    for checkout in (other, HERE):
        with TemporaryDirectory() as output:
            times.append(train(checkout, recipe, data, Path(output), *settings))
            *_, last_stage = read_json(Path(output, "results.json")).values()
            means.append(last_stage["Mean"])
    return _row(recipe, times, "Mean {:.1f} there, {:.1f} here".format(*means))


def compare_extraction(other: Path, photos: Path) -> list[Cell]:
    """Extraction is what a run of one step takes beyond a second such run, which finds the features stored."""
    times, vectors = [], []
    for checkout in (other, HERE):
        with TemporaryDirectory() as output:
            run = partial(train, checkout, "cached/baseline.yaml", photos, Path(output), *_EXTRACTION_ALONE)
            times.append(run("SEED", 0) - run("SEED", 1))
            stores = [Store(manifest.parent) for manifest in Path(output).glob(f"cache/*/{MANIFEST}")]
            store = max(stores, key=lambda store: len(store.arrays["objects"]))
            vectors.append(store.arrays["objects"].astype(float))
    difference = np.linalg.norm(vectors[1] - vectors[0]) / np.linalg.norm(vectors[0])
    return _row("timm extraction", times, f"features differ by {difference:.0e} of their norm")


def _row(name: str, times: list[np.ndarray], quality: str) -> list[Cell]:
    there, here = times
    return [name, float(there[0]), float(here[0]), *(f"{ratio:.2f}" for ratio in there / here), quality]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="another checkout of this project, which runs under this Python")
    parser.add_argument("--boxes", type=Path, metavar="DIR", help="a data set for the recipes")
    parser.add_argument("--recipes", nargs="+", default=RECIPES, help="under configs/")
    parser.add_argument("--settings", nargs="+", default=[], metavar="KEY VALUE", help="for both sides' recipes")
    parser.add_argument("--photos", type=Path, metavar="DIR", help="a data set with images, for timm extraction")
    options = parser.parse_args()
    other = options.other.resolve()
    if not (other / "nicest/cli.py").exists():  # or else the installed package would stand in for it
        parser.error(f"{other} is no checkout of this project")
    if not options.boxes and not options.photos:
        parser.error("give --boxes, --photos or both")
    rows = []
    if options.boxes:
        rows += [compare_recipe(other, name, options.boxes.resolve(), options.settings) for name in options.recipes]
    if options.photos:
        rows.append(compare_extraction(other, options.photos.resolve()))
    print(format_table(["run", "seconds there", "seconds here", "ratio", "in CPU time", "quality"], rows))


if __name__ == "__main__":
    main()
