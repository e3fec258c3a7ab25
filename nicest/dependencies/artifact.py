"""A result that is kept in the cache, such as a feature store, a model or a test pass, and its cache key."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from nicest.dependencies.plugin_code import patching_plugins, plugins_with_parts_in
from nicest.dependencies.source_code import Code
from sgg import distributed
from sgg.files import fingerprint

Inputs = dict[str, Any]  # by name: JSON values, Code, Digests and Artifacts


class Digest:
    """Several inputs that count as one, which is shown as their hash."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    @property
    def fingerprint(self) -> str:
        """Of its data and settings."""
        return fingerprint(*_without_code(self.parts))


@dataclass(frozen=True)
class Cost:
    """What making an artifact takes, as far as that can be told beforehand. Small files are left out."""

    steps: int = 0  # of the optimizer
    may_end_early: bool = False  # on a plateau of validation
    bytes: int = 0  # that stay in the cache
    scratch_bytes: int = 0  # that are needed only until it is finished


@dataclass(frozen=True, eq=False)
class Artifact:
    name: str  # for people: two artifacts with the same inputs are the same work
    inputs: Inputs  # all that it depends on: settings, hashes of data, code and other artifacts, but never a path
    make: Callable[[Path], None]  # on every rank: fills a folder, which may hold what an interrupted attempt left
    stage: str = ""  # what --force calls it; without one, it is forced along with the artifact that asks for it
    # For a dry run. It also asks the cache for the work that `make` would ask for beside `needs`, such as stores.
    cost: Callable[[], Cost] = Cost

    @cached_property
    def key(self) -> str:
        """Its cache key, which names its folder. No file's name counts, so a plug-in may move."""
        return fingerprint(self.data_and_settings, sorted(set(self.code.files.values())))

    @cached_property
    def data_and_settings(self) -> dict[str, Any]:
        """The inputs as JSON values, without any code."""
        return _without_code(self.inputs)

    @cached_property
    def needs(self) -> list["Artifact"]:
        """The artifacts among its inputs."""
        return [value for value in _leaves(self.inputs) if isinstance(value, Artifact)]

    @cached_property
    def code(self) -> Code:
        """Its own, and that of the plug-ins which may patch it."""
        return self._patches[1] | self.own_code

    @cached_property
    def own_code(self) -> Code:
        """That among its inputs, and that of the artifacts which it needs."""
        code = Code({})
        for value in _leaves(self.inputs):
            if isinstance(value, Code | Artifact):
                code |= value if isinstance(value, Code) else value.own_code
        return code

    @cached_property
    def plugins(self) -> list[str]:
        """The file names of the plug-ins in its code. Work under other ones is another experiment."""
        return sorted({*self._patches[0], *plugins_with_parts_in(self.own_code)})

    @cached_property
    def _patches(self) -> tuple[list[str], Code]:
        return patching_plugins()


def alone(make: Callable[[Path], None]) -> Callable[[Path], None]:
    """For an artifact that rank 0 makes by itself."""
    return partial(distributed.on_main, make)


def _without_code(value: Any) -> Any:
    if isinstance(value, Artifact):
        return fingerprint(value.data_and_settings)
    if isinstance(value, Digest):
        return value.fingerprint
    if isinstance(value, dict):
        return {name: _without_code(item) for name, item in value.items() if not isinstance(item, Code)}
    if isinstance(value, list | tuple):
        return [_without_code(item) for item in value if not isinstance(item, Code)]
    return value


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Digest | dict | list | tuple):
        for item in value.parts if isinstance(value, Digest) else value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value
