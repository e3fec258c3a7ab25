"""LSTMs over a Forest."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from sgg.data.batch import Regions
from sgg.models.layers.forest import Forest
from sgg.ops.linear import Linear
from sgg.ragged import owners_of


class BiLSTM(nn.Module):
    """A bidirectional LSTM along chains, whose two directions are projected back to one width."""

    def __init__(self, input_width: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_width, width, layers, dropout=dropout if layers > 1 else 0, bidirectional=True)
        self.merge = nn.Linear(2 * width, width)

    def forward(self, inputs: Tensor, regions: Regions, forest: Forest) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):  # neither every CPU nor cuDNN has a bfloat16 LSTM
            run = self._in_lanes if inputs.is_cpu else self._packed
            states = run(inputs.float(), regions, forest)
        return self.merge(states)

    def _packed(self, rows: Tensor, regions: Regions, forest: Forest) -> Tensor:
        states, _ = self.lstm(PackedSequence(forest.pack(rows), torch.tensor(forest.sizes, device="cpu")))
        return forest.unpack(states.data)

    def _in_lanes(self, rows: Tensor, regions: Regions, forest: Forest) -> Tensor:
        """As `_packed`, through the CPU's fused LSTM, which is twice as fast but takes no packed sequences.

        The chains are laid end to end in a few lanes of equal length, with a gap after each chain. An extra input is
        1 in the gaps and has a weight of -10,000. That shuts every gate, so the next chain starts from a zero state.
        """
        starts, shape = _lanes(regions.counts)
        depths = forest.unpack(regions.tensor(owners_of(np.array(forest.sizes))))
        places = regions.tensor(starts)[regions.images] + depths * shape[1]
        gaps = rows.new_ones(shape[0] * shape[1], 1).index_fill(0, places, 0)
        state = rows.new_zeros(2, shape[1], self.lstm.hidden_size)
        for layer in range(self.lstm.num_layers):
            weights: list[Tensor] = []
            for from_input, *others in self.lstm.all_weights[2 * layer : 2 * layer + 2]:
                weights += [functional.pad(from_input, (0, 1), value=-1e4), *others]
            rows = functional.dropout(rows, self.lstm.dropout, self.training and layer > 0)
            laid_out = torch.cat([rows.new_zeros(len(gaps), rows.shape[1]).index_copy(0, places, rows), gaps], dim=1)
            states = torch.lstm(
                laid_out.unflatten(0, shape), (state, state), weights, True, 1, 0, self.training, True, False
            )[0]
            rows = states.flatten(0, 1).index_select(0, places)
        return rows


def _lanes(counts: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
    """Where each chain starts in a flattened grid of steps by lanes, and the grid's shape. Lanes fill evenly."""
    lanes = min(max(int(counts.sum() // counts.max()), 1), len(counts))
    ends, starts = np.zeros(lanes, np.int64), np.zeros_like(counts)
    for chain in np.argsort(-counts, kind="stable"):
        lane = ends.argmin()
        starts[chain] = ends[lane] * lanes + lane
        ends[lane] += counts[chain] + 1
    return starts, (int(ends.max()), lanes)


class HighwayLSTM(nn.Module):
    """An LSTM cell whose output is mixed with a projection of its input, by a highway gate.

    It takes the states of `sources` neighbours: one parent, or two children. The blocks of `from_input` are the input
    gate, the output gate, a forget gate for each source, the candidate, the highway gate and the projection. Each of
    `from_states` has the same blocks but the last.
    """

    def __init__(self, input_width: int, width: int, sources: int, dropout: float) -> None:
        super().__init__()
        self.width, self.dropout = width, dropout
        self.from_input = Linear(input_width, (5 + sources) * width)
        self.from_states = nn.ModuleList(nn.Linear(width, (4 + sources) * width) for _ in range(sources))
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)

    @torch.no_grad()
    def init_orthogonal(self) -> None:
        """Orthogonal weights for each gate, and forget gates that start mostly open."""
        sources = len(self.from_states)
        for name, parameter in self.named_parameters():
            if name.endswith("weight"):
                for block in parameter.split(self.width):
                    nn.init.orthogonal_(block)
            elif name.startswith("from_states"):
                parameter[2 * self.width : (2 + sources) * self.width] = 1 / sources

    def masks(self, regions: Regions, forest: Forest) -> tuple[Tensor, ...]:
        """The dropout mask of the nodes at each depth. All nodes of an image share one."""
        ones = regions.boxes.new_ones(len(regions.counts), self.width)
        return functional.dropout(ones, self.dropout, self.training)[forest.pack(regions.images)].split(forest.sizes)

    def step(
        self, projected: Tensor, states: list[Tensor], memories: list[Tensor], mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The new state and memory, from `from_input`'s output and each source's state and memory."""
        gates, shortcut = projected.split([projected.shape[1] - self.width, self.width], dim=1)
        for layer, state in zip(self.from_states, states, strict=True):
            gates = gates + layer(state)
        input_gate, output_gate, *forget_gates, candidate, highway_gate = gates.float().split(self.width, dim=1)
        memory = input_gate.sigmoid() * candidate.tanh()
        for forget_gate, old in zip(forget_gates, memories, strict=True):
            memory = torch.addcmul(memory, forget_gate.sigmoid(), old)
        return shortcut.float().lerp(output_gate.sigmoid() * memory.tanh(), highway_gate.sigmoid()) * mask, memory


class TopDownTreeLSTM(HighwayLSTM):
    def __init__(self, input_width: int, width: int, dropout: float) -> None:
        super().__init__(input_width, width, 1, dropout)

    def forward(self, inputs: Tensor, regions: Regions, forest: Forest) -> Tensor:
        return self.descend(self.from_input(inputs), regions, forest)

    def descend(
        self,
        projected: Tensor,
        regions: Regions,
        forest: Forest,
        message: Callable[[int, Tensor], Tensor] | None = None,
    ) -> Tensor:
        """[N, width] from the roots down. `message(depth, states)` is added to the children's projected inputs."""
        levels = zip(
            forest.pack(projected).split(forest.sizes),
            forest.parents.split(forest.sizes),
            self.masks(regions, forest),
            strict=True,
        )
        states: list[Tensor] = []
        state = memory = regions.boxes.new_zeros(forest.sizes[0], self.width)
        for depth, (level, parents, mask) in enumerate(levels):
            if depth:
                if message:
                    level = level + message(depth - 1, state).index_select(0, parents)
                state, memory = state.index_select(0, parents), memory.index_select(0, parents)
            state, memory = self.step(level, [state], [memory], mask)
            states.append(state)
        return forest.unpack(torch.cat(states))


class BottomUpTreeLSTM(HighwayLSTM):
    def __init__(self, input_width: int, width: int, dropout: float) -> None:
        super().__init__(input_width, width, 2, dropout)

    def forward(self, inputs: Tensor, regions: Regions, forest: Forest) -> Tensor:
        """[N, width] from the leaves up. A missing child has a state and a memory of zeros."""
        levels = zip(
            self.from_input(forest.pack(inputs)).split(forest.sizes),
            (2 * forest.parents + forest.sides).split(forest.sizes),
            self.masks(regions, forest),
            strict=True,
        )
        states: list[Tensor] = []
        below, slots_below = regions.boxes.new_zeros(0, 2 * self.width), forest.parents[:0]
        for level, slots, mask in reversed(list(levels)):
            children = below.new_zeros(2 * len(level), 2 * self.width).index_copy(0, slots_below, below)
            left, left_memory, right, right_memory = children.view(len(level), -1).chunk(4, dim=1)
            state, memory = self.step(level, [left, right], [left_memory, right_memory], mask)
            states.append(state)
            below, slots_below = torch.cat([state, memory], dim=1), slots
        return forest.unpack(torch.cat(states[::-1]))


class BiTreeLSTM(nn.Module):
    """Layers of one LSTM up the trees and one down, each of half the width."""

    def __init__(self, input_width: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        inputs = [input_width] + [width] * (layers - 1)
        dropout = dropout if layers > 1 else 0
        self.upward = nn.ModuleList(BottomUpTreeLSTM(count, width // 2, dropout) for count in inputs)
        self.downward = nn.ModuleList(TopDownTreeLSTM(count, width // 2, dropout) for count in inputs)

    def forward(self, inputs: Tensor, regions: Regions, forest: Forest) -> Tensor:
        for upward, downward in zip(self.upward, self.downward, strict=True):
            inputs = torch.cat([upward(inputs, regions, forest), downward(inputs, regions, forest)], dim=1)
        return inputs
