"""From held-out probabilities to the chance of being right. Everything here is a function of plain arrays."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from sgg.errors import UserError

# A predicate's floor is looked for between these quantiles of its probability over the labelled pairs.
_LOWEST_SHARE, _IMPOSSIBLE_SHARE = 0.02, 0.3
_EM_STEPS = 200
# People are taken to label at least one in this many of the true relations that are typical of their data.
_MOST_TRUE_PER_LABELLED = 4
_TRUSTED_KAPPA = 0.2  # a model that agrees less with the labels is believed less
_UNSEEN_MISSES = 5  # added to each predicate's labels, so that a few lucky hits prove nothing
_MODEL_FAILS = 0.001  # the share of pairs about which any model is taken to know nothing
LEAST_CHANCE = 0.01  # of the judge, for or against anything
_TINY = 1e-12


def judge_labels(probabilities: ArrayLike, labels: ArrayLike, *, fit_noise: bool = True) -> np.ndarray:
    """Give [N, P] the chance that each of P predicates is the right one, for N pairs that people labelled.

    `probabilities` [N, P] are what any model expects each pair's label to be, without having trained on it. Leave out
    the background's column; rows need not sum to 1. `labels` [N] are column numbers. In the result, a label's own
    column is the chance that it is right, and any other is the chance that a change to that predicate is right.
    No chance is 0 or 1. A true predicate that the model cannot predict looks like noise, so review before you change.

    Turn `fit_noise` off for a model that has learnt how often people slip, so that its errors are not taken for theirs.
    """
    expected, labels = _checked(probabilities, labels)
    if not len(labels):
        return expected
    own = np.arange(len(labels)), labels
    if fit_noise:
        expected = _with_fitted_noise(expected, labels)
    noise = _noise_rates(expected, labels)
    slipped = np.minimum(noise[labels] / expected[own], 1)

    # A model that is merely poor is surprised more often than those rates explain.
    suspected = np.bincount(labels, slipped, len(noise))
    slipped *= np.minimum(noise * len(labels) / suspected.clip(min=_TINY), 1)[labels]

    # A slip says nothing of its pair, whose predicate is then what the model expects, less the noise.
    chances = (expected - noise).clip(min=_TINY)
    chances *= (slipped / chances.sum(axis=1))[:, None]
    chances[own] += 1 - slipped
    return (1 - _MODEL_FAILS) * chances + _MODEL_FAILS / chances.shape[1]


def predictability(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[P] Youden's J: the share of a predicate's labels for which it is the top guess, less that share of the others.

    It is near 0 for a predicate that is never guessed, and also for one that is guessed everywhere.
    """
    guesses, size = probabilities.argmax(axis=1), probabilities.shape[1]
    counts, hits, false_alarms = (
        np.bincount(columns, minlength=size)
        for columns in (labels, guesses[guesses == labels], guesses[guesses != labels])
    )
    return (hits / (counts + _UNSEEN_MISSES) - false_alarms / (len(labels) - counts).clip(min=1)).clip(min=0)


def hedged(chances: np.ndarray) -> np.ndarray:
    """The chances in the same order, and at least LEAST_CHANCE away from 0 and 1."""
    return (LEAST_CHANCE + (1 - 2 * LEAST_CHANCE) * chances).astype(np.float32)


def unhedged_log_odds(chances: np.ndarray) -> np.ndarray:
    """The log odds behind `hedged` chances."""
    return logit(((chances.astype(np.float64) - LEAST_CHANCE) / (1 - 2 * LEAST_CHANCE)).clip(1e-5, 1 - 1e-5))


def _with_fitted_noise(expected: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mixture of the model and of slips at a rate for each predicate that explains the labels best, by EM."""
    of_label, noise = expected[np.arange(len(labels)), labels], np.full(expected.shape[1], 0.1 / expected.shape[1])
    for _ in range(_EM_STEPS):
        slipped = noise[labels] / (noise[labels] + max(1 - noise.sum(), 0) * of_label)
        noise = np.bincount(labels, slipped, len(noise)) / len(labels)
    return (max(1 - noise.sum(), 0) * expected + noise).clip(min=_TINY).astype(np.float32)


def _noise_rates(expected: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[P] the share of all labels that name each predicate by mistake.

    A mistake can land on any pair, so it puts a floor under a predicate's probability even where that is impossible.
    """
    lowest, floors = np.quantile(expected, [_LOWEST_SHARE, _IMPOSSIBLE_SHARE], axis=0)
    # A floor is flat. If probabilities fall on far below it, the predicate is only unlikely there, and not impossible.
    floors *= np.minimum(2 * lowest / floors, 1) ** 2
    # A predicate that the model cannot tell from pair to pair is all floor, which is then no sign of mistakes.
    floors *= 1 - (floors / expected.max(axis=0)) ** 2
    return floors * np.clip(_kappa(expected, labels) / _TRUSTED_KAPPA, 0, 1) ** 2


def _kappa(expected: np.ndarray, labels: np.ndarray) -> float:
    """Cohen's kappa of the model and the labels: 1 if they always agree, and 0 if they do only by chance."""
    by_chance = expected.mean(axis=0)[labels].mean()
    return float((expected[np.arange(len(labels)), labels].mean() - by_chance) / max(1 - by_chance, 1e-6))


def swap_chances(log_odds: np.ndarray) -> np.ndarray:
    """[N] the chance that each label has its subject and object swapped.

    `log_odds` [N] compare the probability of the label as it was written with that of its reverse.
    """
    if not len(log_odds):
        return log_odds
    # Where the direction is plainest, a label that runs against it is a mistake. That gives their rate.
    plain = np.abs(log_odds) >= np.quantile(np.abs(log_odds), 1 - _IMPOSSIBLE_SHARE)
    rate = (log_odds[plain] < 0).mean()
    # Near one half, that rate shows a model that knows no direction.
    rate *= max(1 - 2 * rate, 0)
    return np.minimum(rate * expit(-log_odds) / expit(log_odds).clip(min=_TINY), 1)


def related_chances(log_odds: np.ndarray, of_labelled: np.ndarray) -> np.ndarray:
    """[M] the chance that unlabelled pairs are related, from the `log_odds` [M] that a person would label them.

    People label only some true relations, so those odds are too low. They are raised until the median of the pairs
    that were labelled, whose log odds are `of_labelled`, has an even chance.
    """
    return expit(log_odds + np.clip(-np.median(of_labelled), 0, np.log(_MOST_TRUE_PER_LABELLED)))


def _checked(probabilities: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    expected, labels = np.array(probabilities, np.float32), np.asarray(labels)
    if expected.ndim != 2 or labels.shape != expected.shape[:1]:
        raise UserError(
            f"probabilities [N, P] need labels [N], but their shapes are {list(expected.shape)} "
            f"and {list(labels.shape)}"
        )
    if not np.isfinite(expected).all() or (expected < 0).any():
        raise UserError("probabilities must be finite and not negative; apply a softmax to logits")
    if not np.isin(labels, np.arange(expected.shape[1])).all():
        raise UserError(f"labels must be column numbers, from 0 to {expected.shape[1] - 1}")
    expected += _TINY
    expected /= expected.sum(axis=1, keepdims=True)
    return expected, labels.astype(np.int64)
