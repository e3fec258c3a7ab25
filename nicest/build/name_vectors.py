"""The vectors of a vocabulary's names, from the source that the config names."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import nn

from nicest.config import Config
from sgg.data.annotations import Vocabulary
from sgg.data.word_vectors import read_word_vectors
from sgg.errors import UserError
from sgg.files import fingerprint
from sgg.models.layers import NameEmbedding
from sgg.pretrained.text_encoder import TextEncoder

Vectors = dict[int, np.ndarray]  # by label


class NameVectors:
    """Each kind and width is read once, when a layer first needs it."""

    def __init__(self, cfg: Config, vocabulary: Vocabulary) -> None:
        self._glove, self._encoder_name, self._vocabulary = cfg.GLOVE_DIR, cfg.TEXT_ENCODER, vocabulary
        self._vectors: dict[tuple[str, int], Vectors] = {}
        if self._glove and self._encoder_name:
            raise UserError("GLOVE_DIR and TEXT_ENCODER are two sources of the same vectors; set one of them")

    def start(self, *modules: nn.Module) -> None:
        """Fill every NameEmbedding in `modules`."""
        for layer in _embeddings(modules):
            layer.start_from(self._of(layer), len(getattr(self._vocabulary, layer.kind)))

    def fingerprint(self, *modules: nn.Module) -> str:
        """Of the vectors that `start` would put in."""
        used = [self._of(layer) for layer in _embeddings(modules)]
        return fingerprint([list(vectors) for vectors in used], *(row for vectors in used for row in vectors.values()))

    def _of(self, layer: NameEmbedding) -> Vectors:
        wanted = layer.kind, layer.embedding_dim
        if wanted not in self._vectors:
            self._vectors[wanted] = self._read(*wanted)
        return self._vectors[wanted]

    def _read(self, kind: str, width: int) -> Vectors:
        names = getattr(self._vocabulary, kind)
        if self._glove:
            return read_word_vectors(Path(self._glove), names, width, average=kind == "predicates")
        if self._encoder_name:
            return dict(enumerate(self._encoder(names[1:], width), start=1))  # the background has no name
        return {}

    @cached_property
    def _encoder(self) -> TextEncoder:
        return TextEncoder(self._encoder_name)


def _embeddings(modules: Iterable[nn.Module]) -> list[NameEmbedding]:
    return [layer for module in modules for layer in module.modules() if isinstance(layer, NameEmbedding)]
