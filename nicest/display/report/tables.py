"""The report's tables of metrics. A cell is a value, and whether it is the best of the stages'."""

from collections.abc import Mapping, Sequence

from nicest.display.terminal import Cell, cell_text, comparison, extra_metrics
from sgg.evaluation.evaluator import Metrics

Marked = tuple[Cell, bool]


def main_table(results: Mapping[str, Metrics]) -> tuple[list[str], list[Sequence[Marked]]]:
    """A header, and one row for each stage. A plug-in's metric is not marked, as less of it may be better."""
    header, rows = comparison(results)
    if next(iter(results.values())).get("mAP") is not None:  # under SGDet
        header = [*header, "mAP"]
        rows = [[*row, metrics["mAP"]] for row, metrics in zip(rows, results.values(), strict=True)]
    unmarked = {header[0], *extra_metrics(next(iter(results.values())))}
    columns = [
        [(value, False) for value in column] if name in unmarked else with_best_marked(column)
        for name, column in zip(header, zip(*rows, strict=True), strict=True)
    ]
    return header, list(zip(*columns, strict=True))


def every_metric(results: Mapping[str, Metrics]) -> dict[str, list[Marked]]:
    """Each built-in metric that is defined, with a cell for each stage."""
    first = next(iter(results.values()))
    names = [name for name, value in first.items() if isinstance(value, float) and name not in extra_metrics(first)]
    return {name: with_best_marked([metrics[name] for metrics in results.values()]) for name in names}


def with_best_marked(values: Sequence[Cell]) -> list[Marked]:
    """Values that read the same are tied, and where all are tied none is the best."""
    numbers = [value for value in values if isinstance(value, float)]
    best = cell_text(max(numbers)) if len(set(map(cell_text, numbers))) > 1 else None
    return [(value, cell_text(value) == best) for value in values]
