"""The training loop. It knows no model, method or data set."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from sgg.engine.runtime import Runtime
from sgg.engine.schedule import Schedule
from sgg.errors import UserError, blame
from sgg.files import atomically

STEPS_BETWEEN_LOGS = 20
MAX_OVERFLOWS_IN_A_ROW = 25  # the loss scale halves at each, from 2**16

Item = TypeVar("Item")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validation:
    run: Callable[[], dict[str, float]]  # metrics in percent
    steers: str  # the one that a plateau schedule follows
    period: int


@dataclass
class Trainer(Generic[Item]):
    name: str
    module: nn.Module  # takes an item and gives named losses
    batches: Callable[[Sequence[int]], Iterable[Item]]  # the items of some steps
    optimizer: torch.optim.Optimizer
    schedule: Schedule
    validation: Validation | None
    clip_norm: float
    checkpoint_period: int
    seed: int
    runtime: Runtime

    def __post_init__(self) -> None:
        self._scaler = torch.amp.GradScaler(self.runtime.device.type, enabled=self.runtime.dtype == torch.float16)
        self._peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        self._overflows = 0

    def run(self, checkpoint: Path, board_folder: Path) -> None:
        """Train to the end of the schedule, going on from `checkpoint` if it exists."""
        start, total = self._restore(checkpoint) if checkpoint.exists() else 0, self.schedule.steps
        logger.info("%s: training for at most %d steps, from step %d", self.name, total, start)
        progress = tqdm(desc=self.name, total=total, initial=start, unit="step", leave=False, disable=None)
        with progress, SummaryWriter(board_folder, purge_step=start + 1) as board:
            self.module.train()
            for step, item in enumerate(self.batches(range(start, total)), start + 1):
                losses = self._step(step, item)
                progress.update()
                if step % STEPS_BETWEEN_LOGS == 0 or step == total:
                    progress.set_postfix(losses, refresh=False)
                    rate = {"learning_rate": self.optimizer.param_groups[0]["lr"]}
                    self._record(board, logging.DEBUG, "train", step, losses | rate)
                if self.validation and (step % self.validation.period == 0 or step == total):
                    metrics = self.validation.run()
                    self.module.train()
                    self._record(board, logging.INFO, "val", step, metrics)
                    self.schedule.decay.observe(metrics[self.validation.steers] / 100)
                if self.schedule.decay.finished:
                    logger.info("%s: validation has stopped improving, so training ends at step %d", self.name, step)
                    break
                if step % self.checkpoint_period == 0:
                    self._save(checkpoint, step)

    def _step(self, step: int, item: Item) -> dict[str, float]:
        # Seeding each step makes a resumed run draw what an unbroken one would.
        torch.manual_seed(int(np.random.SeedSequence([self.seed, step]).generate_state(1)[0]))
        for group, peak in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * self.schedule.factor(step - 1)
        with self.runtime.autocast():
            losses = self.module(item)
        self.optimizer.zero_grad()
        self._scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        self._scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.module.parameters(), self.clip_norm or math.inf)
        named = {**losses, "gradient_norm": norm}
        values = dict(zip(named, torch.stack(list(named.values())).tolist(), strict=True))
        self._require_finite(step, values)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        return values

    def _require_finite(self, step: int, values: dict[str, float]) -> None:
        """In float16 the scaler skips a step that overflowed, so only a long run of them is a failure."""
        broken = [f"{name} is {value}" for name, value in values.items() if not math.isfinite(value)]
        self._overflows = self._overflows + 1 if broken else 0
        if self._overflows > (MAX_OVERFLOWS_IN_A_ROW if self._scaler.is_enabled() else 0):
            raise UserError(f"{self.name} diverged at step {step}: {', '.join(broken)}; lower SOLVER.BASE_LR")

    def _record(self, board: SummaryWriter, level: int, kind: str, step: int, values: dict[str, float]) -> None:
        text = "  ".join(f"{name} {value:.4g}" for name, value in values.items())
        logger.log(level, "%s: step %d  %s  %s", self.name, step, kind, text)
        for name, value in values.items():
            board.add_scalar(f"{kind}/{name}", value, step)

    def _save(self, path: Path, step: int) -> None:
        state = {
            "step": step,
            "module": self.module.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
            "decay": self.schedule.decay.state,
        }
        with atomically(path) as scratch, scratch.open("wb") as file:
            torch.save(state, file)

    def _restore(self, path: Path) -> int:
        with blame(path, RuntimeError, UnpicklingError, EOFError):
            state = torch.load(path, map_location="cpu", weights_only=True)
        self.module.load_state_dict(state["module"])
        self.optimizer.load_state_dict(state["optimizer"])
        self._scaler.load_state_dict(state["scaler"])
        self.schedule.decay.state = state["decay"]
        return int(state["step"])
