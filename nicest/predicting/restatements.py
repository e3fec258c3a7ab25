"""Relations that say a better one again from its other end, as "B in front of A" does "A behind B"."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from sgg.errors import UserError
from sgg.evaluation.graphs import SceneGraph
from sgg.evaluation.repeats import are_said_backwards

# Only those that always hold both ways. "A on B" is not here, as a picture on a wall has no wall under it.
_CONVERSES = {
    "behind, in back of": "in front of",
    "left of": "right of",
    "above, over": "below, under, beneath, underneath",
    "inside, inside of": "contain, contains, containing",
    "part of": "has part",
    "taller than": "shorter than",
    "larger than, bigger than": "smaller than",
    "wear, wears, wearing": "worn by",
    "hold, holds, holding": "held by",
    "carry, carries, carrying": "carried by",
    "ride, rides, riding": "ridden by",
    "pull, pulls, pulling": "pulled by",
    "cover, covers, covering": "covered by",
    "surround, surrounds, surrounding": "surrounded by",
}
_SYMMETRIC = (
    "next to, beside, by, adjacent to, alongside",
    "near, close to",
    "touch, touches, touching",
    "across from, opposite",
    "overlapping",
    "connected to",
    "parallel to",
    "far from",
)


class Restatements:
    def __init__(self, declared: Iterable[Sequence[str]], predicates: Sequence[str]) -> None:
        """`declared` are further pairs of converses among the model's `predicates`. A symmetric one is its own."""
        sides = [*_CONVERSES.items(), *zip(_SYMMETRIC, _SYMMETRIC, strict=True)]
        pairs = [pair for one, other in sides for pair in product(one.split(", "), other.split(", "))]
        known = set(map(_plain, predicates))
        for pair in declared:
            if isinstance(pair, str) or len(pair) != 2:
                raise UserError(f"converses must be a list of pairs of predicates, but has {pair!r}")
            if unknown := [name for name in pair if _plain(str(name)) not in known]:
                raise UserError(f"the converse {unknown[0]!r} is none of the model's predicates")
            pairs.append((_plain(str(pair[0])), _plain(str(pair[1]))))
        self._converses: dict[str, set[str]] = {}
        for one, other in pairs:
            self._converses.setdefault(one, set()).add(other)
            self._converses.setdefault(other, set()).add(one)

    def left_out_of(self, graph: SceneGraph) -> list[dict[str, Any]]:
        """Give the graph's relations without them."""
        if not graph.relations:
            return []
        boxes, labels = (np.array([thing[key] for thing in graph.objects]) for key in ("box", "label"))
        pairs = np.array([(one["subject"], one["object"]) for one in graph.relations])
        predicates = np.array([_plain(one["predicate"]) for one in graph.relations])
        said = are_said_backwards(boxes, labels, pairs, predicates, self._converses)
        return [one for one, is_said in zip(graph.relations, said, strict=True) if not is_said]


@cache
def _plain(predicate: str) -> str:
    """One spelling for "left of", "on the left of", "to_the_left_of" and "isLeftOf"."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", predicate).lower().split()
    return re.sub(r"^(is )?((on|to) (?=(left|right) of$))?", "", " ".join(word for word in words if word != "the"))
