"""NSC: the clean samples of the same classes that look most like a noisy one vote on its predicate."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import expit, logsumexp

from nice.pos_nsd import CLEAN, NOISY, as_features
from sgg.errors import UserError
from sgg.transfers import to_host

NO_NEIGHBOUR = -1
_NUMBERS_PER_BLOCK = 2**22  # of distances, and of the features on either side


@dataclass(frozen=True)
class Kernel:
    """A neighbour's weight at Euclidean distance d.

    The authors' code has exp(-d / 2c²). With `gaussian` it is the paper's a * exp(-(d - b)² / 2c²).
    """

    gaussian: bool = False
    a: float = 1.0
    b: float = 0.0
    c: float = 10.0

    def log_weights(self, distances: np.ndarray) -> np.ndarray:
        if self.gaussian:
            return np.log(self.a) - (distances - self.b) ** 2 / (2 * self.c**2)
        return -distances / (2 * self.c**2)


AUTHORS_KERNEL = Kernel()


@dataclass(frozen=True)
class Votes:
    predicates: np.ndarray  # [N] the new predicate, or the old one where it stays
    shares: np.ndarray  # [N] its share of the soft label
    neighbours: np.ndarray  # [N, K] the samples that voted, nearest first, padded with NO_NEIGHBOUR


def correct_labels(
    features: ArrayLike,
    predicates: ArrayLike,
    class_pairs: ArrayLike,
    subsets: ArrayLike,
    *,
    k: int = 3,
    kernel: Kernel = AUTHORS_KERNEL,
    device: torch.device | str = "cpu",
) -> tuple[np.ndarray, np.ndarray]:
    """Give each sample's new predicate [N] and its share of the soft label [N]. The old predicate has the rest.

    Takes `features` [N, D], `predicates` [N], subject and object classes [N, 2] and Pos-NSD's `subsets` [N].
    Distances are computed on `device`.
    """
    samples = as_features(features), np.asarray(predicates), np.asarray(class_pairs), np.asarray(subsets)
    votes = vote(*samples, k, kernel, device)
    return votes.predicates, votes.shares


def vote(
    features: np.ndarray,
    predicates: np.ndarray,
    class_pairs: np.ndarray,
    subsets: np.ndarray,
    k: int,
    kernel: Kernel,
    device: torch.device | str = "cpu",
) -> Votes:
    count = len(features)
    if (predicates.shape, class_pairs.shape, subsets.shape) != ((count,), (count, 2), (count,)):
        raise UserError(f"{count} features need predicates [{count}], class_pairs [{count}, 2] and subsets [{count}]")
    if k < 1:
        raise UserError(f"k must be at least 1, not {k}")

    votes = Votes(predicates.copy(), np.ones(count), np.full((count, k), NO_NEIGHBOUR))
    _, kinds, sizes = np.unique(class_pairs, axis=0, return_inverse=True, return_counts=True)
    for members in np.split(np.argsort(kinds.ravel(), kind="stable"), np.cumsum(sizes)[:-1]):
        noisy, clean = members[subsets[members] == NOISY], members[subsets[members] == CLEAN]
        if not len(noisy) or not len(clean):
            continue
        distances, nearest = _nearest(features, noisy, clean, k if len(clean) > k else 1, device)
        new, shares = weighted_vote(predicates[nearest], kernel.log_weights(distances), predicates[noisy])
        if len(clean) <= k:  # too few to weigh: the nearest decides, with half the label
            shares = np.where(new == predicates[noisy], 1, 0.5)
        votes.predicates[noisy], votes.shares[noisy] = new, shares
        votes.neighbours[noisy, : nearest.shape[1]] = nearest
    return votes


def weighted_vote(labels: np.ndarray, log_weights: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eqs. 6 and 7: the winning predicate [M] among neighbours' `labels` [M, K], and its share against `old` [M].

    Weights stay logarithms, so that distant neighbours cannot underflow to 0 / 0.
    """
    alike = labels[:, :, None] == labels[:, None, :]
    totals = logsumexp(np.where(alike, log_weights[:, None, :], -np.inf), axis=2)
    best = totals.max(axis=1)
    new = np.where(totals == best[:, None], labels, labels.max()).min(axis=1)  # a tie goes to the lower label
    for_old = np.where(labels == old[:, None], totals, -np.inf).max(axis=1)
    for_old[np.isneginf(for_old)] = 0  # no neighbour has the old label, so the sample votes for it, with weight 1
    return new, np.where(new == old, 1, expit(best - for_old))


def _nearest(
    features: np.ndarray, queries: np.ndarray, among: np.ndarray, k: int, device: torch.device | str
) -> tuple[np.ndarray, np.ndarray]:
    """Distances [M, k] to, and rows [M, k] of, each query's nearest samples. The device holds one block at a time."""

    def sent(rows: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(features[rows]).to(device).double()

    distances, nearest = np.zeros((len(queries), 0)), np.zeros((len(queries), 0), np.int64)
    for part in _blocks(among, features.shape[1]):
        candidates = sent(part)
        found = [
            torch.cdist(sent(rows), candidates).topk(min(k, len(part)), largest=False)
            for rows in _blocks(queries, max(candidates.shape))
        ]
        own, columns = (tensor.numpy() for tensor in to_host(*map(torch.cat, zip(*found, strict=True))))
        distances, nearest = np.hstack([distances, own]), np.hstack([nearest, part[columns]])
        best = np.argsort(distances, axis=1, kind="stable")[:, :k]
        distances, nearest = np.take_along_axis(distances, best, axis=1), np.take_along_axis(nearest, best, axis=1)
    return distances, nearest


def _blocks(rows: np.ndarray, numbers_per_row: int) -> list[np.ndarray]:
    step = max(_NUMBERS_PER_BLOCK // max(numbers_per_row, 1), 1)
    return [rows[start : start + step] for start in range(0, len(rows), step)]
