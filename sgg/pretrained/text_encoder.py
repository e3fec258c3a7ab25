"""Vectors of names from a Hugging Face text model."""

from collections.abc import Sequence

import numpy as np
import torch

from sgg.errors import blame
from sgg.pretrained.from_folder import load, load_network, loading
from sgg.pretrained.hub import model_folder

_MOST_TOKENS = 64  # of a name


class TextEncoder:
    def __init__(self, name: str) -> None:
        """`name` is a model on the hub, such as sentence-transformers/all-MiniLM-L6-v2, or a folder."""
        from transformers import AutoModel, AutoTokenizer  # it takes seconds to import

        folder = model_folder(name)
        self._subject = f"the text encoder {name}"
        with loading(self._subject), torch.random.fork_rng(devices=[]):
            self._model = load_network(AutoModel, folder, unused=("pooler.",))
            self._tokenizer = load(AutoTokenizer, folder)

    @torch.no_grad()
    def __call__(self, names: Sequence[str], width: int) -> np.ndarray:
        """[names, width] the mean of each name's tokens, with a mean square of 1. No name affects another's vector."""
        texts = [name.replace("_", " ") for name in names]
        with blame(f"{self._subject} must be an encoder of text alone, as BERT is", AttributeError, TypeError):
            tokens = self._tokenizer(texts, padding=True, truncation=True, max_length=_MOST_TOKENS, return_tensors="pt")
            states = self._model(**tokens).last_hidden_state
        sums = (states * tokens["attention_mask"][..., None]).sum(dim=1)
        vectors = _at_width(sums.double().numpy(), width)
        return (vectors / np.sqrt(np.square(vectors).mean(axis=1, keepdims=True))).astype(np.float32)


def _at_width(vectors: np.ndarray, width: int) -> np.ndarray:
    """Pad with zeros, or project by a fixed random map, which about keeps the angles between the vectors."""
    own = vectors.shape[1]
    if width >= own:
        return np.pad(vectors, ((0, 0), (0, width - own)))
    return vectors @ np.linalg.qr(np.random.default_rng(0).normal(size=(own, width))).Q
