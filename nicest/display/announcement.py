"""The first line of a run's log, which says what it really runs on."""

import logging
from pathlib import Path

import torch

from nicest.build.runtime import build_runtime
from nicest.config import Config
from nicest.config.loader import locate_recipe
from nicest.display.logs import log_to_file
from nicest.run.file_names import LOG_FILE
from sgg import distributed

logger = logging.getLogger(__name__)


def start_log(folder: Path | None, cfg: Config, source: Path | None, *, of_table: bool = False) -> None:
    """Log to a file in any `folder` too. `source` is the file that the settings came from."""
    if folder:
        log_to_file(folder / LOG_FILE)
    runtime = build_runtime(cfg)
    device = str(runtime.device)
    if runtime.device.type == "cuda":
        device += f" ({torch.cuda.get_device_name(runtime.device)})"
    elif not cfg.MODEL.DEVICE:
        device += " (torch finds no GPU that it can use)"
    logger.info(
        "device: %s, precision: %s, ranks: %d, config: %s",
        device,
        "each row's own" if of_table else cfg.DTYPE if runtime.mixed_precision else "float32",
        distributed.world_size(),
        locate_recipe(source).resolve() if source else "the defaults",
    )
