"""Loading what `save_pretrained` wrote: quietly, whole, and without running any code that the folder holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from sgg.errors import UserError, blame


@contextmanager
def loading(subject: str) -> Iterator[None]:
    """Blame `subject` for a failure, and hide the progress bar and the report that transformers would print."""
    from transformers.utils import logging  # transformers takes seconds to import

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with blame(subject, SafetensorError, RuntimeError, KeyError):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load(auto_class: Any, folder: Path, **options: Any) -> Any:
    """By default transformers would ask on the terminal whether to run the folder's own code."""
    return auto_class.from_pretrained(folder, trust_remote_code=False, **options)


def load_network(auto_class: Any, folder: Path, *, unused: tuple[str, ...] = (), **options: Any) -> Any:
    """Frozen. transformers would leave missing weights random, which only those under an `unused` prefix may be."""
    network, report = load(auto_class, folder, output_loading_info=True, **options)
    missing = [name for name in report["missing_keys"] if not name.startswith(unused)]
    if missing:
        raise UserError(f"its weights lack {min(missing)}")
    return network.requires_grad_(False).eval()
