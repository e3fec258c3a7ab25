"""How a part, such as a model or a loss, is found by its name. The built-in parts enter as plug-ins do."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, TypeVar

from sgg.config.node import note_as_read, reads_recorded
from sgg.config.schema import SCHEMA, Setting, declare, is_under
from sgg.errors import UserError

Builder = TypeVar("Builder", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Part:
    kind: str
    name: str
    builder: Callable[..., Any]
    module: str  # that registered it
    is_built_in: bool
    settings: Mapping[str, Setting]  # its own, by dotted key
    shares: Sequence[str]  # other keys and sections, which it uses only in the work that the schema names for them
    traits: Mapping[str, Any]  # what its kind asks of it before it is built

    def takes(self, argument: str) -> bool:
        return argument in inspect.signature(self.builder).parameters


@dataclass
class Usage:
    """The parts that were built for something, each with the config keys that its builder read."""

    reads: dict[Part, set[str]] = field(default_factory=dict)

    def __or__(self, other: "Usage") -> "Usage":
        parts = self.reads | other.reads
        return Usage({part: self.reads.get(part, set()) | other.reads.get(part, set()) for part in parts})


REGISTRIES: list["Registry"] = []
being_built: list[Part] = []  # the innermost last
plugin_listeners: list[Callable[[Part, Part | None], None]] = []  # told of a new part, and of the one that it replaces
_usages: list[Usage] = []


@contextmanager
def usage_recorded() -> Iterator[Usage]:
    """Yield a Usage that fills as parts are built. Of nested ones only the innermost fills."""
    _usages.append(Usage())
    try:
        with reads_recorded():  # or an enclosing part would seem to read all that happens here
            yield _usages[-1]
    finally:
        _usages.pop()


class Registry:
    """The parts of one kind."""

    def __init__(self, kind: str, *packages: str, traits: Sequence[str] = ()) -> None:
        """The built-in parts lie in the files of `packages`. `traits` are further options that `register` takes."""
        self.kind, self._packages, self._traits = kind, packages, traits
        self.parts: dict[str, Part] = {}
        self._is_discovered = False
        REGISTRIES.append(self)

    def register(
        self, name: str, settings: Mapping[str, Any] | None = None, *, shares: Sequence[str] = (), **traits: Any
    ) -> Callable[[Builder], Builder]:
        """Make a decorator that registers a function or class as the builder of a part.

        Args:
            name: What a config calls the part.
            settings: The part's own config keys, dotted, each with a `Setting` or just a default.
            shares: Config keys or sections that it reads only in the work that the schema lists for them. A change to
                any other key that it reads repeats all the work that uses the part.
            traits: The options of this kind of part. docs/extending.md lists them, and what each builder is given.

        Returns:
            A decorator that gives the builder back unchanged. It replaces an earlier part of yours that has this name,
            and refuses the name of a built-in one.
        """
        for unknown in traits.keys() - self._traits:
            raise TypeError(f"{self.kind} take no option {unknown!r}")
        own = {key: one if isinstance(one, Setting) else Setting(one) for key, one in (settings or {}).items()}

        def decorate(builder: Builder) -> Builder:
            module = sys._getframe(1).f_globals.get("__name__", "")
            part = Part(self.kind, name, builder, module, is_under(module, *self._packages), own, shares, traits)
            if not part.is_built_in:
                self.discover()
                self._make_room_for(part)
            declare(own)
            self.parts[name] = part
            return builder

        return decorate

    def _make_room_for(self, part: Part) -> None:
        """A part that is defined again, as by a notebook's cell, replaces the earlier one and its settings."""
        earlier = self.parts.get(part.name)
        if earlier and earlier.is_built_in:
            raise UserError(f"{part.name!r} is the name of a built-in part among the {self.kind}")
        for listener in plugin_listeners:
            listener(part, earlier)
        if earlier:
            unregister([earlier])
            of_built_ins = {key for one in _all_parts() if one.is_built_in for key in one.settings}
            for key in earlier.settings.keys() & part.settings.keys() - of_built_ins:
                SCHEMA.pop(key, None)  # another part of the same cell may still declare it as it was

    def discover(self) -> None:
        """Import the built-in parts, which register themselves."""
        if not self._is_discovered:
            for package in self._packages:
                for file in iter_modules(import_module(package).__path__):
                    import_module(f"{package}.{file.name}")
            self._is_discovered = True

    def all(self) -> list[Part]:
        self.discover()
        return sorted(self.parts.values(), key=lambda part: part.name.lower())

    def names(self) -> list[str]:
        return [part.name for part in self.all()]

    def __getitem__(self, name: str) -> Part:
        if name not in self.names():
            raise UserError(f"{name!r} is none of the {self.kind}: {', '.join(self.names())}")
        return self.parts[name]

    def build(self, name: str, *arguments: Any, **offered: Any) -> Any:
        """Call a part's builder with `arguments`, and with those of `offered` that it has a parameter for."""
        part = self[name]
        being_built.append(part)
        try:
            with reads_recorded() as keys:
                built = part.builder(*arguments, **{key: value for key, value in offered.items() if part.takes(key)})
        finally:
            being_built.pop()
        note_as_read(part.settings)
        if _usages:
            _usages[-1].reads.setdefault(part, set()).update(keys)
        return built


def plugged_in() -> list[Part]:
    """The registered parts that are not built in."""
    return [part for part in _all_parts() if not part.is_built_in]


def unregister(parts: Sequence[Part]) -> None:
    """Remove them, with the settings that no other part declares."""
    for registry in REGISTRIES:
        registry.parts = {name: part for name, part in registry.parts.items() if part not in parts}
    still_declared = {key for part in _all_parts() for key in part.settings}
    for key in {key for part in parts for key in part.settings} - still_declared:
        SCHEMA.pop(key, None)


def _all_parts() -> list[Part]:
    return [part for registry in REGISTRIES for part in registry.parts.values()]


CONTEXTS = Registry("contexts", "sgg.models", traits=("reference",))
HEADS = Registry("heads", "sgg.models", traits=("reference",))
OBJECTIVES = Registry("objectives", "sgg.objectives")
HOOKS = Registry("hooks")
SAMPLERS = Registry("samplers", "sgg.data.samplers")
READERS = Registry("readers", "sgg.data.readers", traits=("layout", "recognises", "documents"))
METRICS = Registry("metrics", "sgg.evaluation", traits=("is_protocol",))

register_context = CONTEXTS.register
register_head = HEADS.register
register_objective = OBJECTIVES.register
register_hook = HOOKS.register
register_sampler = SAMPLERS.register
register_dataset = READERS.register
register_metric = METRICS.register
