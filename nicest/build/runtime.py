"""Builds the Runtime."""

import os

import torch

from nicest.build.gpu_support import require_kernels_for, require_no_idle_gpu
from nicest.config import Config
from sgg import distributed
from sgg.errors import UserError, blame
from sgg.process.runtime import Runtime


def build_runtime(cfg: Config) -> Runtime:
    return Runtime(
        device=choose_device(cfg.MODEL.DEVICE),
        dtype=getattr(torch, cfg.DTYPE),
        workers=cfg.DATALOADER.NUM_WORKERS,
        test_batch_size=cfg.TEST.IMS_PER_BATCH,
        microbatch_size=cfg.SOLVER.IMS_PER_PASS,
    )


def choose_device(name: str) -> torch.device:
    """Give this rank's device for a MODEL.DEVICE. An empty one takes a GPU if the machine has any."""
    if (not name or name.startswith("cuda")) and not torch.cuda.is_available():
        require_no_idle_gpu()
        name = name or "cpu"
    name = name or "cuda"
    if name.startswith("cuda") and distributed.world_size() > 1:
        name = _own_gpu(name)
    with distributed.watched(f"starting {name}"):  # a faulty GPU hangs here
        with blame(f"MODEL.DEVICE {name} cannot be used", RuntimeError, AssertionError, ImportError):
            device = torch.empty(0, device=name).device  # it launches no kernel
        if device.type == "cuda":
            require_kernels_for(device)
            torch.cuda.set_device(device)
    return device


def _own_gpu(name: str) -> str:
    """NCCL cannot join two processes on one GPU."""
    processes, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count() if name == "cuda" else 1
    if processes > gpus > 0:
        raise UserError(
            f"{processes} processes on this machine need a GPU each, but MODEL.DEVICE {name} gives them {gpus}; "
            "lower --nproc-per-node, or set MODEL.DEVICE cpu"
        )
    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name
