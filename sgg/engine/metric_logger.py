"""A training run's figures, in the log and on TensorBoard."""

import logging
from pathlib import Path
from typing import Self

from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from sgg import distributed
from sgg.errors import UserError

logger = logging.getLogger(__name__)
_scalars: dict[str, float | Tensor] = {}


def log_scalar(name: str, value: float | Tensor) -> None:
    """Show a number beside the losses, in log.txt and on TensorBoard. Any part may call it during a training step.

    Every 20 steps, rank 0's latest value is written. A tensor is read only then, so the call waits for no device.
    """
    if isinstance(value, Tensor) and value.numel() != 1:
        raise UserError(f"log_scalar takes one number, but {name} has the shape {list(value.shape)}")
    _scalars[name] = value.detach() if isinstance(value, Tensor) else float(value)


def logged_scalars() -> dict[str, float]:
    """Those since the last call."""
    values = {name: float(value) for name, value in _scalars.items()}
    _scalars.clear()
    return values


class MetricLogger:
    def __init__(self, name: str, folder: Path, start: int) -> None:
        """Figures that an earlier attempt recorded after the step `start` are dropped."""
        self.name = name
        _scalars.clear()
        self._board = SummaryWriter(folder, purge_step=start + 1) if distributed.is_main() else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._board:
            self._board.close()

    def record(self, level: int, kind: str, step: int, values: dict[str, float]) -> None:
        text = "  ".join(f"{name} {value:.4g}" for name, value in values.items())
        logger.log(level, "%s: step %d  %s  %s", self.name, step, kind, text)
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(f"{kind}/{name}", value, step)
