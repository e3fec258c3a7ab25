"""Correcting log odds by a reviewer's decisions: a logistic regression whose prior is that nothing needs correcting."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize
from scipy.special import expit

# The prior's standard deviations: of a shift of all log odds, of a change in their slope, and of each sign's weight.
_SHIFT, _SLOPE, _SIGN = 0.5, 0.25, 0.1
# A reviewer sees the top of the list alone. However they judge it, that is no reason to turn the list over.
_FLATTEST_SLOPE = 0.6


def corrected(
    log_odds: np.ndarray,
    rows: np.ndarray,
    outcomes: np.ndarray,
    signs: np.ndarray,
    groups: Sequence[tuple[np.ndarray, float | np.ndarray]],
) -> np.ndarray:
    """Give [N] the `log_odds` [N] of some event, now that it is known for some rows whether it happened.

    Args:
        log_odds: [N] before any decision.
        rows: [D] those that were decided.
        outcomes: [D] whether the event happened there.
        signs: [N, S] numbers of about unit size that may bear on it.
        groups: Ways to group the rows, each as [N] group numbers from 0, and how far the log odds of one such group
            are expected to be off. A group moves only if some of its own rows were decided.
    """
    if not len(rows):
        return log_odds
    count = len(log_odds)
    shared = [_SLOPE * (log_odds - log_odds.mean()), np.full(count, _SHIFT), _SIGN * (signs - signs.mean(axis=0))]
    members = (sparse.csr_array((np.full(count, spread), (np.arange(count), numbers))) for numbers, spread in groups)
    own = [columns[:, np.unique(columns[rows].indices)] for columns in members]
    features = sparse.hstack([sparse.csr_array(np.column_stack(shared)), *own], format="csr")
    decided = features[rows]

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = log_odds[rows] + decided @ weights
        loss = (np.logaddexp(0, scores) - outcomes * scores).sum() + weights @ weights / 2
        return loss, decided.T @ (expit(scores) - outcomes) + weights

    lowest = np.full(features.shape[1], -np.inf)
    lowest[0] = (_FLATTEST_SLOPE - 1) / _SLOPE
    fitted = minimize(loss_and_gradient, np.zeros(len(lowest)), jac=True, method="L-BFGS-B", bounds=Bounds(lowest))
    shifts = features @ fitted.x
    # Nor does a run of hits there say as much of rows far down the list.
    reach = np.sqrt(expit(log_odds) / np.median(expit(log_odds[rows]))).clip(max=1)
    return log_odds + np.where(shifts > 0, reach * shifts, shifts)
