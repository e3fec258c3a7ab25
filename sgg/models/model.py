"""The trained half of a scene graph model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from sgg.data.batch import Regions
from sgg.models.context import Context, Contextual
from sgg.models.heads import Head, PairScores
from sgg.models.layers.encoders import RegionEncoder
from sgg.models.layers.labelling import likeliest_classes
from sgg.models.pixel_residual import PixelResidual


@dataclass(frozen=True)
class Outputs:
    """What a model gives an objective for one microbatch.

    Attributes:
        objects: The context's result for the N objects.
        pairs: The head's result for the P pairs of `batch.pairs`.
    """

    objects: Contextual
    pairs: PairScores


class RelationModel(nn.Module):
    """regions -> encoder -> context -> head"""

    def __init__(self, encoder: RegionEncoder, context: Context, head: Head, *, predicts_classes: bool) -> None:
        """Unless it `predicts_classes`, it takes the regions' labels as given."""
        super().__init__()
        self.encoder, self.context, self.head, self.predicts_classes = encoder, context, head, predicts_classes
        self.pixels: PixelResidual | None = None

    def forward(self, regions: Regions, pairs: Tensor) -> Outputs:
        contextual = self.contextualise(regions, pairs)
        return Outputs(contextual, self.score(contextual, regions, pairs))

    def contextualise(self, regions: Regions, pairs: Tensor) -> Contextual:
        """`pairs` are all that will be scored."""
        regions = self.encoder.prepare(regions)
        guess = self.encoder.class_logits(regions) if self.predicts_classes else None
        if not len(regions):
            features, inputs = (
                regions.boxes.new_zeros(0, width) for width in (self.context.width, self.context.input_width)
            )
            return Contextual(features, inputs, regions.labels, guess, regions=regions)

        def describe_pairs(pairs: Tensor) -> Tensor:
            labels = regions.labels if guess is None else likeliest_classes(guess)
            chunks = [pairs] if self.training else pairs.split(self.encoder.pairs_per_chunk)
            return torch.cat([self.encoder.pairs(regions, chunk, labels) for chunk in chunks])

        scored = pairs if regions.scored_pairs is None else regions.scored_pairs
        for_context = replace(regions, class_logits=guess, scored_pairs=scored)
        contextual = self.context(self.encoder.objects(regions), for_context, describe_pairs)
        return replace(contextual, first_guess=guess, regions=regions)

    def score(self, contextual: Contextual, regions: Regions, pairs: Tensor) -> PairScores:
        if contextual.pair_vectors is None:
            prepared = regions if contextual.regions is None else contextual.regions
            pair_vectors = self.encoder.pairs(prepared, pairs, contextual.labels)
        else:
            pair_vectors = contextual.pair_vectors.index_select(0, regions.cells(pairs))
        scores = self.head(contextual, regions, pairs, pair_vectors)
        return replace(scores, logits=self.pixels(scores.logits, regions, pairs)) if self.pixels else scores

    def score_in_chunks(self, contextual: Contextual, regions: Regions, pairs: Tensor) -> Iterator[PairScores]:
        """As `score`, in memory that does not grow with the number of pairs. There is always one chunk."""
        for chunk in pairs.split(self.encoder.pairs_per_chunk):
            yield self.score(contextual, regions, chunk)
