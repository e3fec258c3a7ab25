"""How long a run on data of Visual Genome's size takes to reach its first step, the first time and later."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.inputs import write_visual_genome
from benchmarks.measure import cost_of_command
from benchmarks.throughput import PAPERS, random_detector
from nicest.display.terminal import Cell, format_table

# A plug-in. A step begins by running the detector on its batch, before `Trainer.step`.
_EXIT_AT_THE_FIRST_STEP = """
import os
from sgg.engine.trainer import Trainer
Trainer._train = lambda *_: os._exit(0)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=108_000, help="links to photos of 800 x 600")
    parser.add_argument("--starts", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the data and the cache here, such as on a cluster's disk")
    parser.add_argument("--config-file", default=PAPERS, help="by default, the papers' Motifs on X-101")
    parser.add_argument("settings", nargs="*", metavar="KEY VALUE")
    options = parser.parse_args()
    rows: list[list[Cell]] = []
    with TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        if not (folder / "data").exists():
            write_visual_genome(folder / "data", options.images)
        if not (folder / "detector.safetensors").exists():
            write_visual_genome(folder / "few", 40)
            random_detector({"DATASETS.DIR": folder / "few", "OUTPUT_DIR": folder / "untrained", "REPORT": False})
        (folder / "stop.py").write_text(_EXIT_AT_THE_FIRST_STEP)
        command = [sys.executable, "-m", "nicest", "train_net", "--config-file", options.config_file]
        command += ["--plugin", folder / "stop.py", "DATASETS.DIR", folder / "data", "OUTPUT_DIR", folder / "output"]
        command += ["MODEL.PRETRAINED_DETECTOR_CKPT", folder / "detector.safetensors"]
        for start in range(1, options.starts + 1):
            rows.append([start, *cost_of_command([*command, *options.settings])])
    print(format_table(["start", "seconds", "CPU seconds", "peak MB"], rows))


if __name__ == "__main__":
    main()
