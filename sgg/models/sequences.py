"""Each image's objects as a sequence, packed so that one recurrent step serves the whole batch."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from sgg.data.batch import Regions
from sgg.ragged import offsets_of


class Sequences:
    def __init__(self, regions: Regions, keys: Tensor) -> None:
        """Within an image, objects run from the highest of `keys` [N] to the lowest."""
        longest_first = np.argsort(-regions.counts, kind="stable")
        positions, ranks = np.nonzero(np.arange(regions.counts.max())[:, None] < regions.counts[longest_first])
        slots = offsets_of(regions.counts)[longest_first[ranks]] + positions
        by_key = keys.argsort(descending=True, stable=True)
        self._order = by_key[regions.images[by_key].argsort(stable=True)][regions.tensor(slots)]
        self._inverse = self._order.argsort()
        self.step_sizes = torch.from_numpy(np.bincount(positions))

    def pack(self, values: Tensor) -> Tensor:
        """[N, ...] reordered: every image's first object, then every second one, and so on."""
        return values.index_select(0, self._order)

    def unpack(self, packed: Tensor) -> Tensor:
        return packed.index_select(0, self._inverse)


class SequenceEncoder(nn.Module):
    """A bidirectional LSTM whose two directions are projected back to one width."""

    def __init__(self, input_width: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_width, width, layers, dropout=dropout if layers > 1 else 0, bidirectional=True)
        self.merge = nn.Linear(2 * width, width)

    def forward(self, inputs: Tensor, sequences: Sequences) -> Tensor:
        states, _ = self.lstm(PackedSequence(sequences.pack(inputs), sequences.step_sizes))
        return self.merge(sequences.unpack(states.data))
