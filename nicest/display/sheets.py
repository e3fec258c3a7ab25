"""A table of text, as Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html.entities import html5
from pathlib import Path

from sgg.files import write_text

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    **{html5[f"{name};"]: f"$\\{name}$" for name in _GREEK.split()},
}
TASK_NAMES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet", "detection": "object detection"}  # in captions
_SUFFIXES = ("md", "csv", "tex")
_MOST_NARROW_CHARACTERS = 90  # a wider table takes both columns of a paper, or it would shrink past reading
_LEADING_FIGURE = re.compile(r"-?\d+(\.\d+)?")


@dataclass(frozen=True)
class Sheet:
    title: str
    header: Sequence[str]
    lines: Sequence[Sequence[str]]
    note: str
    rivals: Sequence[int] = ()  # the lines among which LaTeX sets each column's best figure in bold
    lowest_best: Sequence[int] = ()  # the columns in which that is the lowest

    def markdown(self) -> str:
        def escaped(cell: str) -> str:
            return re.sub(r"([\\`*_<>|$&\[\]])", r"\\\1", cell)

        rule = ["---"] + ["--:"] * (len(self.header) - 1)
        grid = [map(escaped, self.header), rule, *(map(escaped, line) for line in self.lines)]
        return "\n".join(
            [f"**{escaped(self.title)}**\n", *(f"| {' | '.join(line)} |" for line in grid), f"\n{escaped(self.note)}\n"]
        )

    def csv(self) -> str:
        """A cell that a spreadsheet would run as a formula gets an apostrophe in front."""
        buffer = io.StringIO()
        cells = ([re.sub(r"^(?=[=+\-@].)", "'", cell) for cell in line] for line in [self.header, *self.lines])
        csv.writer(buffer, lineterminator="\n").writerows(cells)
        return buffer.getvalue()

    def latex(self) -> str:
        """In the style of booktabs. It shrinks if it is wider than the page."""
        cells = [list(map(_latex_text, line)) for line in self.lines]
        for line, column in self._best_cells():
            cells[line][column] = _LEADING_FIGURE.sub(r"\\textbf{\g<0>}", cells[line][column], count=1)
        header, *rows = (" & ".join(line) + r" \\" for line in [list(map(_latex_text, self.header)), *cells])
        width = sum(max(map(len, column)) + 2 for column in zip(self.header, *self.lines, strict=False))
        table = "table*" if width > _MOST_NARROW_CHARACTERS else "table"
        return "\n".join(
            [
                r"% Needs \usepackage{booktabs,graphicx}",
                rf"\begin{{{table}}}",
                r"\centering",
                rf"\caption{{{_latex_text(f'{self.title}. {self.note}')}}}",
                r"\smallskip",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
                *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
                r"\end{tabular}}",
                rf"\end{{{table}}}",
                "",
            ]
        )

    def _best_cells(self) -> Iterator[tuple[int, int]]:
        for column in range(1, len(self.header)):
            found = {line: _LEADING_FIGURE.match(self.lines[line][column]) for line in self.rivals}
            figures = {line: float(match[0]) for line, match in found.items() if match}
            if len(figures) > 1:
                best = min(figures.values()) if column in self.lowest_best else max(figures.values())
                yield from ((line, column) for line, figure in figures.items() if figure == best)

    def write(self, folder: Path, name: str) -> None:
        for path, text in zip(self.files(folder, name), (self.markdown(), self.csv(), self.latex()), strict=True):
            write_text(path, text)

    @staticmethod
    def files(folder: Path, name: str) -> list[Path]:
        return [folder / f"{name}.{suffix}" for suffix in _SUFFIXES]


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)
