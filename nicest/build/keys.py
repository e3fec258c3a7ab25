"""What a piece of work depends on: the settings that it reads, and the code that it runs."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from nicest.build.registry import CHOICES, Part, Usage
from nicest.build.source_code import Code, dotted_names, reached_from
from nicest.config import Config, Work, settings_under
from nicest.config.node import values_of
from nicest.config.schema import SCHEMA, keys_under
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
    keys = {key for part, read in usage.reads.items() for key in _keys_of(part, read, work)}
    return {key: value for key, value in sorted(values_of(cfg).items()) if key in keys}


def _keys_of(part: Part, read: Iterable[str], work: Work) -> set[str]:
    """Those that count in `work` for a part whose builder has `read` these keys and sections."""
    shared, was_read = keys_under(*part.shares), keys_under(*read)
    declared = part.settings.keys() | (shared & (SHARED.keys() | CHOICES.keys()))
    keys = {key for key in declared if SCHEMA[key].read_by & (work | Work.ITS_PART)}
    # The other shared keys are another part's, and count anyway wherever that part is built.
    keys |= {key for key in shared - declared if key in was_read or SCHEMA[key].read_by & work & ~Work.ITS_PART}
    # A part may keep the config and read it later, so a key that its code spells out counts as read.
    words = _code_of(part).words(part.module)
    undeclared = (key for key in SCHEMA.keys() - declared - shared if SCHEMA[key].read_by != Work.RUNNING)
    return keys | {key for key in undeclared if key in was_read or words.issuperset(key.split("."))}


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
