"""Notices a rank that has stalled, names it, and ends the job.

torch's timeouts cannot do that. They name no host or line, run on while a job is suspended, and miss a hang while NCCL
connects. Nor can one be short, since ranks rightly wait for hours while rank 0 works alone or waits for another run's
work. So each rank reports how far it has come, and every rank judges the reports.
"""

import json
import logging
import os
import socket
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from itertools import count
from typing import TYPE_CHECKING, NoReturn, Self

from sgg.errors import UserError

if TYPE_CHECKING:
    from torch.distributed import Store

LIMIT_VARIABLE = "NICEST_STALL_SECONDS"
_CHECKS_PER_LIMIT = 20  # time is counted in checks, so that it stands still while the whole job is suspended
_HEAD_START_OF_RANK_0 = 4  # checks; it writes the log, so the others speak only if it cannot
_LIBRARIES = {*sys.stdlib_module_names, "torch"}

logger = logging.getLogger(__name__)


def stall_seconds() -> int:
    text = os.environ.get(LIMIT_VARIABLE, "300")
    if not text.isdecimal() or not int(text):
        raise UserError(f"{LIMIT_VARIABLE} must be a whole number of seconds from 1, not {text!r}")
    return int(text)


@dataclass(frozen=True)
class _Report:
    name: str
    heartbeat: int
    arrivals: int
    task: str
    place: str  # in the main thread's code


class Watchdog:
    """The main thread keeps two attributes current.

    Attributes:
        arrivals: How many collectives this rank has reached. The ranks with the fewest hold up the others.
        task: The short piece of work that it is in, such as a training step. Empty in work that may take any time.
    """

    def __init__(self, store: "Store", rank: int, world_size: int, seconds: int) -> None:
        self.arrivals, self.task = 0, ""
        self._store, self._rank, self._seconds = store, rank, seconds
        self._keys = [f"nicest/watchdog/{one}" for one in range(world_size)]
        self._heartbeats, self._stopped = count(), threading.Event()
        # Two threads, since a call to the store never returns if its machine is the one that has stalled.
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._keep_reporting, self._judge)]

    def __enter__(self) -> Self:
        self._reports = self._exchange_reports()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(self._seconds)

    def _keep_reporting(self) -> None:
        while not self._stopped.wait(self._seconds / _CHECKS_PER_LIMIT):
            with suppress(RuntimeError):  # if the store is gone for good, `_judge` sees that as silence
                self._reports = self._exchange_reports()

    def _exchange_reports(self) -> list[_Report]:
        name = f"rank {self._rank} (process {os.getpid()} on {socket.gethostname()})"
        own = _Report(name, next(self._heartbeats), self.arrivals, self.task, _place_of_main_thread())
        self._store.set(self._keys[self._rank], json.dumps(astuple(own)))
        return [_Report(*json.loads(text)) for text in self._store.multi_get(self._keys)]

    def _judge(self) -> None:
        limit = _CHECKS_PER_LIMIT + (_HEAD_START_OF_RANK_0 if self._rank else 0)
        before, silent, still = self._reports, [0] * len(self._keys), 0
        while not self._stopped.wait(self._seconds / _CHECKS_PER_LIMIT):
            now = self._reports
            silent = [
                checks + 1 if new.heartbeat == old.heartbeat else 0
                for checks, new, old in zip(silent, now, before, strict=True)
            ]
            still = still + 1 if _progress(now) == _progress(before) else 0
            before = now
            if silent[self._rank] >= limit:  # even its own reports do not come back, and rank 0's machine keeps them
                self._end_job([f"{now[0].name} or its machine does not answer"])
            if lost := [report for report, checks in zip(now, silent, strict=True) if checks >= limit]:
                self._end_job([f"{report.name} does not answer" for report in lost])
            if still == limit:
                self._judge_standstill(now)

    def _judge_standstill(self, reports: Sequence[_Report]) -> None:
        fewest = min(report.arrivals for report in reports)
        last = [report for report in reports if report.arrivals == fewest]
        if stuck := [report for report in last if report.task]:
            self._end_job([f"{report.name} is stuck in {report.task}, at {report.place}" for report in stuck])
        if len(last) < len(reports):
            awaited = "; ".join(f"{report.name}, at {report.place}" for report in last)
            logger.info("the other ranks have waited %d s, and go on waiting, for %s", self._seconds, awaited)

    def _end_job(self, causes: Sequence[str]) -> NoReturn:
        """No exception can reach a main thread that waits inside gloo, NCCL or CUDA."""
        advice = f"the same command goes on from the last save, and {LIMIT_VARIABLE} sets the limit"
        logger.error("error: no progress for %d s: %s; %s", self._seconds, "; ".join(causes), advice)
        os._exit(1)


def _progress(reports: Sequence[_Report]) -> list[tuple[int, str]]:
    return [(report.arrivals, report.task) for report in reports]


def _place_of_main_thread() -> str:
    """Its innermost line outside Python's and torch's own code."""
    innermost = sys._current_frames()[threading.main_thread().ident or 0]
    for frame, line in traceback.walk_stack(innermost):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            return f"{frame.f_code.co_filename}:{line}"
    return "an unknown line"
