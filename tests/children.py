"""Commands in real processes that start at once, since they are forked from a server that has imported torch."""

import multiprocessing
import os
import resource
import socket
import sys
import time
from dataclasses import dataclass
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

import timm
import torch
from helpers import ROOT, TINY, Run, as_arguments, seeded_timm

from nicest.cli import main
from sgg.features import store

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["warmed_up"])
_LOOPBACK = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}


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

    def result(self, seconds=240):
        self.process.join(seconds)
        code = self.process.exitcode
        self.process.kill()
        return Run(code, self.log.with_suffix(".out").read_text(), self.log.read_text())


def start(arguments, logs, environment=None, limits=None, program=main):
    """`program` takes the arguments and gives the exit code."""
    log = logs / f"{uuid4().hex}.log"
    log.touch()
    log.with_suffix(".out").touch()
    job = program, list(map(str, arguments)), log, _LOOPBACK | (environment or {}), limits or {}
    with patch.dict(os.environ, PYTHONPATH=f"{ROOT}{os.pathsep}{ROOT / 'tests'}"):  # the server ignores sys.path
        forkserver.ensure_running()
    process = _CONTEXT.Process(target=_run, args=job)
    process.start()
    return Child(process, log)


def start_ranks(ranks, arguments, logs, environment=None, **options):
    """One child for each rank."""
    world = {"WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), **(environment or {})}
    return [start(arguments, logs, world | {"RANK": rank, "LOCAL_RANK": rank}, **options) for rank in range(ranks)]


def training_command(data, output, settings=None):
    settings = {**TINY, "DATASETS.DIR": data, "OUTPUT_DIR": output, **(settings or {})}
    return ["train_net", "--config-file", ROOT / "configs/boxes/baseline.yaml", *as_arguments(settings)]


def start_training(data, output, settings=None, ranks=1, limits=None):
    return start_ranks(ranks, training_command(data, output, settings), output.parent, limits=limits)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _run(program, arguments, log, environment, limits):
    os.environ.update({name: str(value) for name, value in environment.items()})
    for stream, path in ((sys.stdout, log.with_suffix(".out")), (sys.stderr, log)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), stream.fileno())  # its own children write there too
    torch.set_num_threads(1)
    os.fsync = lambda descriptor: None  # a kill loses nothing by it, as only a power cut would
    timm.create_model, store.SECONDS_BETWEEN_SAVES = seeded_timm([]), 0.05
    for kind, limit in limits.items():
        resource.setrlimit(kind, (limit, limit))
    sys.exit(program(arguments))
