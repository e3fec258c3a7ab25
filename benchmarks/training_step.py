"""One training step, from reading its images to the optimizer's update, on random weights."""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from timeit import timeit

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from benchmarks.inputs import write_random_dataset
from benchmarks.measure import cost, seconds
from nice.neg_nsd import ConfidenceObjective
from nicest.build.relation import build_head
from nicest.build.solver import build_optimizer, build_schedule
from nicest.build.training import build_objective, build_sampler
from nicest.config import HEAD, load_config
from nicest.display.terminal import Cell, format_table
from nicest.model.frozen import build_frozen_half
from nicest.model.models import SceneGraphModel
from nicest.run.regions import inference_on
from nicest.run.stages.nice import confidence_head
from nicest.run.workspace import Workspace
from nist.objective import Distillation
from nist.teachers import OnlineTeacher
from nist.weighting import Weighting
from sgg.data.batching.order import TrainingOrder
from sgg.data.batching.sampling import PairSampler
from sgg.engine.relation_training import RelationLosses, TrainingLoader
from sgg.engine.trainer import Trainer

Steps = dict[str, tuple[str, list[str]]]  # by name, a recipe and further settings

PAPERS, CACHED, BOXES = "vg/motifs_predcls.yaml", "cached/baseline.yaml", "boxes/baseline.yaml"
FC7 = ["FEATURES.MODE", "cached"]
NARROW = ["FEATURES.WIDTH", "128", f"{HEAD}.CONTEXT_POOLING_DIM", "128"]
NARROW += [f"{HEAD}.CONTEXT_HIDDEN_DIM", "64", f"{HEAD}.EMBED_DIM", "64"]
MODES = {
    "Motifs, online": (PAPERS, []),
    "Motifs, online, bfloat16": (PAPERS, ["DTYPE", "bfloat16"]),
    "VCTree, online": ("vg/vctree_predcls.yaml", []),
    "Motifs, stored fc7, the papers' widths": (PAPERS, FC7),
    "Motifs, stored fc7, the widths of configs/cached": (PAPERS, [*FC7, *NARROW]),
    "Motifs, configs/cached": (CACHED, []),
}
LIGHT_RECIPES = {
    "Motifs": "baseline",
    "VCTree": "vctree",
    "Transformer": "transformer",
    "IMP": "imp",
    "VTransE": "vtranse",
    "PE-Net": "penet",
    "TDE": "motifs_tde",
    "CAME": "came",
    "GCL": "gcl",
    "CogTree": "cogtree",
    "RTPB": "rtpb",
    "DLFE": "dlfe",
    "bi-level resampling": "bi_level",
}
PARTS = {
    **{name: (f"boxes/{recipe}.yaml", []) for name, recipe in LIGHT_RECIPES.items()},
    **{name: (BOXES, ["LOSS.NAME", name]) for name in ("focal", "class_balanced_ldam", "self_correction")},
    "Neg-NSD": (BOXES, ["PIPELINE.STAGES", "nice"]),
    "NIST": (BOXES, ["PIPELINE.STAGES", "nist"]),
}
_ROUNDS, _STEPS_IN_A_ROUND = 5, 4


def training_step(data: Path, output: Path, images: int, recipe: str, settings: list[str]) -> Callable[[], object]:
    """The stages nice and nist stand for Neg-NSD's objective and NIST's."""
    places = ["DATASETS.DIR", str(data), "OUTPUT_DIR", str(output), "DATALOADER.NUM_WORKERS", "0"]
    cfg = load_config(Path(recipe), [*places, "DTYPE", "float32", *settings])
    workspace, mines = Workspace(cfg), cfg.PIPELINE.STAGES == ["nice"]
    train, runtime, counts = workspace.data.train, workspace.runtime, workspace.predicate_counts
    torch.manual_seed(0)
    build = partial(SceneGraphModel, cfg, train.vocabulary, build_frozen_half(cfg, train.vocabulary))
    model = build(confidence_head if mines else build_head)
    objective = ConfidenceObjective(counts) if mines else build_objective(cfg, cfg.LOSS.NAME, train)
    if cfg.PIPELINE.STAGES == ["nist"]:
        head, tail = (OnlineTeacher(build().relation.to(runtime.device)) for _ in range(2))
        objective = Distillation(head, tail, workspace.groups, Weighting.GROUP)

    sampler = PairSampler(with_background=False) if mines else build_sampler(cfg, train)
    order = TrainingOrder(train, sampler.epoch(np.arange(len(train))), images, flip=False, seed=0)
    learner = RelationLosses(model.relation, objective).to(runtime.device)
    batches = TrainingLoader(order, inference_on(workspace, model, "train").source, sampler, runtime, 1).microbatches
    if any(map(is_lazy, objective.parameters())):
        (microbatches,) = batches([0])
        learner.size_lazy_layers(microbatches[0][0])
    optimizer, schedule = build_optimizer(cfg, learner.train()), build_schedule(cfg, 10**6)
    trainer = Trainer("", learner, batches, optimizer, schedule, None, cfg.SOLVER.GRAD_NORM_CLIP, 1, 0, runtime)
    steps = count()
    return lambda: trainer.step(1, *batches([next(steps)]))


def time_modes(data: Path, output: Path, images: int, modes: Steps) -> list[list[Cell]]:
    """One by one, since the papers' models are large. Each takes all of an image's pairs, as the reference does."""
    rows: list[list[Cell]] = []
    for name, (recipe, settings) in modes.items():
        step = training_step(data, output, images, recipe, [*settings, f"{HEAD}.BATCH_SIZE_PER_IMAGE", "1024"])
        first, megabytes = cost(step)
        rows.append([name, images, 1000 * seconds(step, 1 if first > 5 else 5), megabytes])
    return rows


def time_parts(data: Path, output: Path, images: int, parts: Steps) -> list[list[Cell]]:
    """The parts take turns, so that a change in the machine's load falls on all alike."""
    steps = {name: training_step(data, output, images, *row) for name, row in parts.items()}
    for step in steps.values():
        step()
    rounds = [
        [timeit(step, timer=process_time, number=_STEPS_IN_A_ROUND) for step in steps.values()] for _ in range(_ROUNDS)
    ]
    times = np.median(rounds, axis=0) / _STEPS_IN_A_ROUND
    return [[name, images, 1000 * time, f"{time / times[0]:.2f}"] for name, time in zip(steps, times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", choices=("modes", "parts"), help="feature modes, or the methods of configs/boxes")
    parser.add_argument("--images", type=int, nargs="+", default=[12], help="in the batch")
    parser.add_argument("--data", type=Path, help="a data set, in place of random images of 15 boxes and 600 x 800")
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="the rows with one in their names")
    options = parser.parse_args()
    steps = MODES if options.rows == "modes" else PARTS
    chosen = {name: step for name, step in steps.items() if any(text in name for text in options.only)}
    measure, columns = (time_modes, ["ms", "peak MB"]) if options.rows == "modes" else (time_parts, ["CPU ms", "ratio"])
    rows: list[list[Cell]] = []
    for images in options.images:
        with TemporaryDirectory() as folder:
            if not options.data:
                write_random_dataset(Path(folder), images)
            rows += measure(options.data or Path(folder), Path(folder, "output"), images, chosen)
    print(format_table(["step", "images", *columns], rows))


if __name__ == "__main__":
    main()
