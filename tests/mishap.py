"""A plug-in. In its 30th training step, rank 1 does what the variable MISHAP names, if anything."""

import atexit
import itertools
import os
import signal
import time
from pathlib import Path

from sgg import distributed
from sgg.engine.relation_training import RelationLosses

steps, original = itertools.count(1), RelationLosses.forward


def hang():
    time.sleep(600)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def lose_the_machine():
    for process in (os.getppid(), os.getpid()):  # the parent is its torchrun
        os.kill(process, signal.SIGKILL)


def forward(module, batch):
    if next(steps) == 30 and distributed.rank() == 1 and os.environ["MISHAP"]:
        {"hang": hang, "die": die, "lose the machine": lose_the_machine}[os.environ["MISHAP"]]()
    return original(module, batch)


def name_gloo_threads():
    """One that outlives Python aborts the process now and then, on a busy machine."""
    names = [path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")]
    print("gloo threads at exit:", [name for name in names if "gloo" in name])


RelationLosses.forward = forward
atexit.register(name_gloo_threads)
