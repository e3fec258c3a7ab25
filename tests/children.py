"""Commands in real processes that start at once, since they are forked from a server that has imported torch."""

import multiprocessing
import os
import resource
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import timm
import torch
from helpers import ROOT, TINY, Run, as_arguments, seeded_timm

from nicest.cli import main
from sgg.features import store

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["nicest.commands.train_net", "timm", "sklearn.cluster"])


@dataclass
class Child:
    process: multiprocessing.Process
    log: Path

    def wait_for(self, text):
        while text not in self.log.read_text():
            assert self.process.is_alive() or text in self.log.read_text(), self.log.read_text()
            time.sleep(0.005)
        return self

    def send(self, signal):
        os.kill(self.process.pid, signal)

    def result(self, seconds=120):
        self.process.join(seconds)
        code = self.process.exitcode
        self.process.kill()
        return Run(code, "", self.log.read_text())


def start(arguments, logs, environment=None, limits=None):
    log = logs / f"{uuid4().hex}.log"
    log.touch()
    process = _CONTEXT.Process(target=_run, args=(list(map(str, arguments)), log, environment or {}, limits or {}))
    process.start()
    return Child(process, log)


def start_training(data, output, settings=None, ranks=1, limits=None):
    """One child for each rank."""
    settings = {**TINY, "DATASETS.DIR": data, "OUTPUT_DIR": output, **(settings or {})}
    arguments = ["train_net", "--config-file", ROOT / "configs/boxes/baseline.yaml", *as_arguments(settings)]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        world = {"WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}
    return [start(arguments, output.parent, world | {"RANK": rank}, limits) for rank in range(ranks)]


def _run(arguments, log, environment, limits):
    os.environ.update({name: str(value) for name, value in environment.items()})
    sys.stderr = log.open("a", buffering=1)
    torch.set_num_threads(1)
    timm.create_model, store.SECONDS_BETWEEN_SAVES = seeded_timm([]), 0.05
    for kind, limit in limits.items():
        resource.setrlimit(kind, (limit, limit))
    sys.exit(main(arguments))
