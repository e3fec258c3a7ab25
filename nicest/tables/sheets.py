"""Filling a table's cells, and writing them as Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np

from nicest.tables.spec import Table
from sgg.errors import blame
from sgg.evaluation.evaluator import Metrics
from sgg.files import atomically

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"} | {
    sign: f"\\{sign}" for sign in "&%$#_{}"
}


@dataclass(frozen=True)
class Sheet:
    title: str
    header: Sequence[str]
    lines: Sequence[Sequence[str]]
    note: str

    def markdown(self) -> str:
        def text(cell: str) -> str:
            return re.sub(r"([\\`*_<>|$&\[\]])", r"\\\1", cell)

        rule = ["---"] + ["--:"] * (len(self.header) - 1)
        grid = [map(text, self.header), rule, *(map(text, line) for line in self.lines)]
        return "\n".join(
            [f"**{text(self.title)}**\n", *(f"| {' | '.join(line)} |" for line in grid), f"\n{text(self.note)}\n"]
        )

    def csv(self) -> str:
        """A cell that a spreadsheet would run as a formula gets an apostrophe in front."""
        buffer = io.StringIO()
        cells = ([re.sub(r"^(?=[=+\-@].)", "'", cell) for cell in line] for line in [self.header, *self.lines])
        csv.writer(buffer, lineterminator="\n").writerows(cells)
        return buffer.getvalue()

    def latex(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return " & ".join(map(_latex_text, cells)) + r" \\"

        caption = _latex_text(f"{self.title}. {self.note}")
        opening = [
            r"\begin{table}",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
        ]
        return "\n".join(
            [*opening, line(self.header), r"\hline", *map(line, self.lines), r"\end{tabular}", "\\end{table}\n"]
        )

    def write(self, folder: Path, name: str) -> None:
        for suffix, text in (("md", self.markdown()), ("csv", self.csv()), ("tex", self.latex())):
            with atomically(folder / f"{name}.{suffix}") as scratch:
                scratch.write_text(text, encoding="utf-8")


def metrics_sheet(table: Table, results: Mapping[tuple[int, str], list[Metrics]], note: str, *, quote: bool) -> Sheet:
    """`results` has the metrics of each seed, by row number and task. With `quote`, the paper's line follows ours."""
    tasks = [task for task in table.tasks if quote or any(task == key for _, key in results)]
    names = [column.removeprefix("per_group.").removeprefix("per_rank.").replace(".", " ") for column in table.columns]
    header = ["method", *(f"{task} {name}" if len(table.tasks) > 1 else name for task in tasks for name in names)]
    lines = []
    for number, row in enumerate(table.rows):
        if row.model:
            seeds = [results.get((number, task), []) for task in tasks]
            lines.append([row.name, *(_summary(runs, column) for runs in seeds for column in table.columns)])
        if quote and row.quoted:
            figures = [figure for task in tasks for figure in row.quoted.get(task, [None] * len(names))]
            lines.append([f"{row.name} (quoted)", *("-" if figure is None else str(figure) for figure in figures)])
    return Sheet(
        table.title, header, lines, note + " Lines marked as quoted are the paper's figures, not rerun." * quote
    )


def _summary(runs: list[Metrics], column: str) -> str:
    """The mean, and the standard deviation if there are several seeds."""
    with blame(f"the column {column}", KeyError, TypeError):
        values = np.array([reduce(lambda node, key: node[key], column.split("."), run) for run in runs], dtype=float)
    if not len(values) or np.isnan(values).any():
        return "-"
    return f"{values.mean():.1f}" + (f" ± {values.std(ddof=1):.1f}" if len(values) > 1 else "")


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)
