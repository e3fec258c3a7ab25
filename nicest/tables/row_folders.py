"""For compare_runs, a folder for each task and seed, with each row's test pass in a folder of the row's number."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

from nicest.run.file_names import HITS_FILE, METRICS_FILE, ROWS_FILE
from nicest.tables.spec import Table
from sgg.files import write_bytes, write_json
from sgg.tasks import Task

_OF_A_ROW = (METRICS_FILE, HITS_FILE)


def write_rows(
    table: Table, folders: Mapping[tuple[int, Task], list[Path]], seeds: Sequence[int], output: Path
) -> None:
    """`folders` has each seed's test pass, by row number and task."""
    for task, (place, seed) in product(table.tasks, enumerate(seeds)):
        tested = {number: of_seeds[place] for (number, its_task), of_seeds in folders.items() if its_task == task}
        target = output / f"{task}-seed{seed}"
        for (number, folder), name in product(tested.items(), _OF_A_ROW):
            write_bytes(target / str(number + 1) / name, (folder / name).read_bytes())
        if tested:
            write_json(target / ROWS_FILE, {number + 1: table.label(number) for number in tested})


def row_files(output: Path) -> list[Path]:
    """Those that `write_rows` left there, without whatever a user has put beside them."""
    lists = sorted(output.glob(f"*/{ROWS_FILE}"))
    return lists + [file for rows in lists for name in _OF_A_ROW for file in rows.parent.glob(f"[0-9]*/{name}")]
