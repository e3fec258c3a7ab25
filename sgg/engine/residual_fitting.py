"""Fitting a PixelResidual: its direction on the training split, and how far it counts on validation.

Whether a pair is related, and by which predicate, are two parts that are fitted and judged apart.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from sgg.data.annotations import Annotations
from sgg.data.batch import Regions
from sgg.data.batching.sampling import PairSampler, PerImageRNG
from sgg.data.scenes import Scenes, take_scenes
from sgg.engine.inference import Inference
from sgg.engine.relation_training import draw_pairs
from sgg.models.pixel_residual import PixelResidual

_MOST_IMAGES, _MOST_PAIRS = 2000, 128_000  # of a split: plenty for so few weights
_PENALTIES = (30.0, 3.0, 0.3)  # on the squares of the weights
_STRENGTHS = (0.25, 0.5, 1.0, 2.0)  # over 1, since the model has partly learnt its training labels by heart
_STANDARD_ERRORS = 2  # by which a part must beat the model alone


@dataclass(frozen=True)
class _Rows:
    """What one part learns from, or is judged on."""

    cues: Tensor  # [P, cues]
    logits: Tensor  # [P, outputs] the model's own
    predicates: Tensor  # [P] 0 for the background
    images: Tensor  # [P]


_Loss = Callable[[_Rows, Tensor], Tensor]  # [R] for the rows with a label, given other logits for all rows


def fit_residual(
    residual: PixelResidual, on_train: Inference, train: Annotations, on_val: Inference, val: Annotations
) -> tuple[float, float]:
    """Fit the `residual` of the trained model that both inferences run. Each split must have a relation.

    Returns:
        What each part, whether and which, takes off the loss of a validation label. One that is left out has 0.
    """
    residual.clear()
    residual.find_axes(torch.cat([regions.features["objects"] for _, regions in _batches(on_train, train)]))
    (whether, which), (val_whether, val_which) = _rows(residual, on_train, train), _rows(residual, on_val, val)
    if not (len(which.cues) and len(val_which.cues)):  # no detection matched a relation
        return 0, 0
    centre = which.cues.mean(dim=0)  # so that related pairs keep their scores on average
    of_whether, whether_gain = _supported(_loss_among_pairs, whether, val_whether, centre)
    of_which, which_gain = _supported(_loss_among_predicates, which, val_which, centre)
    weight = torch.cat([of_whether, of_which], dim=1)
    residual.weight.copy_(weight)
    residual.bias.copy_(-centre @ weight)
    return whether_gain, which_gain


def _supported(loss: _Loss, train: _Rows, val: _Rows, centre: Tensor) -> tuple[Tensor, float]:
    """The weights [cues, outputs] with the surest gain on `val`, or zeros if none is sure, and their gain per label."""
    train, val = (replace(rows, cues=rows.cues - centre) for rows in (train, val))
    weight = best = centre.new_zeros(len(centre), train.logits.shape[1])
    surest, gain = 0.0, 0.0
    before, images = loss(val, val.logits), val.images[val.predicates > 0]
    for penalty in _PENALTIES:
        weight = _minimised(loss, train, weight, penalty)
        for strength in _STRENGTHS:
            # Images are the independent draws. So a handful of them, however well they agree, is never enough.
            gains = images.bincount(before - loss(val, val.logits + val.cues @ (strength * weight)))
            if (sure := float(gains.sum() - _STANDARD_ERRORS * gains.norm())) > surest:
                surest, gain, best = sure, float(gains.sum()) / len(images), strength * weight
    return best, gain


def _minimised(loss: _Loss, rows: _Rows, start: Tensor, penalty: float) -> Tensor:
    """The weights on the rows' cues that best make up for what their logits miss."""
    weight = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weight], max_iter=20, history_size=10, line_search_fn="strong_wolfe")

    def total() -> Tensor:
        optimizer.zero_grad()
        value = loss(rows, rows.logits + rows.cues @ weight).sum() + penalty / 2 * weight.square().sum()
        value.backward()
        return value.detach()

    optimizer.step(total)
    return weight.detach()


def _loss_among_pairs(rows: _Rows, logits: Tensor) -> Tensor:
    """Each related pair against all of its image, as recall ranks them. Lifting a whole image gains nothing."""
    related, labelled = logsigmoid(logits[:, 0]), rows.predicates > 0
    totals = related.new_full((int(rows.images.max()) + 1,), 1e-30).index_add(0, rows.images, related.exp())
    return totals.log()[rows.images[labelled]] - related[labelled]


def _loss_among_predicates(rows: _Rows, logits: Tensor) -> Tensor:
    return cross_entropy(logits, rows.predicates - 1, reduction="none")


@torch.no_grad()
def _rows(residual: PixelResidual, inference: Inference, split: Annotations) -> tuple[_Rows, _Rows]:
    """Those of whether, which are labelled and unlabelled pairs, and those of which, one for each label."""
    model, parts = inference.model.eval(), []
    sampler = PairSampler(_MOST_PAIRS // len(_images(split)), labelled_share=0.5, all_labels=True)
    for scenes, regions in _batches(inference, split):
        rng = PerImageRNG(0, places=scenes.indices.tolist())
        sampled, _ = draw_pairs(sampler, scenes.annotations, regions, rng, detected=inference.source.detects)
        pairs, predicates = regions.tensor(sampled.pairs), regions.tensor(sampled.predicates)
        with inference.runtime.autocast():
            chunks = model.score_in_chunks(model.contextualise(regions, pairs), regions, pairs)
            logits = torch.cat([scores.logits for scores in chunks]).float()
        related = logits[:, 1:].logsumexp(dim=1, keepdim=True) - logits[:, :1]
        images = regions.tensor(scenes.indices)[regions.images[pairs[:, 0]]]
        columns = residual.cues(regions, pairs), related, logits[predicates > 0, 1:], predicates, images
        parts.append([column.cpu() for column in columns])
    cues, related, logits, predicates, images = map(torch.cat, zip(*parts, strict=True))
    labelled = predicates > 0
    which = _Rows(cues[labelled], logits, predicates[labelled], images[labelled])
    return _Rows(cues, related, predicates, images), which


def _batches(inference: Inference, split: Annotations) -> Iterator[tuple[Scenes, Regions]]:
    source, runtime, images = inference.source, inference.runtime, _images(split)
    for start in range(0, len(images), runtime.test_batch_size):
        scenes = take_scenes(split, images[start : start + runtime.test_batch_size])
        yield scenes, source.regions(scenes, runtime.to_device(source.load(scenes)))


def _images(split: Annotations) -> np.ndarray:
    """The rows of those with relations, or of some that are spread evenly among them."""
    images = np.unique(split.relation_images)
    return images[:: math.ceil(len(images) / _MOST_IMAGES)]
