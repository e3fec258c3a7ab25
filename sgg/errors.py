"""The one kind of error that a user is meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Something that the user can put right. The message is one line and names the cause."""


@contextmanager
def blame(subject: object, *kinds: type[Exception]) -> Iterator[None]:
    """Report a failure to read `subject` (a file, as a rule) as a UserError that names it."""
    expected: tuple[type[Exception], ...] = (OSError, ValueError, *kinds)
    try:
        yield
    except expected as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else getattr(error, "strerror", None) or error
        raise UserError(f"{subject}: {cause}") from error


def some_of(names: list[str], shown: int = 4) -> str:
    """A list that is short enough for one line."""
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def check_format(found: object, supported: int) -> None:
    if isinstance(found, bool) or not isinstance(found, int | float):
        raise UserError(f"'format' must be a number, such as {supported} without quotes, not {found!r}")
    if found > supported:
        raise UserError(f"format version {found} is newer than this release reads ({supported}); upgrade nicest")
