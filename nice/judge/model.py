"""The small model that the judge trains once for each fold."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, linear, nll_loss, relu, softplus

from nice.judge.clues import MEASURES, ROLES, Clues, chunks_of
from sgg import boxes as box_ops
from sgg.data.annotations import Annotations
from sgg.data.batching.sampling import unlabelled_pairs
from sgg.process.progress import progress
from sgg.transfers import to_device

_EMBEDDING, _HIDDEN, _DROPOUT = 48, 256, 0.3
_LEARNING_RATE, _NOISE_LEARNING_RATE = 0.015, 0.075
_DECAY_PER_RUN = 7  # weight decay times the rate times the steps, so that it suits a data set of any size
_FIRST_NOISE = 0.05
_RELATED_WEIGHT = 0.5
_SMALLEST_BATCH, _LARGEST_BATCH, _MOST_STEPS = 32, 256, 5_000
_BACKGROUND_PER_LABEL, _MOST_BACKGROUND = 8, 1_000_000
_OVERLAP_BOOST = 6  # pairs that overlap are the hard ones, so they are drawn this much more often


class PairModel(nn.Module):
    """Says whether a person would label a pair, and with which predicate.

    Its labels are a mixture: the pair's own predicate, or a mistake that ignores the pair. Both are learnt, so that
    mistakes need not be explained by the pairs that they fell on.
    """

    classes: Tensor
    visual: Tensor

    def __init__(self, split: Annotations, visual: np.ndarray) -> None:
        """`visual` [N, width] describes the split's objects, and has no width without pixels."""
        super().__init__()
        classes, predicates = len(split.vocabulary.classes), len(split.vocabulary.predicates)
        self.register_buffer("classes", torch.as_tensor(split.labels), persistent=False)
        self.register_buffer("visual", torch.as_tensor(visual), persistent=False)
        self.subjects, self.objects = nn.Embedding(classes, _EMBEDDING), nn.Embedding(classes, _EMBEDDING)
        self.neighbours = nn.EmbeddingBag(ROLES * predicates, _EMBEDDING, mode="sum", include_last_offset=True)
        self.measures = nn.Linear(MEASURES, 2 * _EMBEDDING)
        self.hidden = nn.Linear(6 * _EMBEDDING + 2 * visual.shape[1], _HIDDEN)
        self.output = nn.Linear(_HIDDEN, predicates)
        # Against 0 for the pair's own predicate.
        self.noise_logits = nn.Parameter(torch.full((predicates - 1,), math.log(_FIRST_NOISE / predicates)))
        nn.init.normal_(self.subjects.weight, std=0.3)
        nn.init.normal_(self.objects.weight, std=0.3)
        nn.init.zeros_(self.neighbours.weight)

    def forward(self, clues: Clues, labelled: int | None = None) -> tuple[Tensor, Tensor]:
        """The logit [M] of having a label, among pairs as training draws them, and its predicate's logits [M, P].

        Training needs the second for its first `labelled` pairs alone.
        """
        around = clues.neighbours
        pairs, measures, columns, offsets, counts = (
            to_device(array, self.classes.device)
            for array in (clues.pairs, clues.measures, around.indices, around.indptr, around.data)
        )
        subjects, objects = self.subjects(self.classes[pairs[:, 0]]), self.objects(self.classes[pairs[:, 1]])
        inputs = [
            subjects,
            objects,
            subjects * objects,
            self.neighbours(columns, offsets, counts),
            relu(self.measures(measures)),
            self.visual[pairs].flatten(1),
        ]
        features = relu(self.hidden(dropout(torch.cat(inputs, dim=1), _DROPOUT, self.training)))
        weight, bias = self.output.weight, self.output.bias
        return features @ weight[0] + bias[0], linear(features[:labelled], weight[1:], bias[1:])

    def with_noise(self, logits: Tensor) -> Tensor:
        """[M, P] the probability of each label, be it right or a mistake."""
        noise = self.noise_logits.exp()
        return (logits.softmax(dim=1) + noise) / (1 + noise.sum())


@dataclass(frozen=True)
class Examples:
    """Every label of a split, and a sample of its unlabelled pairs."""

    labelled: Clues  # [R]
    predicates: np.ndarray  # [R]
    weights: np.ndarray  # [R] the labels of one pair share a weight of 1
    background: Clues


def draw_weights(split: Annotations, pairs: np.ndarray) -> np.ndarray:
    """[M] how often each unlabelled pair is drawn, against the others."""
    return np.where(box_ops.intersection(*split.clipped_boxes[pairs.T]) > 0, _OVERLAP_BOOST, 1)


def total_draw_weight(split: Annotations) -> int:
    return sum(int(draw_weights(chunk.images, unlabelled_pairs(chunk.images)).sum()) for chunk in chunks_of(split))


def draw_examples(split: Annotations, seed: int) -> Examples:
    relations, rng = split.relations, np.random.default_rng(seed)
    rate = min(_BACKGROUND_PER_LABEL * len(relations), _MOST_BACKGROUND) / max(total_draw_weight(split), 1)
    labelled, background = [], []
    for chunk in chunks_of(split):
        own, free = chunk.images.relations.pairs, unlabelled_pairs(chunk.images)
        drawn = free.repeat(rng.poisson(rate * draw_weights(chunk.images, free)), axis=0)
        clues = chunk.clues(np.concatenate([own, drawn]) + chunk.first_object)
        labelled.append(clues[np.arange(len(own))])
        background.append(clues[np.arange(len(own), len(clues))])
    _, pair, labels_of_pair = np.unique(split.grid.cells(relations.pairs), return_inverse=True, return_counts=True)
    weights = (1 / labels_of_pair[pair]).astype(np.float32)
    return Examples(Clues.joined(labelled), relations.predicates, weights, Clues.joined(background))


def fit(model: PairModel, examples: Examples, allowed: np.ndarray, epochs: int, rng: np.random.Generator) -> None:
    """Train on the pairs of the `allowed` objects [N]. A step takes as many unlabelled pairs as labels."""
    labelled, background = (
        np.flatnonzero(allowed[clues.pairs[:, 0]]) for clues in (examples.labelled, examples.background)
    )
    if not len(labelled):  # with nothing to learn from, it must find nothing
        nn.init.constant_(model.output.bias[:1], -100)
        return
    size = int(np.clip(len(labelled) // _SMALLEST_BATCH, _SMALLEST_BATCH, _LARGEST_BATCH))
    steps = min(math.ceil(epochs * len(labelled) / size), _MOST_STEPS)
    batches = zip(_shuffled(labelled, steps, size, rng), _shuffled(background, steps, size, rng), strict=True)

    weights = [parameter for parameter in model.parameters() if parameter is not model.noise_logits]
    groups = [
        {"params": weights, "lr": _LEARNING_RATE, "weight_decay": min(_DECAY_PER_RUN / (_LEARNING_RATE * steps), 2)},
        {"params": [model.noise_logits], "lr": _NOISE_LEARNING_RATE, "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _warm_cosine((step + 0.5) / steps))
    model.train()
    for label_rows, background_rows in progress(batches, "judge", steps):
        optimizer.zero_grad()
        _loss(model, examples, label_rows, background_rows).backward()
        optimizer.step()
        schedule.step()


def _loss(model: PairModel, examples: Examples, labelled: np.ndarray, background: np.ndarray) -> Tensor:
    count = len(labelled)
    related, logits = model(Clues.joined([examples.labelled[labelled], examples.background[background]]), count)
    columns, weights = (
        to_device(array, logits.device) for array in (examples.predicates[labelled] - 1, examples.weights[labelled])
    )
    which = nll_loss(model.with_noise(logits).log(), columns, reduction="none") @ weights
    whether = softplus(-related[:count]) @ weights + softplus(related[count:]).sum()
    return (which + _RELATED_WEIGHT * whether) / count


def _shuffled(rows: np.ndarray, steps: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """[steps, size] from as many shuffles of `rows` as that takes. Without rows, the batches are empty."""
    if not len(rows):
        return np.zeros((steps, 0), np.int64)
    shuffles = [rng.permutation(rows) for _ in range(math.ceil(steps * size / len(rows)))]
    return np.concatenate(shuffles)[: steps * size].reshape(steps, size)


def _warm_cosine(done: float) -> float:
    return min(10 * done, 1) * (1 + math.cos(math.pi * done)) / 2
