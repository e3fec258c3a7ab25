"""What every context takes and gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn

from sgg.data.batch import Regions


@dataclass(frozen=True)
class Contextual:
    """N objects, after each has seen the others in its image."""

    edge_features: Tensor  # [N, width]
    labels: Tensor  # [N] the classes that the head is to assume


class Context(nn.Module, ABC):
    width: int  # of the edge features

    @abstractmethod
    def forward(self, vectors: Tensor, regions: Regions) -> Contextual:
        """`vectors` [N, D] come from the region encoder. N is at least 1."""
