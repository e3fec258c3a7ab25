"""Which columns a table may have, and filling its cells."""

import re
from collections.abc import Collection, Mapping
from functools import reduce

import numpy as np

from nicest.config import Config
from nicest.config.settings import DETECTOR_STAGE
from nicest.display.sheets import Sheet
from nicest.display.terminal import UNEQUAL_STEPS, steps_differ
from nicest.tables.spec import DECIMALS_OF_COSTS, Table
from sgg.errors import UserError, blame
from sgg.evaluation.evaluator import Metrics
from sgg.evaluation.protocols import ScoringProtocol
from sgg.tasks import Task

Cell = tuple[int, Task]  # a row's number from 0, and a task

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


def metrics_sheet(
    table: Table,
    results: Mapping[Cell, list[Metrics]],
    note: str,
    *,
    quote: bool,
    leaders: Collection[tuple[Cell, str]] = (),
) -> Sheet:
    """`results` has the metrics of each seed. With `quote`, the paper's line follows ours. `leaders` are in bold."""
    tasks = [task for task in map(Task, table.tasks) if quote or any(task == key for _, key in results)]
    columns = table.columns
    if any(_rows_differ_in_steps(results, task) for task in tasks):
        columns, note = list(dict.fromkeys([*columns, "steps"])), f"{note} {UNEQUAL_STEPS}"
    places = [(task, column) for task in tasks for column in columns]
    lines: list[list[str]] = []
    bold, latex_names = [], {}
    for number, row in enumerate(table.rows):
        if row.runs:
            given = ["mAP", *DECIMALS_OF_COSTS] if row.stage == DETECTOR_STAGE else columns
            cells = [_summary(results.get((number, task), []), key) if key in given else "-" for task, key in places]
            bold += [(len(lines), at) for at, (task, key) in enumerate(places, 1) if ((number, task), key) in leaders]
            latex_names[len(lines), 0] = row.latex
            lines.append([row.name, *cells])
        if quote and row.quoted:
            figures = [dict(zip(columns, row.quoted.get(task, []), strict=False)).get(key) for task, key in places]
            latex_names[len(lines), 0] = row.latex and f"{row.latex} (quoted)"
            lines.append([f"{row.name} (quoted)", *("-" if figure is None else str(figure) for figure in figures)])
    if quote:
        note += " Lines marked as quoted are the paper's figures, not rerun."
    header = ["method", *(column_title(table, *place) for place in places)]
    return Sheet(table.title, header, lines, note, bold, latex_names)


def column_title(table: Table, task: Task, column: str) -> str:
    name = column.removeprefix("per_group.").removeprefix("per_rank.").replace(".", " ")
    return f"{task} {name}" if len(table.tasks) > 1 else name


def _rows_differ_in_steps(results: Mapping[Cell, list[Metrics]], task: Task) -> bool:
    rows = [runs for (_, its_task), runs in results.items() if its_task == task]
    return any(map(steps_differ, zip(*rows, strict=True)))  # seed by seed


def is_lower_better(column: str) -> bool:
    """True only of var/m, the unevenness of the predicates' recalls."""
    return "var/m" in column


def values_in(runs: list[Metrics], column: str) -> np.ndarray:
    """[runs] one metric, which is NaN where it is undefined."""
    with blame(f"the column {column}", KeyError, TypeError):
        return np.array([reduce(lambda node, key: node[key], column.split("."), run) for run in runs], dtype=float)


def _summary(runs: list[Metrics], column: str) -> str:
    """The mean, and the standard deviation if there are several seeds. A cost that they share needs none."""
    values, decimals = values_in(runs, column), DECIMALS_OF_COSTS.get(column, 1)
    if not len(values) or np.isnan(values).any():
        return "-"
    if len(values) == 1 or (column in DECIMALS_OF_COSTS and len(set(values)) == 1):
        return f"{values[0]:.{decimals}f}"
    return f"{values.mean():.{decimals}f} ± {values.std(ddof=1):.{decimals}f}"


def require_metric(column: str, cfg: Config) -> None:
    """Refuse a column that a run of `cfg` will not give. A plug-in's metrics are known only once it has run."""
    has_plugins = cfg.TEST.METRICS or cfg.TEST.PROTOCOL not in tuple(ScoringProtocol)
    if has_plugins or column in DECIMALS_OF_COSTS or _OF_EVERY_PROTOCOL.fullmatch(column):
        return
    if not _OF_VRD.fullmatch(column):
        costs = ", ".join(DECIMALS_OF_COSTS)
        raise UserError(f"the column {column!r} is no metric; docs/metrics.md lists them, and there are {costs}")
    if cfg.TEST.PROTOCOL != ScoringProtocol.VRD:
        raise UserError(f"the column {column!r} needs TEST.PROTOCOL vrd")
