"""What a piece of work depends on: the settings that it reads, and the code that it runs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nicest.build.registry import CHOICES, Part, Usage
from nicest.build.source_code import Code, dotted_names, reached_from
from nicest.config import Config, Work, settings_under
from nicest.config.node import values_of
from nicest.config.schema import SCHEMA, is_under
from nicest.config.settings import SHARED
from sgg.files import file_fingerprint, fingerprint

Recipe = dict[str, Any]

# No key follows code into these. They compute nothing that a stage keeps, or its recipe holds what they give.
_BOOKKEEPING = (
    "nicest.build.keys",
    "nicest.build.plugins",
    "nicest.build.registry",
    "nicest.compat",
    "nicest.config",
    "nicest.display",
    "nicest.run.cache",
    "nicest.run.curves",
    "nicest.run.earlier_stores",
    "nicest.run.provenance",
    "nicest.run.records",
    "nicest.run.stages.scoring",  # only a test pass depends on it, and a schedule that validation steers
    "nicest.run.workspace",
    "sgg.engine.metric_logger",
    "sgg.errors",
    "sgg.files",
    "sgg.interrupts",
    "sgg.progress",
    "sgg.watchdog",
)
_OF_THE_TEST_DATA = (
    "DATASETS.COMMONEST",
    "DATASETS.NUM_VAL_IMAGES",
    "GROUPS",
    "MODEL.ROI_HEADS.SCORE_THRESH",
    "MODEL.ROI_HEADS.DETECTIONS_PER_IMG",
)


def code_fingerprint(*things: Any, without: Sequence[str] = ()) -> str:
    """Of functions and classes, and of all the code that they use outside the modules in `without`."""
    roots = [name for thing in things for name in dotted_names(thing)]
    return reached_from(roots, (*_BOOKKEEPING, *without)).fingerprint


def shared_settings(cfg: Config, work: Work) -> Recipe:
    """The values of the settings that belong to no part, and that some of `work` reads or that name no work."""
    values, counted = values_of(cfg), work | Work.ITS_PART
    return {key: values[key] for key, setting in (SHARED | CHOICES).items() if setting.read_by & counted}


def part_settings(cfg: Config, usage: Usage, work: Work) -> Recipe:
    """The values of the settings that the parts read in some of `work`."""
    values, keys = values_of(cfg), set()
    for part, read in usage.reads.items():
        # A part may keep the config and read it later, so a key that its code spells out counts as read.
        words = _code_of(part).words(part.module)
        for key in values:
            belongs_to_no_part = key in SHARED or key in CHOICES
            if key in part.settings or (belongs_to_no_part and is_under(key, *part.shares)):
                counts = bool(SCHEMA[key].read_by & (work | Work.ITS_PART))
            elif is_under(key, *part.shares):  # another part's, which counts anyway wherever that part is built
                counts = is_under(key, *read) or bool(SCHEMA[key].read_by & work & ~Work.ITS_PART)
            else:
                is_read = is_under(key, *read) or words.issuperset(key.split("."))
                counts = is_read and SCHEMA[key].read_by != Work.RUNNING
            if counts:
                keys.add(key)
    return {key: values[key] for key in sorted(keys)}


def parts_recipe(cfg: Config, usage: Usage, work: Work, without: Sequence[str] = ()) -> Recipe:
    """Those settings, with a file's contents in place of its path, and each part's code."""
    of_plugins = {key for part in usage.reads if not part.is_built_in for key in part.settings}
    recipe = {
        key: _by_contents(value, names_file=SCHEMA[key].names_file, may_name_file=key in of_plugins)
        for key, value in part_settings(cfg, usage, work).items()
    }
    for part in usage.reads:
        name = f"code of {part.name}"  # parts of two kinds may have one name
        recipe[name] = recipe.get(name, "") + _code_of(part, without).fingerprint
        if not part.is_built_in:  # its whole file is hashed, which does not say what in it builds the part
            recipe[name] += f" from {getattr(part.builder, '__qualname__', '')}"
    return recipe


def checkpoint_settings(cfg: Config, usage: Usage) -> Recipe:
    """What a checkpoint carries, so that it alone gives its run's model and metrics."""
    work = Work.TRAINING | Work.VALIDATION | Work.SCORING
    if cfg.MODEL.RELATION_ON:
        work |= Work.MODEL | Work.INFERENCE | Work.PREDICTING
    of_parts = part_settings(cfg, usage, ~Work.RUNNING)
    return shared_settings(cfg, work) | of_parts | settings_under(cfg, *_OF_THE_TEST_DATA)


def _code_of(part: Part, without: Sequence[str] = ()) -> Code:
    roots = dotted_names(part.builder) if part.is_built_in else [part.module]
    return reached_from(roots, (*_BOOKKEEPING, *without))


def _by_contents(value: Any, *, names_file: bool, may_name_file: bool) -> Any:
    """A hash of the file or folder that a setting names, or else its value.

    A plug-in need not say that a setting names a file. It is taken to, if there is a file of that name.
    """
    if isinstance(value, list):
        return [_by_contents(item, names_file=names_file, may_name_file=may_name_file) for item in value]
    if not (isinstance(value, str) and value):
        return value
    path = Path(value)
    if names_file and path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return fingerprint([(file.relative_to(path).as_posix(), file_fingerprint(file)) for file in files])
    if names_file or (may_name_file and os.path.isfile(value)):
        return file_fingerprint(path)
    return value
