"""How a model says what its layers are called in Scene-Graph-Benchmark ("the reference"), or in a fork of it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from torch import Tensor

Weights = dict[str, Tensor]
Patterns = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]

PREDICTOR = "roi_heads.relation.predictor."


@dataclass(frozen=True)
class ReferenceLayers:
    """Describe a model's layers in its authors' `.pth` files. Give it to the decorator as `reference=`.

    Their names start below the reference's predictor. The layers that most models share, such as `post_emb`, the class
    embeddings and the frequency bias, need no entry.

    Attributes:
        marker: A tensor that no other model has.
        renames: From a layer to its place under `context` or `head`. None drops it.
        widths: Config keys that the file fixes, each with a tensor whose rows are that wide.
        by_predicate: A tensor with a row for each predicate, if the model has none of the usual classifiers.
        patterns: Regular expressions and their replacements, applied in turn to the names below `context_layer`.
        convert: Changes the renamed tensors in place, where their layout differs from ours.
    """

    marker: str
    renames: Mapping[str, str | None]
    widths: Mapping[str, str] = field(default_factory=dict)
    by_predicate: str = ""
    patterns: Patterns = ()
    convert: Callable[[Weights], None] | None = None

    def is_in(self, saved: Mapping[str, Tensor]) -> bool:
        return PREDICTOR + self.marker in saved

    def settings(self, saved: Mapping[str, Tensor]) -> dict[str, int]:
        return {key: saved[PREDICTOR + name].shape[-1] for key, name in self.widths.items()}

    def take(self, saved: Weights) -> Weights:
        """Remove the tensors that `renames` knows from `saved`, and give them under our names."""
        taken = {}
        for theirs, ours in self.renames.items():
            for name in [name for name in saved if f"{name}.".startswith(f"{PREDICTOR}{theirs}.")]:
                tensor = saved.pop(name)
                if ours:
                    taken[f"relation.{ours}{name.removeprefix(PREDICTOR + theirs)}"] = tensor
        return taken
