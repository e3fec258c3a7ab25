"""Time and peak memory. Memory is read from Linux's /proc."""

import os
import re
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from time import perf_counter


def seconds(work: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = perf_counter) -> float:
    """The best of some runs."""
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def cost(work: Callable[[], object], process: int | str = "self") -> tuple[float, float]:
    """Seconds of one run, and the most megabytes that it added to a process. Mapped files do not count."""
    before = peak = _megabytes(process) if process == "self" else 0
    with ThreadPoolExecutor(1) as pool:
        timed = pool.submit(seconds, work, 1)
        while not wait([timed], 0.02).done:
            peak = max(peak, _megabytes(process))
    return timed.result(), peak - before


def cost_of_command(command: Sequence[object], folder: Path | None = None) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak megabytes, with its start-up. It runs in `folder`."""
    words, before = list(map(str, command)), _cpu_seconds_of_children()
    child = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def finish() -> None:
        _, log = child.communicate()
        if child.returncode:
            raise RuntimeError(log)

    elapsed, megabytes = cost(finish, child.pid)
    return elapsed, _cpu_seconds_of_children() - before, megabytes


def _cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _megabytes(process: int | str) -> float:
    with suppress(OSError):  # it may have just ended
        return sum(map(int, re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{process}/status").read_text()))) / 1024
    return 0
