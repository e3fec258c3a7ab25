"""For compare_runs, a folder for each task and seed, with each row's test pass in a folder of the row's number."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from nicest.run.file_names import HITS_FILE, METRICS_FILE, ROWS_FILE
from nicest.tables.spec import Table
from sgg.files import write_bytes, write_json
from sgg.tasks import Task

_OF_A_ROW = (METRICS_FILE, HITS_FILE)


def publish_rows(
    table: Table, folders: Mapping[tuple[int, Task], list[Path]], seeds: Sequence[int], output: Path
) -> None:
    """`folders` has each seed's test pass, by row number and task. They replace all that the table had before."""
    for rows in list(output.glob(f"*/{ROWS_FILE}")):
        _remove_copies(rows.parent)
    for task, (place, seed) in product(table.tasks, enumerate(seeds)):
        tested = {number: of_seeds[place] for (number, its_task), of_seeds in folders.items() if its_task == task}
        target = output / f"{task}-seed{seed}"
        for (number, folder), name in product(tested.items(), _OF_A_ROW):
            write_bytes(target / str(number + 1) / name, (folder / name).read_bytes())
        if tested:
            write_json(target / ROWS_FILE, {number + 1: table.label(number) for number in tested})


def _remove_copies(folder: Path) -> None:
    """Whatever else a user has put there stays."""
    rows = [row for row in folder.iterdir() if row.name.isdecimal() and row.is_dir()]
    for path in [folder / ROWS_FILE, *(row / name for row in rows for name in _OF_A_ROW)]:
        path.unlink(missing_ok=True)
    for emptied in [*rows, folder]:
        with suppress(OSError):
            emptied.rmdir()
