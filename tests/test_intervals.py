"""Whether a difference is real: the paired intervals, and which values they set in bold."""

import numpy as np
import pytest
from helpers import read

from nicest.tables.cells import values_in
from sgg.evaluation.bootstrap import Comparison
from sgg.evaluation.recalls import HEADLINE, Hits


def scored(images, predicates, found, count):
    groups = {f"p{label}": {"group": "tail" if label else "head"} for label in range(count)}
    return Hits(images, predicates, np.where(found, 0, 100), count), {"per_predicate": groups}


def finding(first, last):
    """Of 1,000 images with one relation each."""
    images = np.arange(1000)
    return scored(images, np.ones(1000, int), (first <= images) & (images < last), 1)


def test_the_bootstrap_is_paired():
    """Of 1,000 images the second model hits 100 more. That share has a standard error of sqrt(0.1 * 0.9 / 1000)."""
    comparison = Comparison({"a": [finding(0, 500)], "b": [finding(0, 600)]}, ["R@100"])
    assert comparison.difference("R@100", "b", "a") == pytest.approx(
        [10, 10 - 1.96 * 0.949, 10 + 1.96 * 0.949], abs=0.2
    )


def test_seeds_widen_the_interval_by_students_t():
    """The gains of 0, 10 and 20 have a standard error of 5.77, and t is 4.30 for three seeds."""
    models = {"a": [finding(0, 500)] * 3, "b": [finding(0, last) for last in (500, 600, 700)]}
    difference = Comparison(models, ["R@100"]).difference("R@100", "b", "a")
    assert difference == pytest.approx([10, 10 - 4.30 * 5.77, 10 + 4.30 * 5.77], abs=0.5)


def test_an_interval_holds_only_possible_differences():
    models = {"a": [finding(0, 500)] * 2, "b": [finding(0, last) for last in (500, 900)]}
    assert Comparison(models, ["R@100"]).difference("R@100", "b", "a") == pytest.approx([20, -100, 100])


@pytest.mark.parametrize(
    ("spans", "leaders"),
    [
        ([(0, 500), (0, 500)], []),
        ([(0, 500), (490, 1000)], []),  # a point ahead, on other images
        ([(0, 500), (0, 510)], [1]),  # a point ahead, on the same ones
        ([(0, 500), (0, 400), (0, 300)], [0]),
        ([(0, 500), (0, 300), (510, 1000)], []),
        ([(0, 500), (0, 600), (0, 700)], [2]),
        ([(0, 500), (0, 700), (290, 1000), (0, 600)], [1, 2]),
    ],
)
def test_only_a_real_lead_is_in_bold(spans, leaders):
    models = {number: [finding(*span)] for number, span in enumerate(spans)}
    assert Comparison(models, ["Mean"]).leaders("Mean") == leaders


@pytest.mark.parametrize("pooled", [False, True])
def test_each_gain_is_that_of_the_metrics(finished, pooled):
    hits, metrics = Hits.load(finished / "nist/hits.npz"), read(finished / "nist/metrics.json")
    columns = [*HEADLINE, "R@20", "F@20", "per_rank.all.mR@50", "per_group.average.R@20"]
    columns += [f"per_group.{group}.{name}@20" for group in ("head", "body", "tail") for name in ("R", "mR")]
    columns += [f"per_predicate.{name}.R@20" for name in metrics["per_predicate"]]
    if pooled:
        hits = Hits(hits.images, hits.predicates, hits.ranks, hits.predicate_count, pooled)
        columns, metrics = HEADLINE, metrics | hits.summary()
    nothing = Hits(hits.images, hits.predicates, np.full_like(hits.ranks, 100), hits.predicate_count, pooled)
    comparison = Comparison({"nothing": [(nothing, metrics)], "nist": [(hits, metrics)]}, [*columns, "ng-R@20"])
    gains = [(comparison.difference(column, "nist", "nothing") or [np.nan])[0] for column in columns]
    assert gains == pytest.approx([values_in([metrics], column)[0] for column in columns], nan_ok=True)
    assert np.nanmax(gains) > 0 and comparison.difference("ng-R@20", "nist", "nothing") is None


@pytest.mark.parametrize(("seeds", "seed_spread"), [(1, 0), (3, 0.02)])
@pytest.mark.parametrize("lead", [0, 0.25])
def test_equal_models_are_seldom_called_different_and_a_real_lead_is_found(seeds, seed_spread, lead):
    """On 150 images with a long tail of 40 predicates. Each image suits one model better, under all of its seeds."""
    rng, metrics = np.random.default_rng(0), ["R@100", "mR@100", "Mean"]
    images = np.sort(np.append(np.arange(150), rng.integers(150, size=600)))
    shares = np.arange(1, 41) ** -1.5
    predicates = 1 + rng.permutation(np.append(np.arange(40), rng.choice(40, 710, p=shares / shares.sum())))
    covers, signs = [], []
    for _ in range(150):
        ease = rng.uniform(0.2, 0.55, len(images))
        models = {}
        for name, own in {"a": 0, "b": lead}.items():
            chances = ease + own + rng.uniform(-0.15, 0.15, 150)[images]
            found = rng.random((seeds, len(images))) < chances + rng.normal(0, seed_spread, (seeds, 1))
            models[name] = [scored(images, predicates, one, 40) for one in found]
        comparison = Comparison(models, metrics)
        differences = [comparison.difference(metric, "b", "a") for metric in metrics]
        covers.append([one.low <= 100 * lead <= one.high for one in differences])
        signs.append([one.sign for one in differences])
    assert (np.mean(covers, axis=0) >= 0.92).all()
    if lead:
        assert (np.mean(signs, axis=0) > 0.7).all()
    else:
        assert (np.mean(np.abs(signs), axis=0) <= 0.08).all()
