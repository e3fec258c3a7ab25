import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from nice.neighbourhoods import load_neighbourhoods
from nicest.config.settings import DETECTOR_STAGE
from nicest.display import figures
from nicest.display.announcement import start_log
from nicest.display.canvas import save_for_paper
from nicest.display.plan import printed_plan
from nicest.display.sheets import TASK_NAMES, Sheet
from nicest.run.cache import CachePolicy
from nicest.run.file_names import NEIGHBOURHOODS_FILE
from nicest.run.ood import STATISTICS, split_statistics
from nicest.run.output_folder import OutputFolder
from nicest.run.pipeline import training_of
from nicest.run.stages.cleaning import CleanedLabels
from nicest.tables.cells import Cell, metrics_sheet, require_metric
from nicest.tables.dry_run import DryRunner
from nicest.tables.intervals import Intervals
from nicest.tables.results import run_seeds
from nicest.tables.row_folders import row_files, write_rows
from nicest.tables.runner import Runner
from nicest.tables.search import Trial, try_grid, winner_of
from nicest.tables.spec import Row, Table, read_table
from sgg import distributed
from sgg.data.annotations import Vocabulary
from sgg.errors import UserError
from sgg.evaluation.evaluator import Metrics, protocol_name
from sgg.evaluation.protocols import ScoringProtocol
from sgg.tasks import Task

logger = logging.getLogger(__name__)


def run(
    table: Path,
    data: Path,
    mode: str,
    seeds: list[int],
    output: Path,
    ood_data: Path | None,
    row: int | None,
    settings: list[str],
    force: list[str],
    reuse: bool,
    dry_run: bool,
) -> None:
    spec, policy = read_table(table), CachePolicy(force, reuse)
    if dry_run:
        with printed_plan(output) as plan:
            dry = DryRunner(data, mode, output, settings, ood_data, policy, plan=plan)
            start_log(None, dry.settings, table, of_table=True)
            _plan(spec, dry, seeds, row)
        return
    runner = Runner(data, mode, output, settings, ood_data, policy)
    start_log(output, runner.settings, table, of_table=True)
    if spec.kind == "tsne":
        _draw_corrections(spec, runner, seeds[0])
    elif spec.kind == "split_statistics":
        _statistics(spec, runner, publish=row is None)
    else:
        _metrics(spec, runner, seeds, row)


def _plan(table: Table, runner: DryRunner, seeds: list[int], only: int | None) -> None:
    if table.kind == "tsne":
        _cleaning(runner, seeds[0])
    elif table.kind == "split_statistics":
        split_statistics(runner.datasets)
    else:
        for (number, task), row in _checked_cells(table, runner, seeds[0], only).items():
            runner.add(row, task, seeds, table.pick, f"{number + 1}. {row.name}, {task}")


def _publishing(table: Table, output: Path) -> AbstractContextManager[Path]:
    """A table's files replace those of its last run together."""
    plots = [output / f"{table.name}.{suffix}" for suffix in ("png", "pdf")]
    sheets = [file for ending in ("", "_intervals", "_validation") for file in Sheet.files(output, table.name + ending)]
    return OutputFolder(output).publishing(stale=[*sheets, *plots, *row_files(output / table.name)])


def _cleaning(runner: Runner, seed: int) -> tuple[Path, Vocabulary]:
    """The folder of NICE's cleaning, as the rows of other tables have it."""
    workspace = runner.workspace(runner.config(Row("NICE", "motifs", "nice"), Task.PREDCLS, seed))
    return workspace.cache.run(CleanedLabels(training_of(workspace)).artifact), workspace.data.vocabulary


def _draw_corrections(table: Table, runner: Runner, seed: int) -> None:
    cleaned, vocabulary = _cleaning(runner, seed)
    found = load_neighbourhoods(cleaned / NEIGHBOURHOODS_FILE)
    if not found:
        raise UserError("there is nothing to draw: Pos-NSD is off, or no class pair has four samples")
    if distributed.is_main():
        with _publishing(table, runner.output) as new:
            save_for_paper(figures.corrections(found[0], vocabulary), new / f"{table.name}.png")
    print(runner.output / f"{table.name}.png")


def _statistics(table: Table, runner: Runner, *, publish: bool) -> None:
    lines = [list(map(str, line)) for line in split_statistics(runner.datasets)]
    if runner.is_paper_data(table.paper_data):
        lines += table.quoted
    sheet = Sheet(table.title, STATISTICS, lines, "KL(train || test), with 1e-6 added to each predicate's share.")
    if publish and distributed.is_main():
        with _publishing(table, runner.output) as new:
            sheet.write(new, table.name)
    print(sheet.markdown())


def _metrics(table: Table, runner: Runner, seeds: list[int], only: int | None) -> None:
    cells = _checked_cells(table, runner, seeds[0], only)
    trials = {cell: try_grid(runner, row, cell[1], seeds) for cell, row in cells.items() if row.grid}
    winners = {cell: winner_of(tried, table.pick) for cell, tried in trials.items()}
    runs = {cell: run_seeds(runner, row, cell[1], seeds) for cell, row in (cells | winners).items()}
    results = {cell: of_row.metrics for cell, of_row in runs.items()}
    of_relations = {cell: runs[cell].folders for cell, row in cells.items() if row.stage != DETECTOR_STAGE}
    intervals = Intervals(table, of_relations, results)
    sheets = {table.name: _results_sheet(table, runner, results, winners, seeds, intervals)}
    if differences := intervals.sheet():
        sheets[f"{table.name}_intervals"] = differences
    if only is None and distributed.is_main():
        with _publishing(table, runner.output) as new:
            for name, sheet in sheets.items():
                sheet.write(new, name)
            write_rows(table, of_relations, seeds, new / table.name)
            if trials:
                search = _search_sheet(table, trials, seeds)
                search.write(new, f"{table.name}_validation")
                print(search.markdown())
            if table.curve:
                plotted = {number: results[number, task] for number, task in of_relations if task == table.tasks[0]}
                _plot(table, plotted, new / f"{table.name}.png")
    print(*(sheet.markdown() for sheet in sheets.values()), sep="\n")


def _results_sheet(
    table: Table,
    runner: Runner,
    results: Mapping[Cell, list[Metrics]],
    winners: Mapping[Cell, Row],
    seeds: list[int],
    intervals: Intervals,
) -> Sheet:
    note = _scoring_note([metrics for runs in results.values() for metrics in runs], seeds)
    if not any(row.config for row in table.rows):
        note += f" Feature mode {runner.mode}."
    for task in map(Task, table.tasks):
        if all(task != done for _, done in results):
            note += f" This mode does not serve {task}."
    if any(row.ood for row in table.rows) and not runner.ood_data:
        note += " The OOD split is generated here, and is not the paper's own."
    if winners:
        choices = (
            f"{table.label(number)} under {TASK_NAMES[task]}, {row.point}" for (number, task), row in winners.items()
        )
        note += f" Chosen by {table.pick} on the val split: {'; '.join(choices)}."
    papers_protocol = all(protocol_name(runs[0]) == ScoringProtocol.VG for runs in results.values())
    quote = papers_protocol and runner.is_paper_data(table.paper_data)
    return metrics_sheet(table, results, note, quote=quote, leaders=intervals.leaders())


def _checked_cells(table: Table, runner: Runner, seed: int, only: int | None) -> dict[Cell, Row]:
    """Those that can run. It builds every config, so a wrong setting stops the table before any training."""
    if only is not None and not 1 <= only <= len(table.rows):
        raise UserError(f"--row must be between 1 and {len(table.rows)}")
    cells = {
        (number, task): row
        for (number, row), task in product(enumerate(table.rows), map(Task, table.tasks))
        if only in (None, number + 1) and runner.serves(row, task)
    }
    if only is not None and not cells:  # no error, so that an array of jobs may take every row
        asked = table.rows[only - 1]
        cause = f"--mode {runner.mode} cannot run it under this table's tasks" if asked.runs else "it is only quoted"
        logger.warning("row %d, %s, has no work: %s", only, asked.name, cause)
    if len({runner.config(row, task, seed).DATASETS.TO_TEST == "val" for (_, task), row in cells.items()}) > 1:
        raise UserError("some rows are scored on val and others on test, so they cannot share a table")
    for (_, task), row in cells.items():
        for candidate in row.candidates():
            cfg = runner.config(candidate, task, seed)
            for column in [*table.columns, table.pick]:
                require_metric(column, cfg)
    return cells


def _scoring_note(runs: list[Metrics], seeds: list[int]) -> str:
    splits = sorted({metrics["protocol"]["split"] for metrics in runs})
    tasks = list(dict.fromkeys(TASK_NAMES[metrics["protocol"]["task"]] for metrics in runs))
    under = " and ".join(filter(None, [", ".join(tasks[:-1]), *tasks[-1:]]))
    note = f"On the {' or '.join(splits)} split, under {under}; " if runs else ""
    listed = ", ".join(map(str, seeds))
    note += f"mean and standard deviation over the seeds {listed}." if len(seeds) > 1 else f"seed {listed}."
    protocols = sorted(set(map(protocol_name, runs)))
    if not set(protocols) <= {ScoringProtocol.VG}:
        note += f" Scored by the {' or '.join(protocols)} protocol."
    return note


def _search_sheet(table: Table, trials: Mapping[Cell, list[Trial]], seeds: list[int]) -> Sheet:
    """One line for each candidate of each grid."""
    rows: dict[tuple[int, str], Row] = {}
    results = {}
    for (number, task), tried in trials.items():
        for candidate, runs in tried:
            name = f"{table.label(number)}: {candidate.point}"
            rows[number, name] = replace(candidate, name=name, latex=None)
            results[list(rows).index((number, name)), task] = runs
    columns = list(dict.fromkeys([*table.columns, table.pick]))
    search = replace(table, columns=columns, rows=list(rows.values()))
    note = _scoring_note([metrics for runs in results.values() for metrics in runs], seeds)
    return metrics_sheet(search, results, note, quote=False)


def _plot(table: Table, runs: Mapping[int, list[Metrics]], path: Path) -> None:
    """Each row's mean and standard deviation over the seeds, and the mean decoding curve of the table's choice."""
    points, curves = {}, {}
    for number, seeds in runs.items():
        label, values = table.label(number), np.array(list(map(figures.point_of, seeds)))
        points[label] = np.append(values.mean(axis=0), values.std(axis=0, ddof=1) if len(seeds) > 1 else [])
        if table.rows[number].name == table.curve:
            curves[label] = np.mean(list(map(figures.curve_of, seeds)), axis=0)
    save_for_paper(figures.recall_trade_off(points, curves), path)
