"""Choosing each object's class: late NMS, and the label decoder of Motifs and VCTree."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sgg import boxes as box_ops
from sgg.data.batch import Regions
from sgg.models.layers import ClassEmbedding
from sgg.models.layers.forest import Forest
from sgg.models.layers.recurrent import TopDownTreeLSTM


def likeliest_classes(logits: Tensor) -> Tensor:
    """[N] never the background."""
    return logits[:, 1:].argmax(dim=1) + 1


@torch.no_grad()
def classes_after_nms(logits: Tensor, regions: Regions, nms_threshold: float) -> Tensor:
    """[N] the likeliest classes, under NMS: of detections that overlap by `nms_threshold`, one alone takes a class.

    In each image the surest box chooses first. A box that is left with no class gets the background.
    """
    if regions.class_boxes is None or not len(regions):
        return likeliest_classes(logits)
    probabilities = logits.float().softmax(dim=1)
    probabilities[:, 0] = 0
    open_choices, boxes = regions.pad(probabilities, -1), regions.pad(regions.class_boxes)
    batch, labels = torch.arange(len(boxes), device=boxes.device), torch.zeros_like(regions.present, dtype=torch.long)
    taken = probabilities.new_full((), -1)  # as a tensor: a Python number would be copied to the GPU in each round
    for _ in range(boxes.shape[1]):
        best, choice = open_choices.flatten(1).max(dim=1)
        place, label = choice // logits.shape[1], choice % logits.shape[1]
        labels[batch, place] = torch.where(best < 0, labels[batch, place], label)
        rivals = box_ops.iou(boxes[batch, place, label][:, None], boxes[batch, :, label]) >= nms_threshold
        column = open_choices[batch, :, label]
        open_choices[batch, :, label] = torch.where(rivals, column.clamp(max=0), column)
        open_choices[batch, place] = taken
    return regions.unpad(labels)


class LabelDecoder(nn.Module):
    """A top-down LSTM that classifies each object, given the label of its parent."""

    def __init__(
        self, input_width: int, width: int, class_count: int, embed_width: int, dropout: float, *, samples: bool
    ) -> None:
        """In training it passes down the true label or, if it `samples`, one drawn from its own prediction."""
        super().__init__()
        self.samples = samples
        self.label_above = ClassEmbedding(class_count + 1, embed_width)  # row 0 is for roots
        self.lstm = TopDownTreeLSTM(input_width + embed_width, width, dropout)
        self.classify = nn.Linear(width, class_count)

    def forward(self, inputs: Tensor, regions: Regions, forest: Forest) -> Tensor:
        """[N, classes] logits."""
        layer, truths = self.lstm.from_input, forest.pack(regions.labels).split(forest.sizes)
        for_input, for_label = layer.weight.split([inputs.shape[1], self.label_above.embedding_dim], dim=1)
        messages = functional.linear(self.label_above.weight, for_label)
        is_root = forest.unpack(torch.arange(len(inputs), device=inputs.device) < forest.sizes[0])

        def message(depth: int, states: Tensor) -> Tensor:
            # Not under no_grad: autocast would cache this layer's weight without its gradient.
            logits = self.classify(states).detach().float()
            if self.training and self.samples:  # the likeliest class under Gumbel noise is a draw from the softmax
                logits = logits - torch.empty_like(logits).exponential_().log()
            return messages.index_select(0, self.teacher_forced(likeliest_classes(logits), truths[depth]) + 1)

        projected = functional.linear(inputs, for_input, layer.bias) + is_root[:, None] * messages[0]
        return self.classify(self.lstm.descend(projected, regions, forest, message)).float()

    def teacher_forced(self, guesses: Tensor, truth: Tensor) -> Tensor:
        """In training, unless it samples, true labels take the place of the guesses. The background does not."""
        if self.training and not self.samples:
            return torch.where(truth > 0, truth, guesses)
        return guesses
