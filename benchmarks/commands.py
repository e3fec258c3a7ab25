"""Every command from start to end, in a process of its own. Training is cut to 20 steps, so all else shows."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.inputs import write_random_dataset
from benchmarks.measure import cost_of_command
from nicest.display.terminal import Cell, format_table

NICEST = [sys.executable, "-m", "nicest.cli"]
TABLE = "tools/tables/nicest_01.yaml"
SHORT = ["SOLVER.MAX_ITER", 20, "SOLVER.TO_VAL", False, "NICE.NEG_NSD.GROUPS", "body,tail"]


def on_annotations(data: Path, out: Path) -> dict[str, list[object]]:
    run = ["--config-file", "configs/boxes/baseline.yaml", "DATASETS.DIR", data, "OUTPUT_DIR", out, *SHORT]
    judge = ["DATASETS.DIR", data, "OUTPUT_DIR", out / "judged", "JUDGE.FOLDS", 2, "JUDGE.EPOCHS", 1]
    mining = ["JUDGE.FOLDS", 2, "JUDGE.EPOCHS", 1, "NICE.NEG_NSD.THRESHOLDS", "0,0,0", "NICE.PLAUSIBLE_ONLY", False]
    again = ["MODEL.WEIGHT", out / "baseline/model.safetensors", "OUTPUT_DIR", out / "again"]
    saved = ["--predictions", out / "again/predictions.npz", "--task", "predcls"]
    return {
        "check_data, without images": ["check_data", data, "FEATURES.MODE", "none"],
        "make_ood_split": ["make_ood_split", data, "--output", out / "ood"],
        "train_net: a baseline, its test and report": ["train_net", *run],
        "clean_labels by the judge: 2 folds, 1 epoch": ["clean_labels", *judge],
        "clean_labels by NICE, under that judge": ["clean_labels", *run, *mining],
        "test_net, saving predictions": ["test_net", *run, *again, "TEST.SAVE_PREDICTIONS", True],
        "evaluate": ["evaluate", "--dataset", data, *saved],
        "compare_runs": ["compare_runs", out / "baseline", out / "again", "--output", out],
        "run_table: NICEST's Table I": ["run_table", "--table", TABLE, "--data", data, "--output", out],
        "cache": ["cache", out / "cache"],
    }


def on_pixels(data: Path, out: Path) -> dict[str, list[object]]:
    run = ["--config-file", "configs/cached/baseline.yaml", "DATASETS.DIR", data, "OUTPUT_DIR", out, *SHORT]
    predict = ["predict", "--output", out / "graphs", data / "train"]
    own_model = ["--checkpoint", out / "baseline/model.safetensors", "--boxes", data / "train/_annotations.coco.json"]
    return {
        "check_data": ["check_data", data],
        "train_net: extracting DINOv2 features": ["train_net", "--skip-test", *run, "INPUT.FLIP", False],
        "predict with that model, with pictures": [*predict, *own_model],
        "predict with the starter, with pictures": predict,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="*", default=[10_800, 108_000], help="whose annotations are read")
    parser.add_argument("--photos", type=int, nargs="*", default=[10, 100], help="whose pixels are read")
    parser.add_argument("--skip", nargs="+", default=[], metavar="COMMAND", help="that no later command needs")
    options = parser.parse_args()
    rows: list[list[Cell]] = [["--help", 0, *cost_of_command([*NICEST, "--help"])]]
    for commands, sizes, test_share in ((on_annotations, options.images, 0.3), (on_pixels, options.photos, 0)):
        for images in sizes:
            with TemporaryDirectory() as name:
                data, out, test = Path(name, "data"), Path(name, "out"), round(test_share * images)
                write_random_dataset(data, images - test, max(test, 1), boxes=11)
                for title, line in commands(data, out).items():
                    if line[0] not in options.skip:
                        rows.append([title, images, *cost_of_command([*NICEST, *line])])
                        print(f"{title}, {images} images: {rows[-1][2]:.1f} s", file=sys.stderr)
                for report in out.glob("cleaned/report.html"):
                    print(f"The label review of {images} images has {report.stat().st_size / 1e6:.1f} MB.")
    print(format_table(["command", "images", "seconds", "CPU seconds", "peak MB"], rows))


if __name__ == "__main__":
    main()
