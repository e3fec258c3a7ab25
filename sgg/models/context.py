"""What every context takes and gives, and the plan that the published ones share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from sgg.config import Config
from sgg.data.batch import Batch, Regions
from sgg.models.layers import POSITION_WIDTH, ClassEmbedding, RunningMean

CLASS_NMS = "TEST.RELATION.LATER_NMS_PREDICTION_THRES"  # contexts are built with it, but apply it only in testing


Layout = TypeVar("Layout")
PairDescriber = Callable[[Tensor], Tensor]  # from pairs [P, 2] to the region encoder's vectors [P, D] of them


@dataclass(frozen=True)
class Contextual:
    """What a context gives: N objects, after each has seen the others in its image.

    Attributes:
        edge_features: [N, width] what the head reads of each object.
        edge_inputs: [N, input_width] what those were made from.
        labels: [N] the classes that the head is to assume.
        class_logits: [N, classes] the refined logits, or None if the classes were given.
        counterfactual: For TDE: the result if every object had the mean features.
        extras: Any tensors for the context's own `losses`.
        first_guess: [N, classes] the logits that `class_logits` refine. The model fills it in.
        pair_vectors: [cells, D] for each of `regions.pairs`, if the head is to read these in place of the encoder's.
        regions: As the region encoder has prepared them. The model fills it in.
    """

    edge_features: Tensor
    edge_inputs: Tensor
    labels: Tensor
    class_logits: Tensor | None = None
    counterfactual: "Contextual | None" = None
    extras: dict[str, Tensor] = field(default_factory=dict)
    first_guess: Tensor | None = None
    pair_vectors: Tensor | None = None
    regions: Regions | None = None


class Context(nn.Module, ABC):
    """Refine each object's vector by the other objects of its image, and name the objects where the task asks for that.

    A subclass sets `width` and `input_width`, and writes `forward`. Batches are flat: the N objects of all images lie
    in one tensor, and `regions` says whose each is. An image's result may not depend on the other images.

    Attributes:
        width: Of the edge features that it gives.
        input_width: Of what those are made from. CAME weighs its experts by that.
        own_head: The registered head that it must be used with, if there is one.
        reads_vectors: False leaves the region encoder out of the model, so that all vectors have no width.
        takes_new_classes: It knows a class only by a frozen ClassEmbedding, to which predicting may add rows.
        trains: False makes a stage take no step.
        separate_layout: The encoder is to give each pair's visual and spatial features as two halves of its vector.
        rectified_roles: The plain head puts a ReLU on each object's subject and object features.
        pair_skip: The plain head adds logits straight from those features.
    """

    width: int
    input_width: int
    own_head = ""
    reads_vectors = True
    takes_new_classes = False
    trains = True
    separate_layout = False
    rectified_roles = False
    pair_skip = False

    @abstractmethod
    def forward(self, vectors: Tensor, regions: Regions, describe_pairs: PairDescriber) -> Contextual:
        """Put a batch's objects in context.

        Args:
            vectors: [N, D] from the region encoder. N is at least 1.
            regions: The boxes and their images. If its `class_logits` is None, the classes are given in its `labels`.
                Otherwise the context refines those logits, and may read the labels in training alone.
            describe_pairs: Gives the encoder's vectors [P, D] of any pairs [P, 2], such as `regions.pairs`.
        """

    def losses(self, contextual: Contextual, batch: Batch) -> dict[str, Tensor]:
        """Give named losses of its own, from what `forward` returned. Every stage adds them to its objective's."""
        return {}

    def pair_layers(self, width: int) -> nn.Module | None:
        """Make layers from a Contextual and pairs to [P, width], for the plain or the causal head to use as its own."""
        return None


@dataclass(frozen=True)
class ContextSizes:
    """The sizes that a context's builder is given.

    Attributes:
        inputs: The width of the region encoder's vectors.
        width: The hidden width, CONTEXT_HIDDEN_DIM.
        classes: The number of classes, the background included.
        embedding: The width of a class's embedding, EMBED_DIM.
    """

    inputs: int
    width: int
    classes: int
    embedding: int

    @property
    def described(self) -> int:
        """The input of the object context: vector, class and position."""
        return self.inputs + self.embedding + POSITION_WIDTH

    @property
    def decoded(self) -> int:
        """The input of the edge context: class, vector and object context."""
        return self.embedding + self.inputs + self.width


class TwoPassContext(Context, Generic[Layout]):
    """An object context, from which the classes are decoded, then an edge context over the decoded objects.

    Both passes take features, the regions, and a layout of the objects that the subclass chooses.
    """

    position: nn.Module
    object_context: nn.Module
    edge_context: nn.Module

    def __init__(self, sizes: ContextSizes, *, counterfactual: bool = False) -> None:
        """With `counterfactual` it keeps the mean of its inputs, and reruns on that mean when it is not training."""
        super().__init__()
        self.width, self.input_width = sizes.width, sizes.decoded
        self.given_class = ClassEmbedding(sizes.classes, sizes.embedding)
        self.decoded_class = ClassEmbedding(sizes.classes, sizes.embedding)
        self.mean_to_decode = RunningMean(sizes.described + sizes.width) if counterfactual else None
        self.mean_decoded = RunningMean(sizes.embedding + sizes.inputs) if counterfactual else None

    @abstractmethod
    def lay_out(self, vectors: Tensor, class_vectors: Tensor, regions: Regions) -> tuple[Layout, dict[str, Tensor]]:
        """The layout, and any extras for the context's own losses."""

    @abstractmethod
    def decode(self, inputs: Tensor, regions: Regions, layout: Layout) -> tuple[Tensor, Tensor]:
        """Class logits and labels, from each object's description followed by its object context."""

    def forward(self, vectors: Tensor, regions: Regions, describe_pairs: PairDescriber) -> Contextual:
        class_vectors = self.given_class.expected(regions)
        layout, extras = self.lay_out(vectors, class_vectors, regions)
        described = torch.cat([vectors, class_vectors, self.position(regions)], dim=1)
        in_context = self.object_context(described, regions, layout)

        def classes(inputs: Tensor) -> tuple[Tensor | None, Tensor]:
            return (None, regions.labels) if regions.class_logits is None else self.decode(inputs, regions, layout)

        def edges(objects: Tensor) -> tuple[Tensor, Tensor]:
            inputs = torch.cat([objects, in_context], dim=1)
            return self.edge_context(inputs, regions, layout), inputs

        to_decode = torch.cat([described, in_context], dim=1)
        logits, labels = classes(to_decode)
        decoded = torch.cat([self.decoded_class(labels), vectors], dim=1)

        counterfactual = None
        if self.mean_to_decode and self.mean_decoded:
            mean_to_decode, mean_decoded = self.mean_to_decode(to_decode), self.mean_decoded(decoded)
            if not self.training:
                mean_logits, mean_labels = classes(mean_to_decode.expand_as(to_decode))
                counterfactual = Contextual(*edges(mean_decoded.expand_as(decoded)), mean_labels, mean_logits)
        return Contextual(*edges(decoded), labels, logits, counterfactual, extras)


def region_width(cfg: Config) -> int:
    """Give the width of the region encoder's object vectors and pair vectors."""
    return int(cfg.FEATURES.WIDTH or cfg.MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM)
