"""What a setting is, and the one table of them all. nicest declares the shared ones, and each part its own."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from enum import Flag, auto
from typing import Any

from sgg.errors import UserError

HEAD = "MODEL.ROI_RELATION_HEAD"
NOT_NEGATIVE, POSITIVE, SHARE, WIDTH = (0, math.inf), (1, math.inf), (0, 1), (1, 2**16)
ABOVE_ZERO = (1e-9, 1e9)


class Work(Flag):
    """What reads a setting. A cached result depends on the settings of the work that makes it."""

    RUNNING = auto()  # where and how fast a run computes, which changes no result
    DATA = auto()  # which images and labels there are; the cache goes by their contents instead
    TRAIN_FEATURES = auto()  # the frozen half describes boxes
    TEST_FEATURES = auto()
    TRAIN_DETECTION = auto()  # the frozen half finds boxes
    TEST_DETECTION = auto()
    DETECTOR_TRAINING = auto()
    MODEL = auto()  # the layers of a relation model
    NAME_VECTORS = auto()  # what its embeddings start from; the cache goes by the vectors instead
    TRAINING = auto()  # the solver, of any model
    HOOKS = auto()  # of a training
    SAMPLING = auto()  # of a step's images and pairs
    LOSS = auto()  # of the baseline and nice stages
    CLEANING = auto()
    JUDGING = auto()  # of labels, and of a cleaner's proposals
    LATER_STAGES = auto()  # those that may go on from the baseline
    VALIDATION = auto()
    INFERENCE = auto()  # what a trained model says of a pair, as a teacher too
    PREDICTING = auto()  # from there to an image's triplets
    SCORING = auto()
    EXTRA_METRICS = auto()
    ITS_PART = auto()  # any work that uses the part which declares the setting; if no part does, any work

    FEATURES = TRAIN_FEATURES | TEST_FEATURES
    DETECTION = TRAIN_DETECTION | TEST_DETECTION


@dataclass(frozen=True)
class Setting:
    """Declare one config key.

    Attributes:
        default: Its value unless a config sets it. It also fixes the type. An empty list holds text.
        help: What it does, in a few words.
        within: The least and the most of a number, or of each in a list.
        read_by: The work that is done again when it changes. By default it is all that uses its part.
        or_minus_one: -1 is allowed beside `within`, and `help` says what that stands for.
        choices: The texts that are allowed, or a function that gives the names of registered parts.
        length: The least and the most items of a list.
        names_file: It names a file or a folder, whose contents count in the cache in place of its path.
        binds: A checkpoint is refused under another value than it was trained with.
    """

    default: bool | int | float | str | list[Any]
    help: str = ""
    within: tuple[float, float] = (-math.inf, math.inf)
    _: KW_ONLY
    read_by: Work = Work.ITS_PART
    or_minus_one: bool = False
    choices: Collection[str] | Callable[[], Collection[str]] = ()
    length: tuple[float, float] = NOT_NEGATIVE
    names_file: bool = False
    binds: bool = False

    def check(self, key: str, value: Any) -> None:
        if value == self.default or (self.or_minus_one and value == -1):
            return
        if isinstance(value, list) and not self.length[0] <= len(value) <= self.length[1]:
            least, most = self.length
            if least != most:
                raise UserError(f"{key} lists {len(value) or 'nothing'}, but takes {_described(least, most)}")
            raise UserError(f"{key} takes {least} {'value' if least == 1 else 'values'}, not {len(value)}")
        for item in value if isinstance(value, list) else [value]:
            self._check_one(key, item)

    def _check_one(self, key: str, value: Any) -> None:
        if callable(self.choices):
            if value not in self.choices():
                names = ", ".join([*self.choices(), "a name from --plugin FILE"])
                raise UserError(f"{key} must be one of {names}, not {value!r}")
        elif self.choices and value not in self.choices:
            raise UserError(f"{key} must be one of {', '.join(self.choices)}, not {value!r}")
        if isinstance(value, int | float) and not self.within[0] <= value <= self.within[1]:
            other = ", or -1" if self.or_minus_one else ""
            raise UserError(f"{key} must be {_described(*self.within)}{other}, not {value}")


SCHEMA: dict[str, Setting] = {}  # by dotted key


def section(name: str, read_by: Work = Work.ITS_PART, **settings: Setting) -> dict[str, Setting]:
    """Settings by dotted key. `read_by` holds for those that name no work of their own."""
    return {
        f"{name}.{key}" if name else key: replace(setting, read_by=read_by)
        if setting.read_by is Work.ITS_PART
        else setting
        for key, setting in settings.items()
    }


def declare(settings: Mapping[str, Setting]) -> None:
    """Add keys to the schema. Two parts may declare one key alike."""
    for key, setting in settings.items():
        if not isinstance(setting.default, bool | int | float | str | list):
            raise UserError(f"the default of {key} must be a number, text, a list, True or False")
        if SCHEMA.get(key) == setting:
            continue
        for taken in SCHEMA:
            if is_under(key, taken) or is_under(taken, key):
                raise UserError(f"the key {key} clashes with the setting {taken}")
        SCHEMA[key] = setting


def is_under(key: str, *names: str) -> bool:
    """Whether `key` is one of the named keys, or lies in one of the named sections."""
    while key not in names:
        key, dot, _ = key.rpartition(".")
        if not dot:
            return False
    return True


def keys_under(*names: str) -> set[str]:
    """The schema's keys of which `is_under` holds."""
    prefixes = tuple(f"{name}." for name in names)
    return {key for key in SCHEMA if f"{key}.".startswith(prefixes)}


def _described(least: float, most: float) -> str:
    return f"at least {least}" if most == math.inf else f"between {least} and {most}"
