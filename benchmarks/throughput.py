"""Images a second and memory of the papers' model in real training runs, on random weights and made-up photos."""

import argparse
import gc
import resource
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import torch

from benchmarks.inputs import write_random_dataset
from benchmarks.runs import TASKS, Settings, after_each_step, train
from benchmarks.training_step import NARROW, PAPERS
from nicest.display.terminal import Cell, format_table
from sgg.engine.checkpoint import Checkpoint

ONLINE_AIM, STORED_AIM = 150, 1000  # images a second, on an H100
_STORED = {"FEATURES.MODE": "cached"}
ROWS: dict[str, tuple[Settings, int]] = {
    "PredCls, online": ({}, ONLINE_AIM),
    # Nearly every detection then matches a true box, and so each image has its full number of pairs.
    "SGDet, online": (TASKS["sgdet"] | {"MODEL.ROI_HEADS.FG_IOU_THRESHOLD": 0.05}, ONLINE_AIM),
    "PredCls, stored fc7": (_STORED, STORED_AIM),
    "PredCls, stored fc7, narrow": (_STORED | dict(zip(NARROW[::2], NARROW[1::2], strict=True)), STORED_AIM),
}
_LIKELY_CLASSES = 4


class _Measured(Exception):
    """Ends a run before it saves gigabytes."""


def measure(settings: Settings, warm_up: int, steps: int, device: torch.device) -> tuple[float, float, int | None]:
    """Steps a second, peak gigabytes, and on a GPU the waits that torch reports for one more step."""
    is_gpu, times = device.type == "cuda", []

    def note(stage: str, step: int, figures: dict[str, float]) -> None:
        if step in (warm_up, warm_up + steps):
            if is_gpu:
                torch.cuda.synchronize()
            times.append(perf_counter())
        if step == warm_up + steps:
            caught.clear()
            if is_gpu:
                torch.cuda.set_sync_debug_mode("warn")
        if step > warm_up + steps:
            raise _Measured

    gc.collect()  # the run before
    if is_gpu:
        torch.cuda.reset_peak_memory_stats()
    with warnings.catch_warnings(record=True, action="always") as caught, after_each_step(note), suppress(_Measured):
        train(PAPERS, settings, "--skip-test")
    rate = steps / (times[1] - times[0])
    if not is_gpu:
        return rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, None
    torch.cuda.set_sync_debug_mode("default")
    waits = sum("called a synchronizing" in str(warning.message) for warning in caught)
    return rate, torch.cuda.max_memory_allocated() / 1e9, waits


def random_detector(settings: Settings) -> Path:
    """An untrained one in which a few classes pass the score threshold, as they do in a trained one."""
    untrained = {"MODEL.RELATION_ON": False, "MODEL.BACKBONE.PRETRAINED": False, "SOLVER.MAX_ITER": 0}
    train("vg/detector.yaml", settings | untrained, "--skip-test")
    checkpoint = Checkpoint.load(settings["OUTPUT_DIR"] / "detector/model.safetensors")
    checkpoint.weights["frozen.detector.box_head.classify.bias"][1 : 1 + _LIKELY_CLASSES] = 3
    path = settings["OUTPUT_DIR"].with_name("detector.safetensors")
    path.write_bytes(checkpoint.to_bytes())
    return path


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--images", type=int, default=12, help="in the batch, of 15 boxes and 600 x 800")
    parser.add_argument("--warm-up", type=int, default=20, help="steps, in which float16 also finds its loss scale")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("settings", nargs="*", metavar="KEY VALUE", help="such as SOLVER.IMS_PER_PASS 4")
    options = parser.parse_args(arguments)
    rows: list[list[Cell]] = []
    with TemporaryDirectory() as folder:
        write_random_dataset(Path(folder), 2 * options.images, val=1)
        shared: Settings = {"DATASETS.DIR": folder, "OUTPUT_DIR": Path(folder, "output"), "SOLVER.TO_VAL": False}
        shared |= {"MODEL.DEVICE": options.device, "SOLVER.IMS_PER_BATCH": options.images, "REPORT": False}
        shared |= {"SOLVER.SCHEDULE.TYPE": "WarmupCosineLR", "SOLVER.BASE_LR": 1e-5}
        shared |= dict(zip(options.settings[::2], options.settings[1::2], strict=True))
        shared["MODEL.PRETRAINED_DETECTOR_CKPT"] = random_detector(shared)
        for name, (settings, aim) in ROWS.items():
            rate, gigabytes, waits = measure(shared | settings, options.warm_up, options.steps, options.device)
            rows.append([name, rate * options.images, aim, gigabytes, waits])
    title = torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else "CPU"
    print(format_table([title, "images a second", "aim on an H100", "peak GB", "waits a step"], rows))


if __name__ == "__main__":
    main()
