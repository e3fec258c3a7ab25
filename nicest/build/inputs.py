"""Which settings, and which parts' code, are among the inputs of a piece of work."""

import os
from collections.abc import Iterable, Sequence
from inspect import getmro
from pathlib import Path
from typing import Any

from nicest.config.settings import SHARED
from nicest.dependencies.artifact import Inputs
from nicest.dependencies.plugin_code import files_of_plugin, words_in
from nicest.dependencies.source_code import Code, file_of, files_behind, run_id
from sgg.config import Config, Work
from sgg.config.node import note_as_read, values_of
from sgg.config.schema import SCHEMA, keys_under
from sgg.files import file_fingerprint, fingerprint
from sgg.registry import Part, Usage

_OF_THE_TEST_DATA = (
    "DATASETS.COMMONEST",
    "DATASETS.NUM_VAL_IMAGES",
    "GROUPS",
    "MODEL.ROI_HEADS.SCORE_THRESH",
    "MODEL.ROI_HEADS.DETECTIONS_PER_IMG",
)


def shared_settings(cfg: Config, work: Work) -> Inputs:
    """The values of the settings that belong to no part, and that some of `work` reads or that name no work."""
    return _values(cfg, _shared_keys(work))


def parts_inputs(cfg: Config, usage: Usage, work: Work, without: Sequence[str] = ()) -> Inputs:
    """Each part's code, and the settings that the parts read in `work`, with a file's contents in place of its path."""
    of_plugins = {key for part in usage.reads if not part.is_built_in for key in part.settings}
    inputs = {
        key: _by_contents(value, names_file=SCHEMA[key].names_file, may_name_file=key in of_plugins)
        for key, value in _values(cfg, part_keys(usage, work)).items()
    }
    for part in usage.reads:
        name = f"code of {part.name}"  # parts of two kinds may have one name
        inputs[name] = inputs.get(name, Code({})) | Code.of(_files_of(part, without))
        if not _has_source(part):
            inputs[f"{part.name}, whose source cannot be found, in the run"] = run_id()
    return inputs


def checkpoint_settings(cfg: Config, usage: Usage) -> dict[str, Any]:
    """What a checkpoint carries, so that it alone gives its run's model and metrics."""
    work = Work.TRAINING | Work.VALIDATION | Work.SCORING
    if cfg.MODEL.RELATION_ON:
        work |= Work.MODEL | Work.INFERENCE | Work.PREDICTING
    values = values_of(cfg)
    keys = [*_shared_keys(work), *sorted(part_keys(usage, ~Work.RUNNING)), *sorted(keys_under(*_OF_THE_TEST_DATA))]
    return {key: values[key] for key in keys if key in values}


def part_keys(usage: Usage, work: Work) -> set[str]:
    """The config keys that the parts read in some of `work`."""
    return {key for part, read in usage.reads.items() for key in _keys_of(part, read, work)}


def _shared_keys(work: Work) -> list[str]:
    return [key for key, setting in SHARED.items() if setting.read_by & (work | Work.ITS_PART)]


def _values(cfg: Config, keys: Iterable[str]) -> Inputs:
    """They count as read, although work that is found in the cache reads nothing."""
    values = values_of(cfg)
    values = {key: values[key] for key in sorted(keys) if key in values}
    note_as_read(values)
    return values


def _keys_of(part: Part, read: Iterable[str], work: Work) -> set[str]:
    """Those that count in `work` for a part whose builder has `read` these keys and sections."""
    shared, was_read = keys_under(*part.shares), keys_under(*read)
    declared = part.settings.keys() | (shared & SHARED.keys())
    keys = {key for key in declared if SCHEMA[key].read_by & (work | Work.ITS_PART)}
    # The other shared keys are another part's, and count anyway wherever that part is built.
    keys |= {key for key in shared - declared if key in was_read or SCHEMA[key].read_by & work & ~Work.ITS_PART}
    # A plug-in may keep the config and read it later, so a key that its code spells out counts as read.
    words = set() if part.is_built_in else words_in(_files_of(part))
    undeclared = (key for key in SCHEMA.keys() - declared - shared if SCHEMA[key].read_by != Work.RUNNING)
    return keys | {key for key in undeclared if key in was_read or words.issuperset(key.split("."))}


def _files_of(part: Part, without: Sequence[str] = ()) -> set[Path]:
    return files_behind([part.module], without) if part.is_built_in else files_of_plugin(part.module, without)


def _has_source(part: Part) -> bool:
    """It has none if it, or a class that it builds on, was defined in a notebook, at a prompt or by `exec`."""
    definitions = getmro(part.builder) if isinstance(part.builder, type) else [part.builder]
    modules = {part.module, *(getattr(one, "__module__", part.module) for one in definitions)} - {"builtins"}
    return all(map(file_of, modules))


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
