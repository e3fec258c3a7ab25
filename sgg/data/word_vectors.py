"""GloVe vectors (Pennington et al., 2014) for the names of classes and predicates."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sgg.errors import UserError, blame


def read_word_vectors(folder: Path, names: Sequence[str], width: int, *, average: bool) -> dict[int, np.ndarray]:
    """Vectors by label. A name that has none is left out.

    A name of several words takes the vector of the longest, as in the reference. With `average` it takes the mean of
    them all, which tells "sitting on" from "sitting in".
    """
    path, spellings = folder / f"glove.6B.{width}d.txt", [name.lower() for name in names]
    if not os.path.exists(path):
        raise UserError(
            f"{path} does not exist; GLOVE_DIR must hold that file of glove.6B.zip (see docs/visual-genome.md), "
            "or be left empty for random embeddings"
        )
    wanted = {word for name in spellings for word in name.split(" ")}
    with blame(path), path.open(encoding="utf-8") as file:
        lines = (line.partition(" ") for line in file)
        known = {word: np.array(numbers.split(), np.float32) for word, _, numbers in lines if word in wanted}
        if any(len(vector) != width for vector in known.values()):
            raise UserError(f"its vectors are not {width} wide")
    vectors = {}
    for label, name in enumerate(spellings):
        words = name.split(" ") if average else [max(name.split(" "), key=len)]
        if found := [known[word] for word in words if word in known]:
            vectors[label] = np.mean(found, axis=0)
    return vectors
