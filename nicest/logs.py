"""Where log lines go."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

_LOGGERS = [logging.getLogger(package) for package in ("sgg", "nice", "nist", "nicest")]


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


@contextmanager
def logging_to_terminal() -> Iterator[None]:
    """For the length of one command. Handlers that `log_to_file` adds meanwhile are closed with it."""
    for logger in _LOGGERS:
        logger.setLevel(logging.DEBUG)
        logger.propagate = False
        logger.addHandler(_AboveProgressBars(logging.INFO))
    try:
        yield
    finally:
        for logger in _LOGGERS:
            while logger.handlers:
                logger.handlers.pop().close()


def log_to_file(path: Path) -> None:
    """Append every line to `path`, the training losses too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for logger in _LOGGERS:
        logger.addHandler(handler)
