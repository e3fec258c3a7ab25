"""Rehearse the papers' 17 tables: the commands of a run on Visual Genome, on two ranks, with all sizes made tiny.

It draws scenes in VG150's files, trains a detector, runs each table's script in online mode, and checks the LaTeX.
The figures mean nothing.
"""

import argparse
import csv
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.inputs import CLASSES, PREDICATES, write_vg150
from nicest.build.data import pooled, read_data
from nicest.config import HEAD, as_options, load_config
from nicest.demo.scenes import write_dataset
from nicest.tables.spec import read_table
from sgg.data.annotations import BACKGROUND, Vocabulary
from sgg.files import write_bytes, write_text

RANKS = 2
TOOLS = Path(__file__).resolve().parents[1] / "tools"
TABLES = [*sorted(TOOLS.glob("tables/nicest_*.sh")), *sorted(TOOLS.glob("tables/came_*.sh"))]
_TRAIN_IMAGES, _TEST_IMAGES, _EMBEDDING_WIDTH = 20, 4, 8

# Sizes and two thresholds. The optimizer, the schedule, the precision and the methods stay those of configs/vg.
_OF_ALL = {
    **{f"INPUT.MIN_SIZE_{phase}": 64 for phase in ("TRAIN", "TEST")},
    "MODEL.BACKBONE.CONV_BODY": "R-50-FPN",
    "MODEL.RESNETS.NUM_GROUPS": 2,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 2,
    **{f"MODEL.RESNETS.{part}_OUT_CHANNELS": 8 for part in ("STEM", "RES2", "BACKBONE")},
    "MODEL.RPN.RPN_MID_CHANNEL": 8,
    "MODEL.RPN.ANCHOR_SIZES": "8,16,32,64,128",
    **{f"MODEL.RPN.FPN_POST_NMS_TOP_N_{phase}": 8 for phase in ("TRAIN", "TEST")},
    **{f"MODEL.RPN.PRE_NMS_TOP_N_{phase}": 20 for phase in ("TRAIN", "TEST")},
    "MODEL.ROI_HEADS.SCORE_THRESH": 0.001,  # a detector of two steps is not sure of anything
    "MODEL.ROI_HEADS.DETECTIONS_PER_IMG": 12,
    "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM": 16,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 3,
    "SOLVER.IMS_PER_BATCH": 4,
    "SOLVER.MAX_ITER": 2,
    "SOLVER.WARMUP_ITERS": 1,
}
_OF_RELATION_MODELS = {
    f"{HEAD}.EMBED_DIM": _EMBEDDING_WIDTH,
    f"{HEAD}.CONTEXT_HIDDEN_DIM": 8,
    f"{HEAD}.CONTEXT_POOLING_DIM": 16,
    **{f"{HEAD}.TRANSFORMER.{key}": 2 for key in ("OBJ_LAYER", "NUM_HEAD", "KEY_DIM", "VAL_DIM", "INNER_DIM")},
    "NICE.NEG_NSD.THRESHOLDS": "0.1,0.1,0.1",  # nor is the miner
}


def draw_data(folder: Path) -> None:
    """The demo's scenes in `folder`/vg, and vectors for their names in `folder`/glove.

    With as many names as VG150, and its groups of predicates, the tables take the data for VG150 and quote the papers.
    """
    groups = load_config(Path("configs/vg/base.yaml")).GROUPS
    common, others = groups.HEAD[:3], [*groups.HEAD[3:], *groups.TAIL]  # the scenes have three common predicates
    body = [f"predicate{number}" for number in range(PREDICATES - len(common) - len(others))]
    predicates = [*common, *body[:3], *others[::-1], *body[3:]]
    classes = [f"class{number}" for number in range(CLASSES)]
    with TemporaryDirectory() as scratch:
        write_dataset(Path(scratch), [_TRAIN_IMAGES - 1, 1, _TEST_IMAGES], 0, missing=0.1, coarse=0.3)
        whole = pooled(read_data(load_config(None), Path(scratch)))
        for image_id, file in zip(whole.image_ids, whole.files, strict=True):
            write_bytes(folder / f"vg/VG_100K/{image_id}.jpg", Path(file).read_bytes())
    whole = replace(whole, vocabulary=Vocabulary((BACKGROUND, *classes), (BACKGROUND, *predicates)))
    write_vg150(folder / "vg", whole, is_test=np.arange(len(whole)) >= len(whole) - _TEST_IMAGES)

    rng, words = np.random.default_rng(0), dict.fromkeys(" ".join(classes + predicates).split())
    lines = (f"{word} {' '.join(map(str, rng.normal(size=_EMBEDDING_WIDTH).round(3)))}\n" for word in words)
    write_text(folder / f"glove/glove.6B.{_EMBEDDING_WIDTH}d.txt", "".join(lines))


def detector_arguments(folder: Path) -> list[str]:
    """For train_net."""
    places = {"DATASETS.DIR": folder / "vg", "OUTPUT_DIR": folder / "detector"}
    return ["--config-file", "configs/vg/detector.yaml", *_shared_arguments(), *as_options(places)]


def table_arguments(folder: Path) -> list[str]:
    """For any table's script."""
    flags = {"--mode": "online", "--data": folder / "vg", "--output": folder / "tables"}
    weights = {
        "MODEL.PRETRAINED_DETECTOR_CKPT": folder / "detector/detector/model.safetensors",
        "GLOVE_DIR": folder / "glove",
    }
    return [*as_options(flags), *_shared_arguments(), *as_options(_OF_RELATION_MODELS | weights)]


def _shared_arguments() -> list[str]:
    device = "cuda" if torch.cuda.device_count() >= RANKS else "cpu"
    return ["--force", "changed", *as_options(_OF_ALL), "MODEL.DEVICE", device]


def faults_of(table: Path, output: Path) -> list[str]:
    """What a table's files lack. Each row that runs must have its LaTeX line, and figures under every task."""
    spec = read_table(table)
    endings = ("png", "pdf") if spec.kind == "tsne" else ("md", "csv", "tex")
    if missing := [ending for ending in endings if not (output / f"{spec.name}.{ending}").exists()]:
        return [f"{spec.name}.{ending} is missing" for ending in missing]
    if spec.kind == "tsne":
        return []
    _, *lines = csv.reader((output / f"{spec.name}.csv").read_text(encoding="utf-8").splitlines())
    latex = (output / f"{spec.name}.tex").read_text(encoding="utf-8")
    faults = [] if latex.count("\\\\\n") == len(lines) + 1 else [f"{spec.name}.tex lacks some lines"]
    figures = {name: cells for name, *cells in lines}
    for name in (row.name for row in spec.rows if row.runs):
        by_task = np.array_split(figures.get(name, []), len(spec.tasks))
        if not all(set(cells) - {"-"} for cells in by_task):  # so few images leave some metrics undefined
            faults.append(f"{spec.name} lacks figures of {name}")
    return faults


def _run_on_ranks(title: str, command: list[str], log: Path) -> None:
    print(title, flush=True)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    environment = {"PYTHON": sys.executable, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    with log.open("w") as file:
        on_ranks = [*torchrun, "--nproc-per-node", str(RANKS), "--no-python", *command]
        if subprocess.run(on_ranks, env=os.environ | environment, stdout=file, stderr=file).returncode:
            sys.exit(f"{title} failed; see {log}")


def _typeset(output: Path) -> None:
    files = [file for script in TABLES for file in sorted(output.glob(f"{script.stem}*.tex"))]
    tables = "".join(f"\\input{{{file.name}}}\\clearpage\n" for file in files)
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    write_text(output / "all.tex", f"{start}\n{tables}\\end{{document}}\n")
    if not shutil.which("pdflatex"):
        print(f"pdflatex is not on the PATH, so {output / 'all.tex'} was not compiled")
    elif subprocess.run(["pdflatex", "-interaction=batchmode", "-halt-on-error", "all"], cwd=output).returncode:
        sys.exit(f"the LaTeX does not compile; see {output / 'all.log'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output/rehearsal"), metavar="OUT")
    folder = parser.parse_args().output
    draw_data(folder)
    train_net = [sys.executable, str(TOOLS / "train_net.py")]
    _run_on_ranks("the detector", [*train_net, *detector_arguments(folder)], folder / "detector.log")
    for script in TABLES:
        _run_on_ranks(script.name, [str(script), *table_arguments(folder)], folder / f"{script.stem}.log")
        if faults := faults_of(script.with_suffix(".yaml"), folder / "tables"):
            sys.exit("\n".join(faults))
    _typeset(folder / "tables")
    print(f"All {len(TABLES)} tables are in {folder / 'tables'}")


if __name__ == "__main__":
    main()
