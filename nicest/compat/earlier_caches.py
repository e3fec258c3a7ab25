"""Finding an artifact among the cache entries of earlier releases.

Their records mix hashes of their own code into the hashes of other inputs. So this works out each value that such a
release could have recorded for today's inputs.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import product
from typing import Any

from nicest.dependencies.artifact import Artifact, Digest
from nicest.dependencies.source_code import Code
from sgg.config.schema import SCHEMA
from sgg.files import fingerprint

RecordedInputs = Mapping[str, Any]

# Hashes of code that stand in no record by themselves.
_OF_THE_ONLINE_DETECTOR = {"658a0bbe0d7ac075"}
_OF_RENAMING_TENSORS = {"c46d4e1f14963097"}


def is_same_store(recorded: RecordedInputs, store: Artifact) -> bool:
    """Whether the two agree wherever both have a value. Only its features can tell that the code agrees too."""
    is_store = {"pixels", "flipped"} <= recorded.keys()
    return is_store and all(recorded.get(name, value) == value for name, value in store.data_and_settings.items())


class EarlierEntries:
    def __init__(self, by_key: Mapping[str, RecordedInputs]) -> None:
        """Takes what each entry recorded, by cache key. Those of 0.1.0, which name no code, match nothing."""
        self._by_key = {key: recorded for key, recorded in by_key.items() if "code" in recorded}
        self._found: dict[Artifact, list[str]] = {}
        self._code: dict[str, set[str]] = defaultdict(set, {"code of online": set(_OF_THE_ONLINE_DETECTOR)})
        for recorded in self._by_key.values():
            for name in filter(_is_code, recorded):
                self._code[name].add(recorded[name])

    def keys_of(self, artifact: Artifact) -> list[str]:
        """The cache keys of the entries that were made from the same data and settings."""
        if self._by_key and artifact not in self._found:
            inputs = {name: self._as_recorded(value) for name, value in artifact.inputs.items() if not _is_code(name)}
            self._found[artifact] = [key for key, recorded in self._by_key.items() if _fits(recorded, inputs)]
        return self._found.get(artifact, [])

    def _as_recorded(self, value: Any, name: str = "") -> list[Any]:
        """Each form that an input could have had."""
        if isinstance(value, Artifact):
            return self.keys_of(value)
        if isinstance(value, Code):
            return list(self._code[name] if name else _OF_RENAMING_TENSORS)
        if isinstance(value, Digest):
            return [fingerprint(*parts) for parts in product(*map(self._as_recorded, value.parts))]
        if isinstance(value, dict):
            forms = product(*(self._as_recorded(item, name) for name, item in value.items()))
            return [dict(zip(value, form, strict=True)) for form in forms]
        return [value]


def _fits(recorded: RecordedInputs, inputs: Mapping[str, list[Any]]) -> bool:
    """A setting that only today's inputs have must be at its default. One that only the record has is read no more."""
    if any(name not in inputs and name not in SCHEMA and not _is_code(name) for name in recorded):
        return False
    defaults = {name: SCHEMA[name].default for name in inputs.keys() & SCHEMA.keys()}
    then = defaults | dict(recorded)
    return all(name in then and then[name] in forms for name, forms in inputs.items())


def _is_code(name: str) -> bool:
    return name == "code" or name.startswith("code of ")
