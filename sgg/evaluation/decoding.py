"""Trading recall for mean recall after training, by reweighing a model's probabilities."""

from dataclasses import dataclass, replace

import numpy as np

from sgg.evaluation.predictions import Predictions
from sgg.ragged import blocks_of


@dataclass(frozen=True)
class Decoding:
    counts: np.ndarray  # [predicates] in training, background first
    trade_off: float = 0
    logit_adjustment: float = 0

    @property
    def prior(self) -> np.ndarray:
        """[predicates - 1] each predicate's share of the training pairs, with add-one smoothing."""
        return (self.counts[1:] + 1) / (self.counts[1:] + 1).sum()

    def __call__(self, predictions: Predictions) -> Predictions:
        if not (self.trade_off or self.logit_adjustment):
            return predictions
        scores = predictions.predicate_scores.copy()
        if self.logit_adjustment:
            for block in blocks_of(scores[:, 1:]):
                block[:] = adjust_logits(block, self.prior, self.logit_adjustment)
        scores[:, 1:] *= expected_recall_gains(self.prior, self.trade_off)
        return replace(predictions, predicate_scores=scores)

    def undo(self, predictions: Predictions) -> Predictions:
        """The model's own probabilities, from those that this decoding gave."""
        if not (self.trade_off or self.logit_adjustment):
            return predictions
        scores = predictions.predicate_scores.copy()
        scores[:, 1:] /= expected_recall_gains(self.prior, self.trade_off)
        return Decoding(self.counts, 0, -self.logit_adjustment)(replace(predictions, predicate_scores=scores))

    def shows_in(self, predictions: Predictions) -> bool:
        """Whether this trade-off has been applied: the scores of each pair add up to 1 only once it is undone."""
        given, undone = (one.predicate_scores.sum(axis=1) for one in (predictions, self.undo(predictions)))
        return np.allclose(undone, 1, atol=1e-5) and not np.allclose(given, 1, atol=1e-4)


def expected_recall_gains(prior: np.ndarray, trade_off: float | np.ndarray) -> np.ndarray:
    """What a hit on each predicate adds to (1 - t) R + t mR, as a share of the most that any adds.

    A column of several trade-offs gives a row for each.
    """
    gains = (1 - trade_off) + trade_off / (len(prior) * prior)
    return (gains / gains.max(axis=-1, keepdims=True)).astype(np.float32)


def adjust_logits(probabilities: np.ndarray, prior: np.ndarray, strength: float) -> np.ndarray:
    """Menon et al., 2021: divides by prior^strength. Each pair keeps its total against the background."""
    adjusted = probabilities * (prior.min() / prior) ** strength
    return adjusted * probabilities.sum(axis=1, keepdims=True) / adjusted.sum(axis=1, keepdims=True).clip(min=1e-300)
