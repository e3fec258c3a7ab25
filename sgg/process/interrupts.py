"""Ctrl-C and SIGTERM, which a scheduler sends before it pre-empts a job."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import FrameType


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


@contextmanager
def raised() -> Iterator[None]:
    """Either signal raises Interrupted at once."""
    with _handled(_stop):
        yield


@contextmanager
def held(received: list[int]) -> Iterator[None]:
    """Signals are only added to `received`, so that the work can stop where it is safe. A third Ctrl-C stops now.

    Outside `raised` it does nothing, since the signals then belong to another program.
    """

    def note(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and received.count(number) >= 2:  # under torchrun the first arrives twice
            raise Interrupted(number)
        received.append(number)

    with _handled(note) if signal.getsignal(signal.SIGTERM) is _stop else nullcontext():
        yield


def _stop(number: int, frame: FrameType | None) -> None:
    raise Interrupted(number)


@contextmanager
def _handled(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = [signal.signal(number, handler) for number in numbers]
    try:
        yield
    finally:
        for number, previous in zip(numbers, before, strict=True):
            signal.signal(number, previous)
