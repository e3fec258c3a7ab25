"""The CPU time of a training step through the command, through the Python API, and in the plain loop."""

import argparse
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.measure import cost_of_command
from nicest.display.terminal import Cell, format_table

HERE = Path(__file__).parents[1]
_RECIPE = "configs/boxes/baseline.yaml"
# It registers a part, after which the cache watches what the program runs and reads.
_PROGRAM = f"""
import sys
import nicest
nicest.register_hook("unused")(nicest.Hook)
nicest.train(nicest.load_config({_RECIPE!r}, dict(zip(sys.argv[1::2], sys.argv[2::2]))))
"""
WAYS = {
    "train_net": ["tools/train_net.py", "--config-file", _RECIPE],
    "nicest.train": ["-c", _PROGRAM],
    "plain_train_net": ["tools/plain_train_net.py", "--config-file", _RECIPE],
}


def cpu_seconds(way: str, data: Path, steps: int) -> float:
    with TemporaryDirectory() as output:
        settings = ["SOLVER.MAX_ITER", steps, "SOLVER.MAX_EPOCHS", 0, "SOLVER.TO_VAL", False, "REPORT", False]
        command = [sys.executable, *WAYS[way], *settings, "DATASETS.DIR", data, "OUTPUT_DIR", output]
        return cost_of_command(command, HERE)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DIR")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    data, steps = options.data.resolve(), options.steps
    times: dict[str, list[float]] = {way: [] for way in WAYS}
    for _ in range(options.rounds):
        for way in WAYS:  # a run of one step stands for the start and the test pass
            times[way].append(1000 * (cpu_seconds(way, data, steps + 1) - cpu_seconds(way, data, 1)) / steps)
    rows: list[list[Cell]] = [
        [way, median(own), f"{median(own) / median(times['train_net']):.2f}"] for way, own in times.items()
    ]
    print(format_table(["through", "CPU ms a step", "times the command's"], rows))


if __name__ == "__main__":
    main()
