"""Pos-NSD: a label is suspect when few samples of its predicate look like it."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from nice.distances import count_nearer_than_rank
from sgg.errors import UserError
from sgg.process.progress import progress

SUBSETS = 4
CLEAN, NOISY = 0, SUBSETS - 1


def local_density(features: ArrayLike, quantile: float, *, device: torch.device | str = "cpu") -> np.ndarray:
    """Count for each of one predicate's `features` [N, D] the others that lie strictly within the cutoff (Eqs. 4, 5).

    The cutoff is ranked at `quantile` of all N * N distances, the diagonal included. Any `device` gives the same.
    """
    points = as_features(features)
    return _density(points, np.arange(len(points)), quantile, device)


def _density(features: np.ndarray, rows: np.ndarray, quantile: float, device: torch.device | str) -> np.ndarray:
    if not 0 <= quantile <= 1:
        raise UserError(f"the quantile must be between 0 and 1, not {quantile}")
    return count_nearer_than_rank(features, rows, max(int(len(rows) ** 2 * quantile) - 1, 0), torch.device(device))


def density_subsets(densities: ArrayLike, *, seed: int = 0) -> np.ndarray:
    """Split one predicate's `densities` [N] into four subsets by k-means. Subset 0 is the densest, and 3 is noisy.

    With fewer than four distinct densities, every sample is in subset 0.
    """
    from sklearn.cluster import KMeans  # it takes seconds to import

    values, value_of, counts = np.unique(densities, return_inverse=True, return_counts=True)
    if len(values) < SUBSETS:
        return np.full(len(value_of), CLEAN)
    clusters = KMeans(SUBSETS, n_init=10, random_state=seed).fit(values[:, None].astype(float), sample_weight=counts)
    subset_of_cluster = np.argsort(np.argsort(-clusters.cluster_centers_[:, 0]))
    return subset_of_cluster[clusters.labels_][value_of]


def screen(
    features: np.ndarray,
    predicates: np.ndarray,
    quantiles: np.ndarray,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> tuple[np.ndarray, np.ndarray]:
    """Every sample's density [N] and subset [N] among those of its predicate, given each one's quantile."""
    features = as_features(features)
    densities, subsets = np.zeros((2, len(predicates)), np.int64)
    for predicate in progress(np.unique(predicates), "Pos-NSD"):
        rows = np.flatnonzero(predicates == predicate)
        densities[rows] = _density(features, rows, quantiles[predicate], device)
        subsets[rows] = density_subsets(densities[rows], seed=seed)
    return densities, subsets


def as_features(features: ArrayLike) -> np.ndarray:
    points = np.asarray(features)
    if points.ndim != 2:
        raise UserError(f"features must have the shape [samples, width], not {list(points.shape)}")
    if points.size and not np.isfinite([points.min(), points.max()]).all():
        raise UserError("features hold a value that is not finite")
    return points
