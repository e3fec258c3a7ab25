import sys
from collections.abc import Sequence
from pathlib import Path

from nicest.display.terminal import Cell, format_table
from nicest.run.pruning import Entry, delete, entries_of, is_in_use
from sgg.errors import UserError


def run(cache: Path, stage: list[str], older_than: int, prune: bool, yes: bool) -> None:
    entries = entries_of(cache)
    if not entries:
        hint = f"; did you mean {cache / 'cache'}?" if (cache / "cache").is_dir() else ""
        raise UserError(f"{cache} holds no cache entry{hint}")
    if unknown := [name for name in stage if not any(_is_of(entry, [name]) for entry in entries)]:
        names = ", ".join(dict.fromkeys(entry.name for entry in entries))
        raise UserError(f"{cache} holds no entry of the stage {unknown[0]!r}, only of {names}")
    chosen = [entry for entry in entries if _is_of(entry, stage) and entry.days >= older_than]
    if prune:
        _prune(chosen, asks=not yes)
    else:
        print(_listing(chosen))


def _is_of(entry: Entry, stages: Sequence[str]) -> bool:
    """nice also stands for nice-labels and nice-test, and no name at all for every stage."""
    return not stages or any(f"{entry.name}-".startswith(f"{stage}-") for stage in stages)


def _prune(entries: Sequence[Entry], *, asks: bool) -> None:
    idle = [entry for entry in entries if not is_in_use(entry)]
    if len(idle) < len(entries):
        print(f"{len(entries) - len(idle)} entries stay, since a run is using them.")
    if not idle:
        print("There is nothing to delete.")
        return
    print(f"To be deleted:\n\n{_listing(idle)}", flush=True)
    if asks:
        print("Delete them? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            print("\nNothing was deleted. --yes deletes without asking.")
            return
    print(f"Deleted {_total([entry for entry in idle if delete(entry)])}.")


def _listing(entries: Sequence[Entry]) -> str:
    rows: list[list[Cell]] = [[entry.name, entry.folder.name, entry.size / 1e6, entry.days] for entry in entries]
    return f"{format_table(['stage', 'entry', 'MB', 'days old'], rows)}\n\n{_total(entries)}"


def _total(entries: Sequence[Entry]) -> str:
    return f"{len(entries)} entries, {sum(entry.size for entry in entries) / 1e6:,.1f} MB"
