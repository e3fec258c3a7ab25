"""A linear term on stored features, which is added to the logits of a model that is already trained."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from sgg.data.batch import Regions

_AXES = 64
_PRODUCT_SCALE = _AXES**0.5  # makes the product of two vectors about as long as each


class PixelResidual(nn.Module):
    """It has no effect until `sgg.engine.residual_fitting` has filled its buffers, and none while the model trains.

    A pair's cues are the vectors of its subject, its object and its union box on a few principal axes, and the
    product of the first two, which tells whether they look alike.
    """

    centre: Tensor  # [width] of the stored vectors
    axes: Tensor  # [width, axes]
    weight: Tensor  # [cues, predicates] whose first column is for whether a pair is related at all
    bias: Tensor  # [predicates]

    def __init__(self, width: int, predicates: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(width, _AXES))
        self.register_buffer("weight", torch.zeros(4 * _AXES, predicates))
        self.register_buffer("bias", torch.zeros(predicates))

    def forward(self, logits: Tensor, regions: Regions, pairs: Tensor) -> Tensor:
        """Shift `logits` [P, predicates]. A shift among the predicates leaves their total against the background."""
        if self.training:
            return logits
        shifts = (self.cues(regions, pairs) @ self.weight).float() + self.bias
        shifted = logits[:, 1:] + shifts[:, 1:]
        excess = shifted.logsumexp(dim=1, keepdim=True) - logits[:, 1:].logsumexp(dim=1, keepdim=True)
        return torch.cat([logits[:, :1] - shifts[:, :1], shifted - excess], dim=1)

    def cues(self, regions: Regions, pairs: Tensor) -> Tensor:
        """[P, cues] with zeros for the union box where none is stored, as under SGDet."""
        stored = regions.features
        subjects, objects = self._on_axes(stored["objects"])[pairs.T]
        unions = torch.zeros_like(subjects)
        if "unions" in stored:
            unions = self._on_axes(stored["unions"][stored["union_rows"][regions.cells(pairs)]])
        return torch.cat([subjects, objects, unions, _PRODUCT_SCALE * subjects * objects], dim=1)

    def clear(self) -> None:
        """Take away its effect, such as one that came with the weights that training started from."""
        self.weight.zero_()
        self.bias.zero_()

    def find_axes(self, vectors: Tensor) -> None:
        """Take the principal axes of stored `vectors` [N, width], scaled to give them a mean square length of 1."""
        vectors = normalize(vectors.float(), dim=1)
        self.centre.copy_(vectors.mean(dim=0))
        centred = vectors - self.centre
        variances, axes = (part.flip(-1)[..., :_AXES] for part in torch.linalg.eigh(centred.T @ centred / len(vectors)))
        spreads = variances.clamp(min=1e-8).sqrt()
        # Whitening halfway lets the weak axes count, without making them as loud as the strong ones.
        self.axes.copy_(pad(axes / (spreads * spreads.sum()).sqrt(), (0, _AXES - len(spreads))))

    def _on_axes(self, vectors: Tensor) -> Tensor:
        return (normalize(vectors.float(), dim=1) - self.centre) @ self.axes
