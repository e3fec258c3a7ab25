"""The report's tables of metrics. A cell is a value, and whether it has a real lead."""

from collections.abc import Mapping
from pathlib import Path

from nicest.display.differences import compare_folders
from nicest.display.terminal import Cell, comparison, extra_metrics
from sgg.evaluation.bootstrap import Comparison, Difference
from sgg.evaluation.evaluator import Metrics

Marked = tuple[Cell, bool]
_OF_GROUPS = {f"{group} mR@100": f"per_group.{group}.mR@100" for group in ("head", "body", "tail")}  # by title


class StageTables:
    def __init__(self, results: Mapping[str, Metrics], output: Path) -> None:
        """Each stage has its test pass in a folder of `output`."""
        self._results, self._first = results, next(iter(results.values()))
        self._paired: Comparison[str] | None = None
        if len(results) > 1:
            metrics = [*self._first, *_OF_GROUPS.values(), *map(_recall_key, self._first["per_predicate"])]
            self._paired = compare_folders({stage: [output / stage] for stage in results}, metrics)

    def main(self) -> dict[str, list[Marked]]:
        """By title, a column with a cell for each stage."""
        header, rows = comparison(self._results)
        columns = dict(zip(header[1:], zip(*(row[1:] for row in rows), strict=True), strict=True))
        if self._first.get("mAP") is not None:  # under SGDet
            columns["mAP"] = tuple(metrics["mAP"] for metrics in self._results.values())
        return {title: self._marked(_OF_GROUPS.get(title, title), list(values)) for title, values in columns.items()}

    def differences(self) -> dict[str, list[Difference]]:
        """Those of the main columns that have intervals, with a cell for each stage after the first."""
        columns = {title: self._from_first(_OF_GROUPS.get(title, title)) for title in self.main()}
        return {title: defined for title, cells in columns.items() if (defined := list(filter(None, cells)))}

    def every_metric(self) -> dict[str, list[Marked]]:
        """Each built-in metric that is defined, with a cell for each stage."""
        first = self._first
        names = [name for name, value in first.items() if isinstance(value, float) and name not in extra_metrics(first)]
        return {name: self._marked(name, [metrics[name] for metrics in self._results.values()]) for name in names}

    def of_predicate(self, name: str) -> tuple[list[Marked], list[Difference | None]]:
        """Each stage's R@100, and each later stage's difference from the first."""
        recalls = [metrics["per_predicate"][name]["R@100"] for metrics in self._results.values()]
        return self._marked(_recall_key(name), recalls), self._from_first(_recall_key(name))

    def _marked(self, metric: str, values: list[Cell]) -> list[Marked]:
        leaders = self._paired.leaders(metric) if self._paired else []
        return [(value, stage in leaders) for stage, value in zip(self._results, values, strict=True)]

    def _from_first(self, metric: str) -> list[Difference | None]:
        first, *later = self._results
        return [self._paired.difference(metric, stage, first) for stage in later] if self._paired else []


def _recall_key(predicate: str) -> str:
    return f"per_predicate.{predicate}.R@100"
