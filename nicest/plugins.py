"""Contexts, heads, objectives and data sets that live outside this package. docs/extending.md has examples."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any, TypeVar

from sgg.errors import UserError

Builder = TypeVar("Builder", bound=Callable[..., Any])

_OWN_PACKAGES = ("sgg", "nice", "nist", "nicest")


@dataclass(frozen=True)
class Plugin:
    build: Callable[..., Any]
    settings: Mapping[str, Any]  # defaults by dotted key
    source: tuple[str, ...]  # hashes of its file, and of the modules beside it that it imports


class Registry(dict[str, Plugin]):
    def __init__(self, key: str) -> None:
        """The setting `key` chooses among its plug-ins."""
        super().__init__()
        self.key = key

    def register(self, name: str, settings: Mapping[str, Any] | None = None) -> Callable[[Builder], Builder]:
        """Decorates a builder. `settings` are its own config keys, dotted, with their defaults."""

        def decorate(build: Builder) -> Builder:
            if name in self:
                raise UserError(f"{name!r} is registered twice for {self.key}")
            for key, default in (settings or {}).items():
                if not isinstance(default, bool | int | float | str | list):
                    raise UserError(f"the default of {key} must be a number, text, a list, True or False")
            self[name] = Plugin(build, settings or {}, (_source(sys.modules[build.__module__]),))
            return build

        return decorate

    def build(self, name: str, *arguments: Any) -> Any:
        return self[name].build(*arguments)


CONTEXTS = Registry("MODEL.ROI_RELATION_HEAD.PREDICTOR")
HEADS = Registry("MODEL.ROI_RELATION_HEAD.HEAD")
OBJECTIVES = Registry("LOSS.NAME")
DATASETS = Registry("DATASETS.READER")
REGISTRIES = (CONTEXTS, HEADS, OBJECTIVES, DATASETS)


def plugin_defaults() -> dict[str, Any]:
    plugins = (plugin for registry in REGISTRIES for plugin in registry.values())
    return {key: default for plugin in plugins for key, default in plugin.settings.items()}


@contextmanager
def plugins_loaded(paths: Sequence[Path]) -> Iterator[None]:
    """Import the files for the length of one command."""
    before, search_path = [dict(registry) for registry in REGISTRIES], list(sys.path)
    try:
        for path in dict.fromkeys(path.resolve() for path in paths):
            try:
                _load(path)
            except Exception as error:
                lines = [
                    f", line {call.lineno}" for call in extract_tb(error.__traceback__) if call.filename == str(path)
                ]
                raise UserError(f"the plug-in {path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
        yield
    finally:
        sys.path[:] = search_path
        for registry, plugins in zip(REGISTRIES, before, strict=True):
            registry.clear()
            registry.update(plugins)


def _load(path: Path) -> None:
    known = [set(registry) for registry in REGISTRIES]
    module = sys.modules[f"nicest_plugin_{path.stem}"] = ModuleType(f"nicest_plugin_{path.stem}")
    module.__file__, imported = str(path), set(sys.modules)
    sys.path.append(str(path.parent))
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # an import could take stale bytecode

    def is_neighbour(name: str) -> bool:
        package = name.partition(".")[0]
        file = Path(getattr(sys.modules[name], "__file__", None) or "/")
        beside = file == path.with_name(f"{package}.py") or file.is_relative_to(path.with_name(package))
        return beside and package not in _OWN_PACKAGES

    neighbours = tuple(_source(sys.modules[name]) for name in filter(is_neighbour, sorted(set(sys.modules) - imported)))
    for registry, names in zip(REGISTRIES, known, strict=True):
        for name in registry.keys() - names:
            registry[name] = replace(registry[name], source=registry[name].source + neighbours)


def _source(module: ModuleType) -> str:
    if not getattr(module, "__file__", None):
        raise UserError("a plug-in must be written in a file, whose contents key the stages that use it")
    return sha256(Path(str(module.__file__)).read_bytes()).hexdigest()[:16]
