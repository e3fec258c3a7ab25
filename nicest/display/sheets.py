"""A table of text, as Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from html.entities import html5
from pathlib import Path

from nicest.display.differences import BOLD_RULE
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
    "*": "{*}",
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
    # By line and column, for LaTeX alone: the cells whose first figure is in bold, and any source in place of a text.
    bold: Collection[tuple[int, int]] = ()
    latex_cells: Mapping[tuple[int, int], str | None] = field(default_factory=dict)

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

    def latex(self, name: str = "results") -> str:
        """In the style of booktabs, with the label tab:`name`. It shrinks if it is wider than the page."""
        cells = [list(map(_latex_text, line)) for line in self.lines]
        for (line, column), source in self.latex_cells.items():
            if source:  # in braces, or a leading bracket would be read as an option of the line break before it
                cells[line][column] = f"{{{source}}}"
        for line, column in self.bold:
            cells[line][column] = _LEADING_FIGURE.sub(r"\\textbf{\g<0>}", cells[line][column], count=1)
        header, *rows = (" & ".join(line) + r" \\" for line in [list(map(_latex_text, self.header)), *cells])
        width = sum(max(map(len, column)) + 2 for column in zip(self.header, *self.lines, strict=False))
        caption = f"{self.title}. {self.note} {BOLD_RULE}" if self.bold else f"{self.title}. {self.note}"
        label = re.sub(r"[^\w.-]+", "-", name)
        table = "table*" if width > _MOST_NARROW_CHARACTERS else "table"
        return "\n".join(
            [
                r"% Needs \usepackage{booktabs,graphicx}",
                rf"\begin{{{table}}}",
                r"\centering",
                rf"\caption{{{_latex_text(caption)}}}",
                rf"\label{{tab:{label}}}",
                r"\smallskip",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
                *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
                r"\end{tabular}}",
                rf"\end{{{table}}}",
                "",
            ]
        )

    def write(self, folder: Path, name: str) -> None:
        for path, text in zip(self.files(folder, name), (self.markdown(), self.csv(), self.latex(name)), strict=True):
            write_text(path, text)

    @staticmethod
    def files(folder: Path, name: str) -> list[Path]:
        return [folder / f"{name}.{suffix}" for suffix in _SUFFIXES]


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)
