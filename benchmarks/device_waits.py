"""How often a training step would wait for a GPU, from drawing its batch to the optimizer's update. It needs no GPU."""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.runs import (
    NARROW_RECIPE,
    TASKS,
    Settings,
    after_each_step,
    can_serve,
    every_model,
    every_objective,
    train,
)
from benchmarks.simulated_gpu import DEVICE, waits_listed
from nicest.config import HEAD
from nicest.demo.scenes import write_dataset
from nicest.display.terminal import Cell, format_table

# The papers' numbers of pixels, proposals and detections. The widths of layers change no count.
FULL_SIZE: Settings = {
    "INPUT.MIN_SIZE_TRAIN": 600,
    "MODEL.RPN.PRE_NMS_TOP_N_TRAIN": 6000,
    "MODEL.RPN.POST_NMS_TOP_N_TRAIN": 1000,
    "MODEL.RPN.FPN_POST_NMS_TOP_N_TRAIN": 1000,
    "MODEL.ROI_HEADS.DETECTIONS_PER_IMG": 80,
}
_MODES = ("online", "cached")


def waits_of_a_step(settings: Settings) -> dict[str, list[str]]:
    """For each stage that trains, where its second step waits. The first also copies constants to the device."""
    by_stage = {}
    with waits_listed() as waits:

        def note(stage: str, step: int, figures: dict[str, float]) -> None:
            by_stage[stage] = waits.copy()
            waits.clear()

        with after_each_step(note):
            train(NARROW_RECIPE, settings | {"MODEL.DEVICE": DEVICE, "SOLVER.MAX_ITER": 2}, "--skip-test")
    return by_stage


def _methods() -> Iterator[tuple[str, Settings]]:
    yield from every_model().items()
    yield from every_objective().items()
    stages = {"PIPELINE.STAGES": "baseline,nist", "NIST.TAIL_TEACHER": "baseline"}
    yield "NIST", stages
    yield "NIST, offline", stages | {"NIST.OFFLINE": True}
    yield "NIST on VCTree", stages | {f"{HEAD}.PREDICTOR": "VCTreePredictor"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=4, help="in the batch")
    parser.add_argument("--full-size", action="store_true", help="of 600 pixels, with 1,000 proposals and 80 objects")
    parser.add_argument("--rows", nargs="+", metavar="NAME", help="only these models, objectives or `detector`")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--modes", nargs="+", choices=_MODES, default=_MODES)
    parser.add_argument("--where", action="store_true", help="list the lines of source that wait")
    options = parser.parse_args()
    columns = [(task, mode) for task in options.tasks for mode in options.modes]
    rows: list[list[Cell]] = []
    with TemporaryDirectory() as folder:
        write_dataset(Path(folder), [options.images, 1, 1], 0)
        shared: Settings = {"DATASETS.DIR": folder, "OUTPUT_DIR": Path(folder, "output"), "INPUT.FLIP": False}
        alone = shared | {"MODEL.RELATION_ON": False}
        train(NARROW_RECIPE, alone | {"SOLVER.MAX_ITER": 0}, "--skip-test")
        detector = Path(folder, "output/detector/model.safetensors").rename(Path(folder, "detector.safetensors"))
        sizes = {"SOLVER.IMS_PER_BATCH": options.images} | (FULL_SIZE if options.full_size else {})

        def count(title: str, settings: Settings) -> int | None:
            """Of the last stage, if any trains."""
            stages = list(waits_of_a_step(settings | sizes).values())
            if options.where and stages:
                print(title, *(f"  {times} x {line}" for line, times in Counter(stages[-1]).items()), sep="\n")
            return len(stages[-1]) if stages else None

        for name, method in _methods():
            if options.rows and name not in options.rows:
                continue
            rows.append([name])
            for task, mode in columns:
                settings = shared | {
                    "MODEL.PRETRAINED_DETECTOR_CKPT": detector,
                    "FEATURES.MODE": mode,
                    "SEED": len(rows),
                }
                fits = can_serve(method, task) and not (task == "sgdet" and "NIST.OFFLINE" in method)
                rows[-1].append(count(f"{name}, {task}, {mode}", settings | TASKS[task] | method) if fits else None)
        print(format_table([f"waits for {options.images} images", *(f"{task} {mode}" for task, mode in columns)], rows))
        if not options.rows or "detector" in options.rows:
            print("training the detector:", count("the detector", alone))


if __name__ == "__main__":
    main()
