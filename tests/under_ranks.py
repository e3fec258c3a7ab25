"""Programs that each of several ranks runs."""

import contextlib
import json
import os
import sys
import threading
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from nice import local_density
from nicest.cli import main
from nicest.dependencies.artifact import Artifact, alone
from nicest.display.logs import logging_to_terminal
from nicest.run.cache import Cache, CachePolicy
from sgg import distributed, files
from sgg.data.file_memo import FileMemo, facts_of
from sgg.engine.totals import Totals
from sgg.engine.trainer import Trainer
from sgg.evaluation.evaluator import Evaluator

CLOUD = np.random.default_rng(0).standard_normal((4500, 3))  # several blocks
# By step and rank. Names come and go, on one rank or on both.
LOSSES = [
    [{"a": 1}, {"a": 2}],
    [{"a": 1}, {"vector": [1, 2], "a": 3}],
    [{"vector": [5, 5]}, {"vector": [1, 2]}],
    [{"b": 7, "a": 1}, {"c": 0}],
]


def without_batch_statistics():
    def stay_in_eval_mode(module, mode=True):
        module.training = False
        return module

    return patch.object(torch.nn.modules.batchnorm._BatchNorm, "train", stay_in_eval_mode)


def noting(owner, name, note):
    original = getattr(owner, name)

    def noted(*arguments, **options):
        note(*arguments)
        return original(*arguments, **options)

    return patch.object(owner, name, noted)


def require_contiguous(tensor, *_):
    """As NCCL does. gloo takes any tensor."""
    assert tensor.is_contiguous()


def every_command(arguments):
    """The commands in FOLDER/commands.json. What this rank saw goes into FOLDER/<rank>.json."""
    folder, events, scored = Path(*arguments), [], {}
    with contextlib.ExitStack() as stack:
        stack.enter_context(distributed.process_group())
        stack.enter_context(without_batch_statistics())
        stack.enter_context(patch.object(distributed, "process_group", contextlib.nullcontext))
        stack.enter_context(noting(Trainer, "step", lambda _, step, __: events.append(f"step {step}")))
        stack.enter_context(noting(Evaluator, "measure", lambda _, truth, __: images.extend(truth.image_ids.tolist())))
        stack.enter_context(noting(torch.distributed, "broadcast", require_contiguous))
        for collective in ("all_gather_object", "gather_object", "broadcast_object_list"):
            stack.enter_context(noting(torch.distributed, collective, lambda *_: events.append("pickle")))
        for name, command in json.loads((folder / "commands.json").read_text()).items():
            images = scored[name] = []
            assert main(command) == 0
        totals, rank = Totals(), distributed.rank()
        sums = [totals([(name, np.array(value)) for name, value in step[rank].items()]) for step in LOSSES]
        seen = {"events": events, "scored": scored, "sums": sums, "densities": local_density(CLOUD, 0.25)}
    (folder / f"{rank}.json").write_text(json.dumps(seen, default=np.ndarray.tolist))


def wait_for_rank_0(arguments):
    """Rank 0 works alone until the FILE exists."""

    def work():
        print("working alone", flush=True, file=sys.stderr)
        while not Path(*arguments).exists():
            time.sleep(0.01)

    with logging_to_terminal(everything=os.environ["RANK"] == "0"), distributed.process_group():
        distributed.barrier()
        distributed.on_main(work)


def read_files(paths):
    """Prints which rank read each."""
    with distributed.process_group(), FileMemo().in_use():
        print([facts["reader"] for facts in facts_of(paths, {"reader": lambda *_: distributed.rank()})])


def see_the_cache_late(arguments):
    """Each rank has its own folder, as if on its own machine. Rank 1's gets rank 0's files late, if at all."""
    folder, arrives, rank = Path(arguments[0]), arguments[1] == "True", os.environ["RANK"]
    (folder / rank).mkdir()
    os.chdir(folder / rank)
    files._SECONDS_TO_APPEAR = 60 if arrives else 1
    artifact = Artifact("work", {}, alone(lambda entry: (entry / "result").write_text("made")))
    with distributed.process_group():
        if arrives and rank == "1":
            threading.Timer(0.5, os.symlink, [folder / "0/cache", folder / "1/cache"]).start()
        print((Cache(Path("cache"), Path("notes"), CachePolicy()).run(artifact) / "result").read_text())


def hang_in_ddp(arguments):
    """Every rank stays in its constructor, as when NCCL cannot connect."""
    with patch("sgg.engine.trainer.DistributedDataParallel", lambda *_, **__: time.sleep(600)):
        return main(arguments)
