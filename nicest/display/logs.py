"""Where log lines go."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from sgg import distributed

_LOGGERS = [logging.getLogger(package) for package in ("sgg", "nice", "nist", "nicest")]


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


class _LogFile(logging.FileHandler):
    def flush(self) -> None:
        """A full disk loses log lines silently. The error comes from the first output that cannot be written."""
        with suppress(OSError):
            super().flush()

    def handleError(self, record: logging.LogRecord) -> None:
        pass


@contextmanager
def logging_to_terminal(*, everything: bool) -> Iterator[None]:
    """Log to the terminal during one command, and close the files that `log_to_file` opened when it ends.

    Without `everything`, only errors are logged. That is for the ranks other than 0.
    """
    for logger in _LOGGERS:
        logger.setLevel(logging.DEBUG if everything else logging.ERROR)
        logger.propagate = False
        logger.addHandler(_AboveProgressBars(logging.INFO))
    try:
        yield
    finally:
        for logger in _LOGGERS:
            logger.setLevel(logging.NOTSET)
            logger.propagate = True
            while logger.handlers:
                with suppress(OSError):
                    logger.handlers.pop().close()


def log_to_file(path: Path) -> None:
    """Append every line to `path`, the training losses too."""
    if not distributed.is_main():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for logger in _LOGGERS:
        logger.addHandler(handler)
