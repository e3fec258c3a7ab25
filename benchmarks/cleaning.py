"""Pos-NSD and NSC on long-tailed predicates with features 4,096 wide."""

import argparse
from functools import partial

import numpy as np

import nice
from benchmarks.measure import seconds
from nicest.terminal import Cell, format_table
from sgg.data.statistics import groups_by_share

Samples = tuple[np.ndarray, np.ndarray, np.ndarray]  # features, predicates and class pairs


def random_samples(count: int) -> Samples:
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, 51) ** 1.3
    predicates = rng.choice(np.arange(1, 51), count, p=shares / shares.sum())
    features = rng.standard_normal((count, 32), np.float32) @ rng.standard_normal((32, 4096), np.float32)
    return features, predicates, np.minimum(rng.zipf(1.3, (count, 2)), 150)


def clean(features: np.ndarray, predicates: np.ndarray, class_pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    quantiles = np.array([0.125, 0.25, 0.5])[groups_by_share(np.bincount(predicates))]
    subsets = np.zeros_like(predicates)
    for predicate in np.unique(predicates):
        rows = predicates == predicate
        subsets[rows] = nice.density_subsets(nice.local_density(features[rows], quantiles[predicate]))
    return nice.correct_labels(features, predicates, class_pairs, subsets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, nargs="+", default=[3_000, 30_000])
    rows: list[list[Cell]] = []
    for count in parser.parse_args().samples:
        samples = random_samples(count)
        rows.append([count, int(np.bincount(samples[1]).max()), seconds(partial(clean, *samples), 1)])
    print(format_table(["samples", "of the commonest predicate", "seconds"], rows))


if __name__ == "__main__":
    main()
