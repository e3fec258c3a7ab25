"""A table's YAML file. docs/tables.md describes its keys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from nicest.build.relation import task_of
from nicest.build.training import stages_of
from nicest.config import HEAD, load_config
from nicest.config.settings import DETECTOR_STAGE
from nicest.registry import STAGES
from nicest.tables.models import model_names
from sgg.config.schema import is_under
from sgg.errors import UserError, blame
from sgg.tasks import Task

DECIMALS_OF_COSTS = {"steps": 0, "parameters": 0, "seconds": 1}  # by the name of their column
_MOST_CANDIDATES = 1000
_DECIDE_WHAT_IS_SCORED = (
    *(f"DATASETS.{key}" for key in ("BOX_FORMAT", "COMMONEST", "DIR", "READER")),
    *(f"DATASETS.{key}" for key in ("NUM_VAL_IMAGES", "TEST", "TO_TEST", "VAL_FROM")),
    "GROUPS",
    "MODEL.RELATION_ON",
    f"{HEAD}.USE_GT_BOX",
    f"{HEAD}.USE_GT_OBJECT_LABEL",
    "SEED",
    "TEST.PROTOCOL",
    "TEST.RELATION.IOU_THRESHOLD",
)


@dataclass(frozen=True)
class Row:
    name: str
    model: str | None = None
    stage: str = "baseline"
    config: Path | None = None  # in place of a model
    came: bool = False
    tail_teacher: str | None = None  # a model to teach NIST in place of the NICE one
    ood: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)  # values to try on validation, by key
    quoted: dict[str, list[float | None]] = field(default_factory=dict)  # by task, in the order of the columns
    latex: str | None = field(default=None, repr=False)  # source that takes the name's place in LaTeX

    @property
    def runs(self) -> bool:
        """Otherwise it is only quoted."""
        return bool(self.model or self.config)

    def candidates(self) -> list["Row"]:
        """One row for each point of its grid."""
        points = (dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values()))
        return [replace(self, settings=self.settings | point) for point in points]

    @property
    def point(self) -> str:
        """Of a candidate, where it lies in the grid."""
        return ", ".join(f"{key} {self.settings[key]}" for key in self.grid)


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    kind: str = "metrics"
    paper_data: str | None = None  # the data set on which the quoted figures were measured
    tasks: list[str] = field(default_factory=lambda: [Task.PREDCLS.value])
    columns: list[str] = field(default_factory=lambda: ["mR@50", "mR@100", "R@50", "R@100", "Mean"])
    rows: list[Row] = field(default_factory=list)
    pick: str = "Mean"  # the metric that chooses among a grid's candidates
    curve: str | None = None  # the row whose decoding curve goes in a plot of all rows
    quoted: list[list[str]] = field(default_factory=list)  # whole lines, for the kinds without rows

    def label(self, number: int) -> str:
        """What tells a row, by its number from 0, from the others where they do not stand in order."""
        name = self.rows[number].name
        is_shared = sum(row.runs and row.name == name for row in self.rows) > 1
        return f"{name} (row {number + 1})" if is_shared else name


def read_table(path: Path) -> Table:
    with blame(path, yaml.YAMLError, TypeError, AttributeError):
        document = yaml.safe_load(path.read_bytes())
        grid = document.pop("grid", {})
        rows = [_row(path, row, grid) for row in document.get("rows", [])]
        table = Table(path.stem, **_defaults_for(rows) | document | {"rows": rows})
        _check_table(table)
        for row in table.rows:
            _check_row(row, table)
        return table


def _defaults_for(rows: Sequence[Row]) -> dict[str, Any]:
    """The task is that of the first config. A detector finds its own boxes, so it stands under SGDet."""
    if any(row.stage == DETECTOR_STAGE for row in rows):
        return {"tasks": [Task.SGDET.value], "columns": ["mAP"], "pick": "mAP"}
    configs = [row.config for row in rows if row.config]
    return {"tasks": [task_of(load_config(configs[0])).value]} if configs else {}


def _row(table: Path, keys: dict[str, Any], table_grid: dict[str, Any]) -> Row:
    """A config is looked for beside the table first. Its last stage is scored, unless the row names another."""
    unpinned = {key: values for key, values in table_grid.items() if key not in (keys.get("settings") or {})}
    keys = keys | {"grid": unpinned | keys.get("grid", {})}
    if "config" not in keys:
        return Row(**keys)
    beside = table.parent / keys["config"]
    config = beside if beside.exists() else Path(keys["config"])
    last_stage = stages_of(load_config(config))[-1]
    return replace(Row(**keys), config=config, stage=keys.get("stage", last_stage))


def _check_table(table: Table) -> None:
    if not isinstance(table.title, str):
        raise UserError("its title must be text")
    if not all(isinstance(column, str) for column in table.columns):
        raise UserError("its columns must be names of metrics")
    _require_one_of(("metrics", "split_statistics", "tsne"), "kind", table.kind)
    for task in table.tasks:
        _require_one_of(tuple(Task), "task", task)
    if not isinstance(table.pick, str) or table.pick in DECIMALS_OF_COSTS:
        raise UserError("its pick must be the name of a metric")
    if table.curve:
        _require_one_of([row.name for row in table.rows if row.stage != DETECTOR_STAGE], "curve", table.curve)


def _check_row(row: Row, table: Table) -> None:
    if not (isinstance(row.name, str) and isinstance(row.settings, dict)):
        raise UserError(f"row {row.name!r} needs text for its name, and keys with values for its settings")
    if not isinstance(row.latex, str | None):
        raise UserError(f"row {row.name!r} needs text for its latex; put it in single quotes")
    _require_one_of((*STAGES.names(), DETECTOR_STAGE), "stage", row.stage)
    if row.stage == DETECTOR_STAGE:
        _check_detector(row, table)
    for model in (row.model, row.tail_teacher):
        if model:
            _require_one_of(model_names(), "model", model)
    if not (row.runs or row.quoted):
        raise UserError(f"row {row.name!r} names no model and no config; under a plug-in's PREDICTOR, name motifs")
    if row.model and row.config:
        raise UserError(f"row {row.name!r} names both a model and a config")
    if not all(isinstance(values, list) and values for values in row.grid.values()):
        raise UserError(f"the grid of row {row.name!r} must give each key a list of values")
    if math.prod(map(len, row.grid.values())) > _MOST_CANDIDATES:
        raise UserError(f"the grid of row {row.name!r} has more than {_MOST_CANDIDATES:,} points")
    if scoring := [key for key in row.grid if is_under(key, *_DECIDE_WHAT_IS_SCORED)]:
        raise UserError(f"{scoring[0]} changes what is scored, so a grid cannot choose it")
    if row.tail_teacher and row.stage != "nist":
        raise UserError(f"row {row.name!r} has a tail_teacher, so its stage must be nist")
    if any(len(figures) != len(table.columns) for figures in row.quoted.values()):
        raise UserError(f"row {row.name!r} must quote one figure, or null, for each column")


def _check_detector(row: Row, table: Table) -> None:
    if not row.config or row.came:
        raise UserError(f"row {row.name!r} trains a detector, so it needs a config, and takes no model or came")
    if Task.SGDET not in table.tasks or "mAP" not in table.columns:
        raise UserError(f"row {row.name!r} trains a detector, so the table needs the task sgdet and the column mAP")
    if row.grid and table.pick != "mAP":
        raise UserError(f"row {row.name!r} trains a detector, so only mAP can pick from its grid")


def _require_one_of(allowed: Sequence[str], key: str, value: object) -> None:
    if value not in allowed:
        raise UserError(f"{key} must be one of {', '.join(allowed)}, not {value!r}")
