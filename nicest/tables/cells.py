"""Which columns a table may have, and filling its cells."""

import re
from collections.abc import Mapping
from functools import reduce

import numpy as np

from nicest.config import Config
from nicest.config.settings import DETECTOR_STAGE
from nicest.display.sheets import Sheet
from nicest.tables.spec import Table
from sgg.errors import UserError, blame
from sgg.evaluation.evaluator import Metrics
from sgg.evaluation.protocols import ScoringProtocol
from sgg.tasks import Task

_OF_EVERY_PROTOCOL = re.compile(
    r"""Mean | mAP
    | ( (ng-)?[mz]?R | F | A
      | per_group\.(head|body|tail|average)\.m?R
      | per_rank\.(all|head|body|tail)\.(mR|var/m)
      | per_predicate\.[^.]+\.(ng-)?R
      ) @(20|50|100)""",
    re.VERBOSE,
)
_OF_VRD = re.compile(r"phrase-R@(20|50|100)")


def metrics_sheet(table: Table, results: Mapping[tuple[int, Task], list[Metrics]], note: str, *, quote: bool) -> Sheet:
    """`results` has the metrics of each seed, by row number and task. With `quote`, the paper's line follows ours."""
    tasks = [task for task in map(Task, table.tasks) if quote or any(task == key for _, key in results)]
    names = [column.removeprefix("per_group.").removeprefix("per_rank.").replace(".", " ") for column in table.columns]
    header = ["method", *(f"{task} {name}" if len(table.tasks) > 1 else name for task in tasks for name in names)]
    lines: list[list[str]] = []
    ours = []
    for number, row in enumerate(table.rows):
        if row.runs:
            ours.append(len(lines))
            seeds = [results.get((number, task), []) for task in tasks]
            given = ["mAP"] if row.stage == DETECTOR_STAGE else table.columns
            cells = (_summary(runs if column in given else [], column) for runs in seeds for column in table.columns)
            lines.append([row.name, *cells])
        if quote and row.quoted:
            figures = [figure for task in tasks for figure in row.quoted.get(task, [None] * len(names))]
            lines.append([f"{row.name} (quoted)", *("-" if figure is None else str(figure) for figure in figures)])
    lowest = [place for place, name in enumerate(header) if is_lower_better(name)]
    if quote:
        note += " Lines marked as quoted are the paper's figures, not rerun."
    return Sheet(table.title, header, lines, note, ours, lowest)


def is_lower_better(column: str) -> bool:
    """True only of var/m, the unevenness of the predicates' recalls."""
    return "var/m" in column


def values_in(runs: list[Metrics], column: str) -> np.ndarray:
    """[runs] one metric, which is NaN where it is undefined."""
    with blame(f"the column {column}", KeyError, TypeError):
        return np.array([reduce(lambda node, key: node[key], column.split("."), run) for run in runs], dtype=float)


def _summary(runs: list[Metrics], column: str) -> str:
    """The mean, and the standard deviation if there are several seeds."""
    values = values_in(runs, column)
    if not len(values) or np.isnan(values).any():
        return "-"
    if len(values) == 1:
        return f"{values[0]:.1f}"
    return f"{values.mean():.1f} ± {values.std(ddof=1):.1f}"


def require_metric(column: str, cfg: Config) -> None:
    """Refuse a column that a run of `cfg` will not give. A plug-in's metrics are known only once it has run."""
    has_plugins = cfg.TEST.METRICS or cfg.TEST.PROTOCOL not in tuple(ScoringProtocol)
    if has_plugins or _OF_EVERY_PROTOCOL.fullmatch(column):
        return
    if not _OF_VRD.fullmatch(column):
        raise UserError(f"the column {column!r} is no metric; docs/metrics.md lists them")
    if cfg.TEST.PROTOCOL != ScoringProtocol.VRD:
        raise UserError(f"the column {column!r} needs TEST.PROTOCOL vrd")
