"""A table's YAML file. docs/tables.md describes its keys."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from nicest.build.reads import HEAD
from nicest.build.relation import CAUSAL, FREQ
from nicest.pipeline import STAGE_ORDER
from sgg.errors import UserError, blame
from sgg.tasks import Task

_TDE = {f"{HEAD}.PREDICTOR": CAUSAL, f"{HEAD}.CAUSAL.EFFECT_TYPE": "TDE"}
MODELS: dict[str, dict[str, Any]] = {
    "motifs": {f"{HEAD}.PREDICTOR": "MotifPredictor"},
    "vctree": {f"{HEAD}.PREDICTOR": "VCTreePredictor"},
    "transformer": {f"{HEAD}.PREDICTOR": "TransformerPredictor"},
    "motifs_tde": {**_TDE, f"{HEAD}.CAUSAL.CONTEXT_LAYER": "motifs"},
    "vctree_tde": {**_TDE, f"{HEAD}.CAUSAL.CONTEXT_LAYER": "vctree"},
    "best": {},  # the mode's best.yaml
    "freq": {f"{HEAD}.PREDICTOR": FREQ, f"{HEAD}.PREDICT_USE_BIAS": True},
}


@dataclass(frozen=True)
class Row:
    name: str
    model: str | None = None  # None for a method that is only quoted
    stage: str = "baseline"
    came: bool = False
    tail_teacher: str | None = None  # a model to teach NIST in place of the NICE one
    ood: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    quoted: dict[str, list[float | None]] = field(default_factory=dict)  # by task, in the order of the columns


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    kind: str = "metrics"
    paper_data: str | None = None  # the data set on which the quoted figures were measured
    tasks: list[str] = field(default_factory=lambda: [Task.PREDCLS.value])
    columns: list[str] = field(default_factory=lambda: ["mR@50", "mR@100", "R@50", "R@100", "Mean"])
    rows: list[Row] = field(default_factory=list)
    curve: str | None = None  # the row whose decoding curve goes in a plot of all rows
    quoted: list[list[str]] = field(default_factory=list)  # whole lines, for the kinds without rows


def read_table(path: Path) -> Table:
    with blame(path, yaml.YAMLError, TypeError, AttributeError):
        document = yaml.safe_load(path.read_bytes())
        table = Table(path.stem, **document | {"rows": [Row(**row) for row in document.get("rows", [])]})
        choices = [
            ("kind", [table.kind], ("metrics", "split_statistics", "tsne")),
            ("task", table.tasks, tuple(Task)),
            ("stage", [row.stage for row in table.rows], STAGE_ORDER),
            ("model", [name for row in table.rows for name in (row.model, row.tail_teacher) if name], tuple(MODELS)),
            ("curve", [table.curve] if table.curve else [], tuple(row.name for row in table.rows)),
        ]
        for key, values, allowed in choices:
            for value in set(values) - set(allowed):
                raise UserError(f"{key} must be one of {', '.join(allowed)}, not {value!r}")
        for row in table.rows:
            if any(len(figures) != len(table.columns) for figures in row.quoted.values()):
                raise UserError(f"row {row.name!r} must quote one figure, or null, for each column")
        return table
