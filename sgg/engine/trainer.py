"""The training loop. It knows no model, method or data set."""

import io
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, Generic, TypeVar
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sgg import distributed
from sgg.engine.metric_logger import MetricLogger, logged_scalars
from sgg.engine.schedule import Schedule
from sgg.engine.totals import Totals
from sgg.errors import UserError, blame, check_format
from sgg.files import remove_half_written, write_bytes
from sgg.process import interrupts
from sgg.process.progress import progress
from sgg.process.runtime import Runtime
from sgg.transfers import to_host

FORMAT_VERSION = 1
STEPS_BETWEEN_LOGS = 20
MAX_OVERFLOWS_IN_A_ROW = 25  # the loss scale halves at each, from 2**16
_SIGNALS = "signals received"  # they are counted along with the losses

Item = TypeVar("Item")
Step = Sequence[tuple[Item, float]]  # this rank's microbatches, each with its share of the batch's images

logger = logging.getLogger(__name__)


class TrainingModule(nn.Module):
    """Holds all that trains. Its `forward` takes a microbatch and returns named losses, which are summed.

    A vector without a gradient is a statistic for `after_step`, which gets it as an array. It is not logged.
    """

    def before_step(self, step: int) -> None:
        """Called before each step, which is counted from 1."""

    def after_step(self, losses: dict[str, Any]) -> None:
        """Called after each optimizer step with the whole batch's losses, which are the same on every rank."""

    def take_weights_to_score(self) -> Callable[[], object]:
        """Take on the weights that are validated and kept, if others train. Gives a function that undoes it."""
        return lambda: None

    def state_to_keep(self) -> dict[str, Tensor]:
        """What it takes to bring back the model of this step."""
        return self.state_dict()


@dataclass(frozen=True)
class Validation:
    run: Callable[[], dict[str, float]]  # metrics in percent
    monitor: str  # the metric that a plateau schedule follows
    period: int
    keep_best: str = ""  # the metric that chooses the weights which training ends with; the last step's if empty


@dataclass
class Trainer(Generic[Item]):
    name: str
    module: TrainingModule
    batches: Callable[[Sequence[int]], Iterable[Step[Item]]]  # loads the given steps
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
        self._weights = list(self.module.parameters())
        self._overflows = 0
        self._best: dict[str, Any] = {}  # the score, step and weights of the best validation so far
        self._signals: list[int] = []
        self._totals = Totals()
        self._parallel = None
        if distributed.world_size() > 1:  # a task leaves some layers unused, such as the class decoder in PredCls
            distributed.barrier()  # rank 0 may come late, and DDP's own waits are kept short
            # NCCL connects at its first call, which is in here. None of torch's timeouts ends a hang in that.
            with distributed.watched(f"sharing the first weights of {self.name}"):
                self._parallel = DistributedDataParallel(self.module, find_unused_parameters=True)

    def run(self, checkpoint: Path, board_folder: Path) -> int:
        """Train to the end of the schedule, going on from `checkpoint` if it exists. A signal saves it first.

        Returns the step whose weights the module ends with.
        """
        step = self._restore(checkpoint) if distributed.on_main(checkpoint.exists) else 0
        total = self.schedule.steps
        distributed.on_main(partial(remove_half_written, checkpoint.parent))
        logger.info("%s: training for at most %d steps, from step %d", self.name, total, step)
        batches = iter(progress(self.batches(range(step, total)), self.name, total, step))
        with MetricLogger(self.name, board_folder, step) as metric_logger:
            while self._validate(step, metric_logger) and step < total:
                self.module.train()
                with interrupts.held(self._signals):
                    step = self._train(step, batches, metric_logger, checkpoint)
                signals = list(chain(*distributed.all_gather(self._signals)))
                if signals:
                    raise interrupts.Interrupted(signals[0])
        if self._best:
            logger.info("%s: keeping step %d, which was best on validation", self.name, self._best["step"])
            self.module.load_state_dict(self._best["weights"], strict=False)
            return self._best["step"]
        self.module.take_weights_to_score()
        return step

    @property
    def best(self) -> tuple[int, float] | None:
        """The step whose weights were best on validation, and their score, if the best are kept."""
        return (self._best["step"], self._best["score"]) if self._best else None

    def _train(self, start: int, batches: Iterator[Step[Item]], metric_logger: MetricLogger, checkpoint: Path) -> int:
        """Train until the next validation, the end or a signal. Saves a checkpoint there, and returns the step."""
        for step in range(start + 1, self.schedule.steps + 1):
            with distributed.watched(f"step {step} of {self.name}"):
                losses, signalled = self.step(step, next(batches))
            if step % STEPS_BETWEEN_LOGS == 0 or step == self.schedule.steps:
                rate = {"learning_rate": self.optimizer.param_groups[0]["lr"]}
                metric_logger.record(logging.DEBUG, "train", step, losses | rate | logged_scalars())
            stops_here = signalled or step == self.schedule.steps or self._validation_is_due(step)
            if stops_here or step % self.checkpoint_period == 0:
                distributed.on_main(partial(self._save, checkpoint, step))
            if stops_here:
                break
        return step

    def _validation_is_due(self, step: int) -> bool:
        return bool(self.validation and step and (step % self.validation.period == 0 or step == self.schedule.steps))

    def _validate(self, step: int, metric_logger: MetricLogger) -> bool:
        """Validate if it is due. Returns whether training should go on."""
        if self.validation and self._validation_is_due(step):
            if self._parallel:  # each rank has its own running statistics, and rank 0's are the ones that are saved
                distributed.arrive()
                with distributed.watched(f"sharing the running statistics of {self.name}"):
                    for buffer in self.module.buffers():
                        shared = buffer.contiguous()  # NCCL takes no other layout
                        torch.distributed.broadcast(shared, 0)
                        buffer.copy_(shared)
            undo = self.module.take_weights_to_score()
            metrics = self.validation.run()
            if self.validation.keep_best:
                self._keep_if_best(step, metrics[self.validation.keep_best])
            undo()
            metric_logger.record(logging.INFO, "val", step, metrics)
            self.schedule.decay.observe(metrics[self.validation.monitor] / 100)
        if self.schedule.decay.finished:
            logger.info("%s: validation has stopped improving, so training ends at step %d", self.name, step)
        return not self.schedule.decay.finished

    def _keep_if_best(self, step: int, score: float) -> None:
        if not self._best or score > self._best["score"]:
            weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.module.state_to_keep().items()}
            self._best = {"score": float(score), "step": step, "weights": weights}

    def step(self, step: int, microbatches: Step[Item]) -> tuple[dict[str, float], bool]:
        """Take one optimizer step. Returns the whole batch's losses, and whether any rank has had a signal."""
        self.runtime.seed(seed_of_step(self.seed, step))
        for group, peak in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * self.schedule.factor(step - 1)
        self.optimizer.zero_grad()
        self.module.before_step(step)
        statistics = [buffer.clone() for buffer in self.module.buffers()] if self._scaler.is_enabled() else []
        own: list[tuple[str, Tensor]] = []
        distributed.arrive()  # DDP's first forward pass broadcasts the buffers
        for number, (item, share) in enumerate(microbatches, start=1):
            own += self._backward(item, share, last=number == len(microbatches)).items()
        self._scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self._weights, self.clip_norm or math.inf)

        names, tensors = zip(*own, strict=True)
        *fetched, norm = to_host(*tensors, norm)  # the step's only wait for the device
        values = [tensor.double().numpy() for tensor in fetched]
        totals = self._totals([*zip(names, values, strict=True), (_SIGNALS, np.array(len(self._signals)))])
        signalled = bool(totals.pop(_SIGNALS))
        losses = {name: float(total) for name, total in totals.items() if not total.ndim}
        figures = losses | {"gradient_norm": float(norm)}
        self._require_finite(step, figures)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        if self._overflows:  # the scaler skipped the step, but the forward pass has spoilt the running statistics
            for buffer, before in zip(self.module.buffers(), statistics, strict=True):
                buffer.copy_(before)
        else:
            self.module.after_step(totals | losses)
        return figures, signalled

    def _backward(self, item: Item, share: float, *, last: bool) -> dict[str, Tensor]:
        """Accumulate one microbatch's gradient, and return its share of the losses and statistics.

        The last one's backward pass also averages the gradient over the ranks.
        """
        with self._parallel.no_sync() if self._parallel and not last else nullcontext():
            with self.runtime.autocast():
                results = (self._parallel or self.module)(item)
            if unreduced := [name for name, value in results.items() if value.ndim and value.requires_grad]:
                raise UserError(f"{unreduced[0]} is not one number; average a loss, or detach a statistic")
            losses = {name: value for name, value in results.items() if not value.ndim}
            shares = torch.stack(list(losses.values())) * share
            if last:
                distributed.arrive()
            self._scaler.scale(shares.sum() * distributed.world_size()).backward()
        vectors = {name: value.detach() * share for name, value in results.items() if name not in losses}
        return dict(zip(losses, shares.detach(), strict=True)) | vectors

    def _require_finite(self, step: int, values: dict[str, float]) -> None:
        """In float16 the scaler skips a step that overflowed, so only a long run of them is a failure."""
        broken = [f"{name} is {value}" for name, value in values.items() if not math.isfinite(value)]
        self._overflows = self._overflows + 1 if broken else 0
        if self._overflows > (MAX_OVERFLOWS_IN_A_ROW if self._scaler.is_enabled() else 0):
            raise UserError(f"{self.name} diverged at step {step}: {', '.join(broken)}; lower SOLVER.BASE_LR")

    def _save(self, path: Path, step: int) -> None:
        """It is saved before the step's validation, so a resumed run starts with that validation."""
        state: dict[str, Any] = {"format": FORMAT_VERSION, "step": step, "decay": self.schedule.decay.state}
        state["best"] = self._best
        state |= {name: part.state_dict() for name, part in self._stateful().items()}
        buffer = io.BytesIO()  # torch's own writer would hide why a write failed
        torch.save(state, buffer)
        write_bytes(path, buffer.getbuffer())

    def _restore(self, path: Path) -> int:
        try:
            with ZipFile(path) as archive:
                is_damaged = bool(archive.testzip())  # torch reads on past a wrong checksum
        except BadZipFile:
            is_damaged = True
        if is_damaged:
            logger.info("%s: %s is damaged, so training starts again", self.name, path)
            return 0
        with blame(path, RuntimeError, UnpicklingError, EOFError, KeyError):
            state = torch.load(path, map_location="cpu", weights_only=True)
            check_format(state["format"], FORMAT_VERSION)
            for name, part in self._stateful().items():
                part.load_state_dict(state[name])
        self.schedule.decay.state, self._best = state["decay"], state.get("best", {})
        return int(state["step"])

    def _stateful(self) -> dict[str, Any]:
        return {"module": self.module, "optimizer": self.optimizer, "scaler": self._scaler}


def seed_of_step(seed: int, step: int) -> int:
    """Seeding each step makes a resumed run draw what an unbroken one would."""
    return int(np.random.SeedSequence([seed, step, distributed.rank()]).generate_state(1)[0])
