"""Plots. Each returns a Figure, and names from the data are drawn as plain text."""

from collections.abc import Mapping
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from nicest.display.canvas import canvas, fitted
from sgg.data.annotations import Annotations, Vocabulary
from sgg.data.dataset import Dataset
from sgg.errors import UserError
from sgg.evaluation.evaluator import Metrics

if TYPE_CHECKING:  # importing nice would import torch
    from nice.neighbourhoods import Neighbourhood

_MOST_PREDICATES = 9  # as many as there are distinct colours, beside grey for the others
_MOST_TICKS = 120
_MARKERS = "osD^vP"
_LEGEND_WIDTH, _INCHES_A_LEGEND_LINE = 26, 0.23


def class_pair(split: Annotations, names: list[str] | None) -> np.ndarray:
    """[2] the labels of a named subject and object, or else of the pair that most relations have."""
    classes = split.vocabulary.classes
    if names:
        for name in names:
            if name not in classes[1:]:
                raise UserError(f"{name!r} is no class of the data set")
        return np.array([classes.index(name) for name in names])
    pairs, counts = np.unique(split.labels[split.relations.pairs], axis=0, return_counts=True)
    return pairs[counts.argmax()]


def predicate_shares(datasets: Mapping[str, Dataset], pair: np.ndarray) -> Figure:
    """Fig. 8: one class pair's predicates in the training and test splits of each data set."""
    splits = {f"{name}: {split}": data[split] for name, data in datasets.items() for split in ("train", "test")}
    vocabulary = next(iter(datasets.values())).vocabulary
    found = [
        split.relations.predicates[(split.labels[split.relations.pairs] == pair).all(axis=1)]
        for split in splits.values()
    ]
    labels = [f"{name} ({len(predicates)})" for name, predicates in zip(splits, found, strict=True)]
    with canvas(8, 3) as figure:
        axes, left = figure.subplots(), np.zeros(len(found))
        legend = _legend(np.concatenate(found), vocabulary)
        for _, members, colour in legend:
            shares = np.array(
                [100 * np.isin(predicates, members).sum() / max(len(predicates), 1) for predicates in found]
            )
            axes.barh(labels, shares, left=left, color=colour)
            left += shares
        axes.set(title=_title(pair, vocabulary), xlabel="share of the triplets (%)", xlim=(0, 100))
        axes.invert_yaxis()
        figure.legend(
            [Patch(color=colour) for _, _, colour in legend], [name for name, _, _ in legend], loc="outside right upper"
        )
    return figure


def corrections(samples: "Neighbourhood", vocabulary: Vocabulary) -> Figure:
    """Table IX: one t-SNE of a class pair's features, coloured by the labels before NSC and after it."""
    from sklearn.manifold import TSNE  # it takes seconds to import

    points = np.zeros((len(samples.features), 2))
    if samples.features.any():
        tsne = TSNE(perplexity=min(30, (len(points) - 1) / 3), init="random", max_iter=500, random_state=0)
        points = tsne.fit_transform(samples.features)
    legend = _legend(np.concatenate([samples.before, samples.after]), vocabulary)
    edges = np.where(samples.before != samples.after, "black", "none")
    with canvas(10, 3.8) as figure:
        panels = {"before": samples.before, "after": samples.after}
        for axes, (title, labels) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            shown = [(np.isin(labels, members), colour) for _, members, colour in legend]
            dots = [
                axes.scatter(*points[rows].T, s=16, color=colour, edgecolors=edges[rows], lw=0.7)
                for rows, colour in shown
            ]
            axes.set(title=f"{_title(samples.classes, vocabulary)}, {title} NSC", xticks=[], yticks=[])
        key = figure.legend(dots, [name for name, _, _ in legend], loc="outside right upper")
        for handle in key.legend_handles:
            handle.set(edgecolor="none")  # type: ignore[union-attr]
    return figure


def recall_by_frequency(results: Mapping[str, Metrics], vocabulary: Vocabulary, counts: np.ndarray) -> Figure:
    """Each predicate's R@100 under each model, above a bar of its number of training pairs."""
    order = 1 + np.argsort(-counts[1:], kind="stable")
    names, places = [vocabulary.predicates[label] for label in order], np.arange(len(order))
    with canvas(12, 5) as figure:
        axes, pairs = figure.subplots(2, 1, sharex=True, height_ratios=[3, 1])
        for number, metrics in enumerate(results.values()):
            recalls = np.array([metrics["per_predicate"][name]["R@100"] for name in names], dtype=float)
            axes.plot(places, recalls, _MARKERS[number], markersize=4, alpha=0.8)
        axes.set(ylabel="R@100", ylim=(-3, 103), xlim=(-1, len(order)))
        axes.grid(axis="y", alpha=0.3)
        figure.legend(axes.lines, list(results), loc="outside upper right", ncols=len(results))
        # One artist for all bars and one for the grid: a hundred bars and ticks would take a second to draw.
        heights = np.column_stack([counts[order], np.full(len(order), np.nan)]).ravel()[:-1]
        pairs.stairs(heights, (places[:, None] + [-0.4, 0.4]).ravel(), fill=True, color="C7")
        pairs.set(yscale="log", ylabel="training pairs")
        pairs.yaxis.set(major_formatter="{x:,.0f}", minor_locator=NullLocator())  # the default labels are formulas
        if len(order) <= _MOST_TICKS:
            axes.vlines(places, -3, 103, color="0.9", linewidth=0.8, zorder=0)
            pairs.set_xticks([])
            below, size = pairs.get_xaxis_transform(), 7 if len(order) > 50 else 9
            for place, name in enumerate(names):
                pairs.text(place, -0.05, fitted(name), transform=below, rotation=90, ha="center", va="top", size=size)
    return figure


def recall_trade_off(points: Mapping[str, np.ndarray], curves: Mapping[str, np.ndarray]) -> Figure:
    """Each model as a point (R@100, mR@100). Two further numbers, if a point has them, are its error bars.

    `curves` gives, for some of the models, the points [T, 2] that expected-recall decoding reaches.
    """
    labels = []
    for name in points:
        labels.append(fill(name, _LEGEND_WIDTH))
        if name in curves:
            labels.append(fill(f"{name}, from t = 0 to 1", _LEGEND_WIDTH))
    legend_lines = sum(label.count("\n") + 1 for label in labels)
    # Narrow, with the legend below, so that it can still be read in one column of a paper.
    with canvas(5.4, 3.6 + _INCHES_A_LEGEND_LINE * legend_lines / 2) as figure:
        axes, handles = figure.subplots(), []
        for number, (name, (recall, mean_recall, *spreads)) in enumerate(points.items()):
            colour, marker = f"C{number}", _MARKERS[number % len(_MARKERS)]
            handles += axes.plot(recall, mean_recall, marker, color=colour, markersize=7, zorder=3)
            if spreads:
                axes.errorbar(recall, mean_recall, xerr=spreads[0], yerr=spreads[1], color=colour)
            if name in curves:
                handles += axes.plot(*curves[name].T, ".-", color=colour, linewidth=1, markersize=4, alpha=0.7)
        axes.set(xlabel="R@100", ylabel="mR@100")
        axes.grid(alpha=0.3)
        figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)
    return figure


def point_of(metrics: Metrics) -> np.ndarray:
    return np.array([metrics["R@100"], metrics["mR@100"]])


def curve_of(metrics: Metrics) -> np.ndarray:
    """[T, 2] R@100 and mR@100 at each trade-off."""
    return np.array(list(map(point_of, metrics["curve"])))


def _legend(predicates: np.ndarray, vocabulary: Vocabulary) -> list[tuple[str, np.ndarray, str]]:
    """A name, its predicates and a colour for each of the commonest predicates, and one for all the others."""
    labels, counts = np.unique(predicates, return_counts=True)
    shown, others = np.split(labels[np.argsort(-counts, kind="stable")], [_MOST_PREDICATES])
    colours = [f"C{number}" for number in range(10) if number != 7]  # C7 is the grey
    entries = [
        (fitted(vocabulary.predicates[label]), np.array([label]), colour)
        for label, colour in zip(shown, colours, strict=False)
    ]
    if len(others):
        entries.append(("others", others, "C7"))
    return entries


def _title(pair: np.ndarray, vocabulary: Vocabulary) -> str:
    return " - ".join(fitted(vocabulary.classes[label]) for label in pair)
