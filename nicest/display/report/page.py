"""Gathers what the report shows, and fills the template."""

import logging
import os
from base64 import b64encode
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from nice.neighbourhoods import load_neighbourhoods
from nicest import __version__
from nicest.config.settings import is_whole
from nicest.display import figures
from nicest.display.canvas import rendered
from nicest.display.differences import BOLD_RULE, METHOD, gain_text, interval_text
from nicest.display.report.album import Album
from nicest.display.report.costs import costs
from nicest.display.report.errors import error_analysis, outcome_counts
from nicest.display.report.review import review_cards, review_labels
from nicest.display.report.samples import sample_graphs
from nicest.display.report.tables import StageTables
from nicest.display.terminal import UNEQUAL_STEPS, cell_text, remarks, steps_differ, task_title
from nicest.model.frozen import frozen_half_class
from nicest.run.cleaned import Cleaned, documents_of
from nicest.run.file_names import BEST_STEP_FILE, HITS_FILE, NEIGHBOURHOODS_FILE, REPORT_FILE
from nicest.run.output_folder import OutputFolder
from nicest.run.records import read_record
from nicest.run.stages.cleaning import awaits_verdicts
from nicest.run.training import STARTING_STAGE
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.evaluation.evaluator import Metrics
from sgg.evaluation.misses import Misses
from sgg.evaluation.recalls import Hits
from sgg.files import read_json, write_text
from sgg.tasks import Task

logger = logging.getLogger(__name__)

MOST_BYTES = 19_000_000
_FILES_TRIED = 50


def write_report(workspace: Workspace, results: Mapping[str, Metrics], evidence: Path | None, folder: Path) -> None:
    """A training run's. `results` are those of its stages, and `evidence` is the folder of its cleaner's files."""
    if workspace.cfg.REPORT and distributed.is_main():
        cleaned = Cleaned.load(evidence, documents_of(workspace)["train"]) if evidence else None
        write_page(workspace, results, cleaned, folder, has_export=False)


def write_page(
    workspace: Workspace,
    results: Mapping[str, Metrics],
    cleaned: Cleaned | None,
    folder: Path,
    *,
    has_export: bool = True,
) -> None:
    environment = Environment(
        loader=PackageLoader("nicest.display.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters.update(cell=cell_text, gain=gain_text, interval=interval_text)
    environment.filters["number"] = "{:,}".format
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    render = partial(
        environment.get_template("report.html").render,
        title=workspace.output.resolve().name,
        version=__version__,
        splits={name: workspace.data[name] for name in ("train", "val", "test")},
        split=workspace.test_split,
        has_images=_has_images(workspace),
        results=results,
        scores=_scores(workspace, results) if results and workspace.cfg.MODEL.RELATION_ON else None,
        review=_review(cleaned, has_export=has_export) if cleaned else None,
        best_steps=_best_steps(workspace, results),
        warm_stages=_warm_stages(workspace),
        nice_is_reweighted="nice" in results and _nice_is_reweighted(workspace),
        costs=costs(workspace.cache),
        config=workspace.cfg.dump(),
    )
    page = render(cards={"shown": 0, "data": {}})
    if cleaned:  # its cards alone grow with the data set, so they get the room that the rest of the page leaves
        page = render(cards=review_cards(cleaned, folder, room=MOST_BYTES - len(page.encode(errors="replace"))))
    report = folder / REPORT_FILE
    with OutputFolder(workspace.output).publishing(companions=[report]) as new:
        write_text(new / report.relative_to(workspace.output), page)
    logger.info("the report is %s", report)


def _scores(workspace: Workspace, results: Mapping[str, Metrics]) -> dict[str, Any]:
    vocabulary, counts = workspace.data.vocabulary, workspace.predicate_counts
    first, frozen = next(iter(results.values())), frozen_half_class(workspace.cfg)
    points = {name: figures.point_of(metrics) for name, metrics in results.items()}
    curves = {name: figures.curve_of(metrics) for name, metrics in results.items()}
    split, album = workspace.data[workspace.test_split], Album(workspace.data[workspace.test_split])
    files = {stage: workspace.output / stage / HITS_FILE for stage in results}
    misses = {stage: Misses.load(file) for stage, file in files.items()}
    ranks = {stage: Hits.load(file).ranks for stage, file in files.items()}
    samples = sample_graphs(workspace, ranks, misses, first["protocol"], album)  # first, so that they get room
    tables = StageTables(results, workspace.output)
    errors = error_analysis(split, first, tables, misses, counts, album)
    return {
        "table": tables.main(),
        "differences": tables.differences(),
        "bold_rule": BOLD_RULE,
        "bootstrap": METHOD,
        "every_metric": tables.every_metric(),
        "unequal_steps": steps_differ(results.values()) and UNEQUAL_STEPS,
        "remarks": remarks(first),
        "groups": {
            group: [row["name"] for row in errors["predicates"] if row["group"] == group]
            for group in ("head", "body", "tail")
        },
        "absent": [name for name, own in first["per_predicate"].items() if not own["relations"]],
        "task": task_title(first),
        "is_whole": is_whole(workspace.cfg),
        "finds_boxes": frozen.finds_boxes,
        "revises_classes": frozen.predicts_classes(Task.SGDET),
        "protocol": first["protocol"],
        "by_frequency": _embedded(figures.recall_by_frequency(results, vocabulary, counts)),
        "trade_off": _embedded(figures.recall_trade_off(points, curves)),
        "outcomes": {stage: outcome_counts(own) for stage, own in misses.items()},
        "data": {"stages": list(results), "task": first["protocol"]["task"], "samples": samples, **errors},
    }


def _review(cleaned: Cleaned, *, has_export: bool) -> dict[str, Any]:
    path, train = cleaned.evidence / NEIGHBOURHOODS_FILE, cleaned.ledger.split
    neighbourhoods = load_neighbourhoods(path) if path.exists() else []
    maps = [_embedded(figures.corrections(samples, train.vocabulary)) for samples in neighbourhoods]
    status = {"has_export": has_export, "awaits_judge": not has_export and awaits_verdicts(cleaned.evidence, train)}
    judged = {"habits": cleaned.habits, "has_chances": not np.isnan(cleaned.label_chances).all()}
    return review_labels(cleaned.ledger, cleaned.labels) | status | judged | {"maps": maps}


def _best_steps(workspace: Workspace, stages: Iterable[str]) -> dict[str, Any]:
    files = {stage: workspace.output / stage / BEST_STEP_FILE for stage in stages}
    return {stage: read_json(file) for stage, file in files.items() if file.exists()}


def _nice_is_reweighted(workspace: Workspace) -> bool:
    """Whether the nice stage favours rare predicates by a loss that the baseline lacks."""
    cfg = workspace.cfg
    return cfg.LOSS.NAME == "cross_entropy" and cfg.NICE.LOSS in ("class_balanced", "reweighted")


def _warm_stages(workspace: Workspace) -> list[str]:
    visited = workspace.cache.visited.items()
    return [name for (name, _), folder in visited if STARTING_STAGE in read_record(folder).recipe]


def _has_images(workspace: Workspace) -> bool:
    splits = workspace.data.train, workspace.data[workspace.test_split]
    return any(
        os.path.isfile(file) for split in splits for file in split.files[:: len(split) // _FILES_TRIED + 1].tolist()
    )


def _embedded(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{b64encode(rendered(figure, 'svg')).decode()}"
