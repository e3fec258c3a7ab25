"""The trained half of a scene graph model."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor, nn

from sgg.data.batch import Regions
from sgg.models.context import Context, Contextual
from sgg.models.encoders import RegionEncoder
from sgg.models.heads import Head, PairScores

PAIRS_PER_CHUNK = 4096


@dataclass(frozen=True)
class Outputs:
    objects: Contextual
    pairs: PairScores


class RelationModel(nn.Module):
    """regions -> encoder -> context -> head"""

    def __init__(self, encoder: RegionEncoder, context: Context, head: Head) -> None:
        super().__init__()
        self.encoder, self.context, self.head = encoder, context, head

    def forward(self, regions: Regions, pairs: Tensor) -> Outputs:
        contextual = self.contextualise(regions)
        return Outputs(contextual, self.score(contextual, regions, pairs))

    def contextualise(self, regions: Regions) -> Contextual:
        if not len(regions):
            return Contextual(regions.boxes.new_zeros(0, self.context.width), regions.labels)
        return self.context(self.encoder.objects(regions), regions)

    def score(self, contextual: Contextual, regions: Regions, pairs: Tensor) -> PairScores:
        return self.head(contextual, regions, pairs, self.encoder.pairs(regions, pairs, contextual.labels))

    def score_in_chunks(self, contextual: Contextual, regions: Regions, pairs: Tensor) -> Iterator[PairScores]:
        """As `score`, in memory that does not grow with the number of pairs. There is always one chunk."""
        for chunk in pairs.split(PAIRS_PER_CHUNK):
            yield self.score(contextual, regions, chunk)
