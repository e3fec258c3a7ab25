"""One registry for each kind of part. The built-in parts, in nicest/parts, enter as plug-ins do."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from nicest.config import HEAD, Setting, Work
from nicest.config.discovery import PARTS_PACKAGE, import_parts
from nicest.config.node import reads_recorded
from nicest.config.schema import declare, is_under
from sgg.errors import UserError

Builder = TypeVar("Builder", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    builder: Callable[..., Any]
    module: str  # that registered it
    settings: Mapping[str, Setting]  # its own, by dotted key
    shares: Sequence[str]  # other keys and sections, which it uses only in the work that the schema names for them
    traits: Mapping[str, Any]  # what its kind asks of it before it is built

    @property
    def is_built_in(self) -> bool:
        return is_under(self.module, PARTS_PACKAGE)

    def takes(self, argument: str) -> bool:
        return argument in inspect.signature(self.builder).parameters


@dataclass
class Usage:
    """The parts that were built for something, each with the config keys that its builder read."""

    reads: dict[Part, set[str]] = field(default_factory=dict)

    def __or__(self, other: "Usage") -> "Usage":
        parts = self.reads | other.reads
        return Usage({part: self.reads.get(part, set()) | other.reads.get(part, set()) for part in parts})


_usages: list[Usage] = []
_keys_used: list[set[str]] = []


@contextmanager
def usage_recorded() -> Iterator[Usage]:
    """Yield a Usage that fills as parts are built. Of nested ones only the innermost fills."""
    _usages.append(Usage())
    try:
        with reads_recorded():  # or an enclosing part would seem to read all that happens here
            yield _usages[-1]
    finally:
        _usages.pop()


@contextmanager
def keys_used() -> Iterator[set[str]]:
    """Yield a set that ends with the keys that the block reads, and those of every part that is built in it."""
    with reads_recorded() as used:
        _keys_used.append(used)
        try:
            yield used
        finally:
            _keys_used.pop()


class Registry:
    def __init__(self, kind: str, traits: Sequence[str] = ()) -> None:
        """`kind` is also its folder in nicest/parts, and `traits` are the further options that `register` takes."""
        self.kind, self._traits = kind, traits
        self.parts: dict[str, Part] = {}

    def register(
        self, name: str, settings: Mapping[str, Any] | None = None, *, shares: Sequence[str] = (), **traits: Any
    ) -> Callable[[Builder], Builder]:
        """Decorate a function or class that builds a part. docs/extending.md lists what each kind is given.

        `settings` are the part's own config keys, dotted, each with a Setting or just a default. Any other key that
        it reads counts for every stage that uses it, unless `shares` names the key or its section.
        """
        for unknown in traits.keys() - self._traits:
            raise TypeError(f"{self.kind} take no option {unknown!r}")
        own = {key: one if isinstance(one, Setting) else Setting(one) for key, one in (settings or {}).items()}

        def decorate(builder: Builder) -> Builder:
            part = Part(name, builder, sys._getframe(1).f_globals["__name__"], own, shares, traits)
            if not part.is_built_in:
                import_parts(self.kind)
                if not getattr(sys.modules.get(part.module), "__file__", None):
                    raise UserError("a plug-in must be written in a file, whose code keys the stages that use it")
            if name in self.parts:
                taken = "the name of a built-in part" if self.parts[name].is_built_in else "registered twice"
                raise UserError(f"{name!r} is {taken} among the {self.kind}")
            declare(own)
            self.parts[name] = part
            return builder

        return decorate

    def all(self) -> list[Part]:
        import_parts(self.kind)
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
        with reads_recorded() as keys:
            built = part.builder(*arguments, **{key: value for key, value in offered.items() if part.takes(key)})
        if _usages:
            _usages[-1].reads.setdefault(part, set()).update(keys)
        for used in _keys_used:
            used.update(keys, part.settings)
        return built


CONTEXTS = Registry("contexts", traits=("reference",))
HEADS = Registry("heads")
OBJECTIVES = Registry("objectives")
READERS = Registry("readers", traits=("layout", "recognises", "documents"))
FROZEN_HALVES = Registry("frozen_halves")
SAMPLERS = Registry("samplers")
CLEANERS = Registry("cleaners")
METRICS = Registry("metrics", traits=("is_protocol",))
REGISTRIES = (CONTEXTS, HEADS, OBJECTIVES, READERS, FROZEN_HALVES, SAMPLERS, CLEANERS, METRICS)


def _protocols() -> list[str]:
    return [part.name for part in METRICS.all() if part.traits.get("is_protocol")]


def _extra_metrics() -> list[str]:
    return [name for name in METRICS.names() if name not in _protocols()]


# The settings that choose among them.
CHOICES = {
    f"{HEAD}.PREDICTOR": Setting(
        "MotifPredictor", "the context", choices=CONTEXTS.names, read_by=Work.MODEL, binds=True
    ),
    f"{HEAD}.HEAD": Setting(
        "", "the head; the context's own, or plain, if empty", choices=HEADS.names, read_by=Work.MODEL, binds=True
    ),
    "LOSS.NAME": Setting("cross_entropy", "the objective", choices=OBJECTIVES.names, read_by=Work.LOSS),
    "DATASETS.READER": Setting(
        "", "the reader of DIR; chosen by its files if empty", choices=READERS.names, read_by=Work.DATA
    ),
    "FEATURES.MODE": Setting(
        "online",
        "where features come from: the frozen half",
        choices=FROZEN_HALVES.names,
        read_by=Work.MODEL,
        binds=True,
    ),
    "DATALOADER.SAMPLER": Setting(
        "uniform",
        "the sampler, which draws the training images and pairs",
        choices=SAMPLERS.names,
        read_by=Work.SAMPLING,
    ),
    "CLEANING.METHOD": Setting("nice", "the label cleaner", choices=CLEANERS.names, read_by=Work.CLEANING),
    "TEST.PROTOCOL": Setting("vg", "the benchmark whose metrics are given", choices=_protocols, read_by=Work.SCORING),
    "TEST.METRICS": Setting([], "metrics to give beside those", choices=_extra_metrics, read_by=Work.EXTRA_METRICS),
}
declare(CHOICES)
