"""Which of a table's differences are real, over its seeds and the test images together."""

from collections.abc import Mapping
from pathlib import Path

from nicest.display.differences import METHOD, compare_folders, gain_text, interval_text
from nicest.display.sheets import Sheet
from nicest.tables.cells import Cell, column_title
from nicest.tables.spec import Table
from sgg.evaluation.bootstrap import Comparison, Difference, why_unpaired
from sgg.evaluation.evaluator import Metrics
from sgg.tasks import Task


class Intervals:
    def __init__(self, table: Table, folders: Mapping[Cell, list[Path]], results: Mapping[Cell, list[Metrics]]) -> None:
        """`folders` has each seed's test pass. A row is paired with the first that was scored as it was."""
        self._table, self._seed_count = table, max(map(len, folders.values()), default=0)
        alike: dict[Cell, dict[Cell, list[Path]]] = {}
        for cell in folders:
            first = next((other for other in alike if not why_unpaired(results[cell][0], results[other][0])), cell)
            alike.setdefault(first, {})[cell] = folders[cell]
        self._comparisons: dict[Cell, Comparison[Cell]] = {}
        for rows in alike.values():
            if len(rows) > 1:
                self._comparisons |= dict.fromkeys(rows, compare_folders(rows, table.columns))

    def leaders(self) -> set[tuple[Cell, str]]:
        """With the columns in which they lead."""
        return {
            (cell, column)
            for comparison in set(self._comparisons.values())
            for column in self._table.columns
            for cell in comparison.leaders(column)
        }

    def sheet(self) -> Sheet | None:
        """Each row's differences from its first. There is none if no column has an interval."""
        table = self._table
        differences: dict[tuple[int, int], dict[tuple[Task, str], Difference]] = {}  # by a row's number and its first's
        for cell, comparison in self._comparisons.items():
            for column in table.columns if cell != comparison.first else ():
                if difference := comparison.difference(column, cell, comparison.first):
                    differences.setdefault((cell[0], comparison.first[0]), {})[cell[1], column] = difference
        if not differences:
            return None
        places = [(task, column) for task in map(Task, table.tasks) for column in table.columns]
        places = [place for place in places if any(place in of_row for of_row in differences.values())]
        lines: list[list[str]] = []
        latex_names = {}
        for (number, first), of_row in sorted(differences.items()):
            cells = [f"{gain_text(one)} {interval_text(one)}".strip() for one in map(of_row.get, places)]
            latex_names[len(lines), 0], latex_names[len(lines), 1] = table.rows[number].latex, table.rows[first].latex
            lines.append([table.label(number), table.label(first), *cells])
        note = f"In brackets, the 95% interval of the difference, by {METHOD} of the images"
        if self._seed_count > 1:
            note += f" and Student's t over the {self._seed_count} seeds, together."
        else:
            note += ". With one seed it does not cover the spread between seeds."
        header = ["method", "minus", *(column_title(table, *place) for place in places)]
        return Sheet(f"{table.title}: differences", header, lines, note, latex_cells=latex_names)
