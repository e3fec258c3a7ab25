"""One training step in each feature mode, from reading its images to the optimizer's update, on random weights."""

import argparse
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.inputs import write_random_dataset
from benchmarks.measure import seconds
from nicest.build.frozen import build_frozen_half
from nicest.build.solver import build_optimizer
from nicest.config import load_config
from nicest.models import SceneGraphModel
from nicest.terminal import Cell, format_table
from nicest.workspace import Workspace
from sgg.data.loading import TrainingOrder
from sgg.data.sampling import PairSampler
from sgg.engine.relation_training import RelationLosses, training_batches
from sgg.losses import CrossEntropy
from sgg.objectives import Supervised

ROWS = {
    "Motifs, online": ("vg/motifs_predcls.yaml", []),
    "Motifs, online, bfloat16": ("vg/motifs_predcls.yaml", ["DTYPE", "bfloat16"]),
    "VCTree, online": ("vg/vctree_predcls.yaml", []),
    "Motifs, cached fc7, the papers' widths": ("vg/motifs_predcls.yaml", ["FEATURES.MODE", "cached"]),
    "Motifs, configs/cached": ("cached/baseline.yaml", []),
    "Motifs, configs/boxes": ("boxes/baseline.yaml", []),
}


def training_step(folder: Path, recipe: str, settings: list[str]) -> Callable[[], float]:
    places = ["DATASETS.DIR", str(folder), "OUTPUT_DIR", str(folder / "output"), "DATALOADER.NUM_WORKERS", "0"]
    cfg = load_config(Path(recipe), [*places, "DTYPE", "float32", *settings])
    workspace = Workspace(cfg)
    train, runtime = workspace.data.train, workspace.runtime
    torch.manual_seed(0)
    model = SceneGraphModel(cfg, train.vocabulary, build_frozen_half(cfg, len(train.vocabulary.classes)))
    source, losses = (
        model.on(workspace, "train").source,
        RelationLosses(model.relation, Supervised(CrossEntropy())).train(),
    )
    order = TrainingOrder(train, np.arange(len(train)), len(train), flip=False, seed=0)
    optimizer = build_optimizer(cfg, losses)

    def step() -> float:
        (batch,) = training_batches(order, source, PairSampler(), runtime, 1, [0])
        with runtime.autocast():
            loss = torch.stack(list(losses(batch).values())).sum()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(losses.parameters(), cfg.SOLVER.GRAD_NORM_CLIP)
        optimizer.step()
        return loss.item()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=12, help="in the batch, each of 15 boxes and 600 x 800 pixels")
    with TemporaryDirectory() as folder:
        write_random_dataset(Path(folder), parser.parse_args().images)
        times = {
            name: seconds(training_step(Path(folder), *row), 2 if "online" in name else 5) for name, row in ROWS.items()
        }
    rows: list[list[Cell]] = [[name, 1000 * time, times["Motifs, online"] / time] for name, time in times.items()]
    print(format_table(["step", "ms", "times as fast as the first"], rows))


if __name__ == "__main__":
    main()
