"""Reads YAML files and KEY VALUE pairs into a yacs node. No code in them is ever run."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nicest.compat import settings as compat
from nicest.config.settings import RULE_OF, TWO_HALVES
from sgg.config.node import Config, config_of, values_of
from sgg.config.schema import HEAD, SCHEMA, Work, is_under
from sgg.errors import UserError, blame
from sgg.registry import METRICS, READERS, REGISTRIES, Registry

ALL_WORK = ~Work(0)
WITHOUT_TORCH = (READERS, METRICS)  # all the parts that a command needs if it runs no model
_OF_RELATION_MODELS = Work.MODEL | Work.INFERENCE | Work.PREDICTING | Work.SCORING | Work.EXTRA_METRICS
TESTING_WORK = _OF_RELATION_MODELS | Work.TEST_FEATURES | Work.TEST_DETECTION | Work.RUNNING | Work.DATA | Work.ITS_PART

_PACKAGE = Path(__file__).parents[1]
_MOST_ALIASES = 24  # nested ones multiply
_OF_RELATIONS = (HEAD, "TEST.RELATION")
_OF_RELATION_TRAINING = ("PIPELINE.STAGES", "MODEL.PRETRAINED_DETECTOR_CKPT")
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class Source(NamedTuple):
    """Where a config came from."""

    file: Path | None = None
    keys: Sequence[str] = ()  # those that were given beside the file


def load_config(
    path: Path | None,
    options: Sequence[str] = (),
    base: Mapping[str, Any] | None = None,
    *,
    parts: Sequence[Registry] = (),
    work: Work = ALL_WORK,
    fixed: Mapping[str, Any] | None = None,
) -> Config:
    """Merge the defaults, `base`, the file with its `_BASE_` chain, `options` and `fixed`, of which the later ones win.

    It has the settings of every kind of part. Naming only some kinds in `parts` can spare importing torch. The file may
    ask for what is not built, as long as the command's `work` never reads that setting.
    """
    discover_parts(parts)
    if len(options) % 2:
        # An empty shell variable leaves a key before another key, which may be far from the end.
        bare = next((key for key, value in zip(options[::2], options[1::2], strict=False) if value in SCHEMA), None)
        fault = f"{bare} has no value" if bare else f"{options[-1]!r} is left over"
        raise UserError(f"settings come as KEY VALUE pairs, but {fault}")
    given = _converted(dict(zip(options[::2], options[1::2], strict=True)))
    of_file = _of_file(locate_recipe(path), given.get("MODEL.RELATION_ON")) if path else {}
    if given.get("MODEL.RELATION_ON") is False:  # a relation model's recipe then describes its detector
        of_file = {key: value for key, value in of_file.items() if key not in _OF_RELATION_TRAINING}
    settings = _converted(base or {}) | _overridden(of_file, given) | dict(fixed or {})
    work = _narrowed(work, _defaults() | settings)
    for key in of_file.keys() - given.keys():
        try:
            _check(key, settings[key])
        except UserError:
            if not (SCHEMA[key].read_by if key in SCHEMA else compat.read_by(key)) & work:
                del settings[key]
    for key in settings.keys() & compat.ONLY_VALUES:
        _check(key, settings.pop(key))
    return with_source(config_of(_defaults() | settings), Source(path, [*dict.fromkeys(options[::2])]))


def checked_again(cfg: Config) -> Config:
    """A config that a program may have edited, with the settings of the parts that are registered by now."""
    discover_parts()
    defaults, values, source = _defaults(), values_of(cfg), source_of(cfg)
    loaded = vars(cfg).get("loaded", {})
    edited = _converted({key: value for key, value in values.items() if key not in loaded or value != loaded[key]})
    values = {key: value for key, value in _overridden(values, edited).items() if key in defaults}
    return with_source(config_of(defaults | values), Source(source.file, [*dict.fromkeys([*source.keys, *edited])]))


def source_of(cfg: Config) -> Source:
    return vars(cfg).get("source", Source())


def with_source(cfg: Config, source: Source) -> Config:
    cfg.__dict__.update(source=source, loaded=deepcopy(values_of(cfg)))  # yacs would take attributes for settings
    return cfg


def as_options(settings: Mapping[str, Any]) -> list[str]:
    """Values by dotted key, as the KEY VALUE pairs of a command line."""
    return [str(word) for pair in settings.items() for word in pair]


def discover_parts(kinds: Sequence[Registry] = ()) -> None:
    """Have the built-in parts of these kinds, or else of all, declare their settings."""
    for registry in kinds or REGISTRIES:
        registry.discover()


def _overridden(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """A batch size, a number of epochs or a warm-up is meant as it is written, unless its rule is given beside it."""
    return earlier | {rule: SCHEMA[rule].default for key, rule in RULE_OF.items() if key in later} | later


def _narrowed(work: Work, settings: Mapping[str, Any]) -> Work:
    """A detector's run has no relation model, and a relation model's run trains no detector and may have none."""
    if not settings["MODEL.RELATION_ON"]:
        return work & ~(_OF_RELATION_MODELS | Work.SAMPLING | Work.LOSS)
    reads_no_pixels = settings["FEATURES.MODE"] == "none" and settings["MODEL.META_ARCHITECTURE"] == TWO_HALVES
    of_detector = Work.FEATURES | Work.DETECTION if reads_no_pixels else Work(0)
    return work & ~(of_detector | Work.DETECTOR_TRAINING)


def _check(key: str, value: Any) -> None:
    if key in SCHEMA:
        SCHEMA[key].check(key, value)
    elif value != compat.ONLY_VALUES[key]:
        instead = f"; {compat.INSTEAD[key]}" if key in compat.INSTEAD else ""
        raise UserError(f"{key} {value} is not supported, only {compat.ONLY_VALUES[key]}{instead}")


def _defaults() -> dict[str, Any]:
    return {key: setting.default for key, setting in SCHEMA.items()}


def locate_recipe(name: Path, folder: Path = Path()) -> Path:
    """A path that is not on disk may name a built-in recipe, which a wheel and a checkout keep in different places."""
    built_in = [root / prefix / name for root in (_PACKAGE, _PACKAGE.parent) for prefix in ("", "configs")]
    return next((path for path in (folder / name, *built_in) if path.exists()), folder / name)


def _of_file(path: Path, relation_on: bool | None) -> dict[str, Any]:
    """`relation_on` is the command line's. A detector's file may have any keys for relations, which it never reads."""
    files = _with_bases(path, ())
    if relation_on is None:
        said = [own["MODEL.RELATION_ON"] for own in files.values() if "MODEL.RELATION_ON" in own]
        relation_on = not said or _BOOLEANS.get(str(said[-1]).lower(), True)
    settings: dict[str, Any] = {}
    for file, own in files.items():
        unread = {} if relation_on else {key: value for key, value in own.items() if is_under(key, *_OF_RELATIONS)}
        with blame(file):
            settings = _overridden(settings, _converted({key: own[key] for key in own if key not in unread}))
        for key, value in unread.items():
            with suppress(UserError):
                settings |= _converted({key: value})
    return settings


def _with_bases(path: Path, children: tuple[Path, ...]) -> dict[Path, dict[str, Any]]:
    """The values in each file of a `_BASE_` chain, from the first base on."""
    with blame(path, yaml.YAMLError, RecursionError):
        if path.resolve() in children:
            raise UserError("it is its own _BASE_")
        settings = dict(_parsed(path.read_bytes()))
        base = settings.pop("_BASE_", None)
        bases = _with_bases(locate_recipe(Path(str(base)), path.parent), (*children, path.resolve())) if base else {}
        return bases | {path: settings}


@lru_cache(maxsize=64)  # a table reads the same few files for each row, task and seed
def _parsed(text: bytes) -> Mapping[str, Any]:
    """Values by dotted key. They are only text, so a key's default decides its type and no tag builds an object."""
    if sum(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)) > _MOST_ALIASES:
        raise UserError(f"it has more than {_MOST_ALIASES} aliases")
    root = yaml.compose(text, yaml.BaseLoader)
    if not isinstance(root, yaml.MappingNode):
        raise UserError("it is not a YAML mapping of settings")
    settings: dict[str, Any] = {}
    for key, value in _leaves(root):
        if settings.setdefault(key, value) != value:
            raise UserError(f"it sets {key} twice")
    return settings


def _leaves(section: yaml.MappingNode, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Values by dotted key. A section that is written twice counts both times."""
    for name, node in section.value:
        if name.value == "<<" and isinstance(node, yaml.MappingNode):  # YAML's merge, which the section overrides
            own = yaml.MappingNode(section.tag, [entry for entry in section.value if entry[0] is not name])
            overridden = dict(_leaves(own, prefix))
            yield from ((key, value) for key, value in _leaves(node, prefix) if key not in overridden)
        elif isinstance(node, yaml.MappingNode):
            yield from _leaves(node, f"{prefix}{name.value}.")
        else:
            yield f"{prefix}{name.value}", yaml.constructor.BaseConstructor().construct_object(node, deep=True)


def _converted(settings: Mapping[str, Any]) -> dict[str, Any]:
    if not all(key in SCHEMA for key in settings):
        discover_parts()
    defaults, converted = _defaults() | compat.ONLY_VALUES, {}
    for key in settings:  # a fork's key explains all the others that are unknown
        if key not in defaults and (advice := compat.fork_advice(key)):
            raise UserError(advice)
    for key, value in settings.items():
        if key in defaults:
            with blame(key, yaml.YAMLError, TypeError):
                _refuse_thousands(key, value)
                converted[key] = defaults[key] if compat.means_unset(key, value) else _convert(value, defaults[key])
        elif not compat.changes_nothing(key):
            is_empty_section = value == "" and any(known.startswith(f"{key}.") for known in defaults)
            if not is_empty_section:
                raise UserError(f"unknown setting {key}; {_hint(key, defaults)}")
    return converted


def _hint(key: str, known: Iterable[str]) -> str:
    """Long section names make any two keys look alike, so the last part must be nearly right by itself."""
    last = key.rpartition(".")[2]
    alike = [name for name in known if get_close_matches(last, [name.rpartition(".")[2]], cutoff=0.8)]
    if close := get_close_matches(key, alike, n=1, cutoff=0.7):
        return f"did you mean {close[0]}?"
    return "docs/settings.md lists them all, and a part's own need its --plugin FILE, or in Python its import first"


def _refuse_thousands(key: str, value: Any) -> None:
    """In a list of numbers, the comma of 30,000 would part two of them."""
    setting = SCHEMA.get(key)
    if not (setting and isinstance(setting.default, list) and setting.default) or isinstance(setting.default[0], str):
        return
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value).strip()
    has_lone_zeros = re.search(r"\d, ?0\d\d(?![\d.])", text)
    may_be_one = isinstance(value, str) and setting.length[0] < 2 and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text)
    if has_lone_zeros or may_be_one:
        raise UserError(f"{text} is unclear; write a number without commas, and a list as [100, 200]")


def _convert(value: Any, default: Any) -> Any:
    if isinstance(default, list):
        if isinstance(value, str):  # "(1, 2)", "[1, 2]", "1,2" and "1" are all lists
            value = yaml.load(f"[{value.strip().strip('()[]')}]", yaml.BaseLoader)
        return [_convert(item, default[0] if default else "") for item in value]
    if isinstance(value, list | dict):
        raise UserError(f"one value is expected, not {value}")
    text = str(value)
    if isinstance(default, str):
        if text in ("''", '""', "null", "~"):
            return ""
        return str(Path(text).expanduser()) if text.startswith("~/") else text
    if isinstance(default, bool):
        if text.lower() not in _BOOLEANS:
            raise UserError(f"true or false is expected, not {text!r}")
        return _BOOLEANS[text.lower()]
    if isinstance(default, int) and re.fullmatch(r"[1-9]\d{0,2}\.000", text):
        raise UserError(f"{text} is unclear; write a whole number without a point")
    number = float(text)
    if not math.isfinite(number) or (isinstance(default, int) and not number.is_integer()):
        raise UserError(f"a {'whole' if isinstance(default, int) else 'finite'} number is expected, not {text!r}")
    return type(default)(number)
