from itertools import product
from pathlib import Path

from nicest.logs import log_to_file
from nicest.ood import STATISTICS, split_statistics
from nicest.pipeline import Pipeline
from nicest.tables.runner import Runner
from nicest.tables.sheets import Sheet, metrics_sheet
from nicest.tables.spec import Row, Table, read_table
from nicest.tables.tsne import draw_corrections
from nicest.workspace import Workspace
from sgg.errors import UserError
from sgg.tasks import Task


def run(
    table: Path,
    data: Path,
    mode: str,
    seeds: list[int],
    output: Path,
    ood_data: Path | None,
    row: int | None,
    settings: list[str],
) -> None:
    spec, runner = read_table(table), Runner(data, mode, output, settings, ood_data)
    log_to_file(output / "log.txt")
    if spec.kind == "tsne":
        nice = Row("NICE", "motifs", "nice", settings={"NICE.NSC.SOFT_LABELS": True})  # a soft label keeps the old one
        draw_corrections(
            output / f"{spec.name}.png", Pipeline(Workspace(runner.config(nice, Task.PREDCLS, seeds[0]))).nice
        )
        print(output / f"{spec.name}.png")
        return
    sheet = _statistics(spec, runner) if spec.kind == "split_statistics" else _metrics(spec, runner, seeds, row)
    if row is None:
        sheet.write(output, spec.name)
    print(sheet.markdown())


def _statistics(table: Table, runner: Runner) -> Sheet:
    lines = [list(map(str, line)) for line in split_statistics(runner.datasets)]
    lines += table.quoted * runner.is_paper_data(table.paper_data)
    return Sheet(table.title, STATISTICS, lines, "KL(train || test), with 1e-6 added to each predicate's share.")


def _metrics(table: Table, runner: Runner, seeds: list[int], only: int | None) -> Sheet:
    if only is not None and not 1 <= only <= len(table.rows):
        raise UserError(f"--row must be between 1 and {len(table.rows)}")
    # Finding the cells builds every row's config, so a wrong setting stops the table before any training.
    cells = [
        (number, row, Task(task))
        for (number, row), task in product(enumerate(table.rows), table.tasks)
        if only in (None, number + 1) and runner.serves(row, Task(task))
    ]
    results = {(number, task.value): [runner.run(row, task, seed) for seed in seeds] for number, row, task in cells}
    note = f"Feature mode {runner.mode}; mean and standard deviation over the seeds {', '.join(map(str, seeds))}."
    if any(row.ood for row in table.rows) and not runner.ood_data:
        note += " The OOD split is generated here, and is not the paper's own."
    return metrics_sheet(table, results, note, quote=runner.is_paper_data(table.paper_data))
