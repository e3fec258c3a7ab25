"""Telling a user of the KEY VALUE pairs on a command line that change nothing."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from nicest.compat import settings as compat
from sgg.config.node import keys_used
from sgg.config.schema import SCHEMA, Work, is_under
from sgg.errors import UserError

logger = logging.getLogger(__name__)


@contextmanager
def all_of_them_read(options: Sequence[str], command: str) -> Iterator[None]:
    """Refuse the `options` that neither the block nor a part that it builds reads."""
    with keys_used() as used:
        yield
    if unread := [key for key in options[::2] if not is_under(key, *used)]:
        raise UserError(f"{command} does not read {', '.join(unread)}, so it would change nothing")


def name_unread(keys: Sequence[str], used: Collection[str], read_later: Work = Work.RUNNING) -> None:
    """Warn of the given `keys` that are not among those `used` so far. One command line often serves two commands."""
    unread = [key for key in keys if key in SCHEMA and key not in used and not SCHEMA[key].read_by & read_later]
    if named := [key for key in keys if key in unread or compat.changes_nothing(key)]:
        logger.warning("this run does not read %s", ", ".join(named))
