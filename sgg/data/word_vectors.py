"""GloVe vectors (Pennington et al., 2014) for class names."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sgg.errors import UserError, blame


def glove_file(folder: Path, width: int) -> Path:
    return folder / f"glove.6B.{width}d.txt"


def read_word_vectors(path: Path, names: Sequence[str], width: int) -> dict[int, np.ndarray]:
    """Vectors by label. A name that GloVe lacks takes that of its longest word, or is left out."""
    spellings = [(name.lower(), max(name.lower().split(" "), key=len)) for name in names]
    wanted = {word for pair in spellings for word in pair}
    with blame(path), path.open(encoding="utf-8") as file:
        lines = (line.partition(" ") for line in file)
        vectors = {word: np.array(numbers.split(), np.float32) for word, _, numbers in lines if word in wanted}
        if any(len(vector) != width for vector in vectors.values()):
            raise UserError(f"its vectors are not {width} wide")
    found = ([vectors[word] for word in pair if word in vectors] for pair in spellings)
    return {label: choices[0] for label, choices in enumerate(found) if choices}
