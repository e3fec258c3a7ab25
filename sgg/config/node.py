"""The config that users see: a frozen yacs node, which can tell which of its keys were read."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from yacs.config import CfgNode

from sgg.config.schema import SCHEMA, is_under
from sgg.errors import UserError

_recordings: list[set[str]] = []
_keys_used: list[set[str]] = []


class Config(CfgNode):
    """A run's settings, as a frozen yacs node: `cfg.SOLVER.BASE_LR`.

    It notes each config key that a part's builder reads, and a whole section if that is iterated, so that the cache
    knows which settings the part depends on.
    """

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if not isinstance(value, CfgNode):
            self._note(name)
        return value

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self.items()))

    def items(self) -> Any:
        for name in super().keys():  # noqa: SIM118
            self._note(name)
        return super().items()

    def values(self) -> Any:
        return dict(self.items()).values()

    def _note(self, name: str) -> None:
        key = vars(self).get("prefix", "") + name
        if _recordings:
            _recordings[-1].add(key)
        note_as_read([key])


@contextmanager
def reads_recorded() -> Iterator[set[str]]:
    """Yield a set that fills with the keys that are read of any config. Of nested sets only the innermost fills."""
    _recordings.append(set())
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


@contextmanager
def keys_used() -> Iterator[set[str]]:
    """Yield a set that fills with every config key that the block reads, at any depth, or that counts as read."""
    _keys_used.append(set())
    try:
        yield _keys_used[-1]
    finally:
        _keys_used.pop()


def note_as_read(keys: Iterable[str]) -> None:
    if _keys_used:
        _keys_used[-1].update(keys)


def config_of(settings: Mapping[str, Any]) -> Config:
    """Check values by dotted key against the schema, and nest them."""
    cfg = Config()
    for key, value in settings.items():
        SCHEMA[key].check(key, value)
        *sections, name = key.split(".")
        node = cfg
        for depth, section in enumerate(sections, start=1):
            if section not in node:
                node[section] = Config()
                vars(node[section])["prefix"] = ".".join(sections[:depth]) + "."
            node = node[section]
        node[name] = value
    if settings["GROUPS.TAIL_SHARE"] > settings["GROUPS.HEAD_SHARE"]:
        raise UserError("GROUPS.TAIL_SHARE is above GROUPS.HEAD_SHARE")
    with reads_recorded(), keys_used():  # freezing visits every key, which must not count as reading it
        cfg.freeze()
    return cfg


def changed(cfg: Config, settings: Mapping[str, Any]) -> Config:
    """A copy with other values for some dotted keys."""
    return config_of(values_of(cfg) | dict(settings))


def values_of(cfg: Config, prefix: str = "") -> dict[str, Any]:
    """Every value by dotted key. None of them counts as read."""
    values: dict[str, Any] = {}
    for name, value in CfgNode.items(cfg):
        if isinstance(value, CfgNode):
            values |= values_of(value, f"{prefix}{name}.")
        else:
            values[f"{prefix}{name}"] = value
    return values


def settings_under(cfg: Config, *names: str) -> dict[str, Any]:
    """The values of the named keys and sections, by dotted key."""
    values = {key: value for key, value in values_of(cfg).items() if is_under(key, *names)}
    if _recordings:
        _recordings[-1].update(values)
    note_as_read(values)
    return values
