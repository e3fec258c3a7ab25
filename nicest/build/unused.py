"""Telling a user of the KEY VALUE pairs on a command line that change nothing.

A command that reads its settings at once records them, and refuses the others. A run reads most of its own only when
a stage is made, if ever, so for those it goes by the rules of nicest.config.unread. It warns and goes on, since one
command line often serves two commands.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from nicest.build.registry import METRICS, REGISTRIES, keys_used
from nicest.compat import settings as compat
from nicest.config import Config, Work
from nicest.config.node import values_of
from nicest.config.schema import is_under
from nicest.config.unread import ANY_WORK, unread_keys
from sgg.errors import UserError

logger = logging.getLogger(__name__)


@contextmanager
def all_of_them_read(options: Sequence[str], command: str) -> Iterator[None]:
    """Refuse the `options` that neither the block nor a part that it builds reads."""
    with keys_used() as used:
        yield
    if unread := [key for key in options[::2] if not is_under(key, *used)]:
        raise UserError(f"{command} does not read {', '.join(unread)}, so it would change nothing")


def name_unread(cfg: Config, options: Sequence[str], work: Work = ANY_WORK, also: Iterable[str] = ()) -> None:
    """Warn of the `options` that a run which does `work` never reads, or that are among the keys in `also`."""
    unread = unread_keys(values_of(cfg), work).union(also)
    if named := [key for key in dict.fromkeys(options[::2]) if key in unread or compat.changes_nothing(key)]:
        logger.warning("this run does not read %s", ", ".join(named))


def keys_of_absent_parts(used: set[str]) -> set[str]:
    """Given the `keys_used` to set a run up. Metrics are left out, as they are built only when a split is scored."""
    parts = [part for registry in REGISTRIES if registry is not METRICS for part in registry.parts.values()]
    return {key for part in parts for key in part.settings} - used
