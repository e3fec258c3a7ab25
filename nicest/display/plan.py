"""What --dry-run prints."""

import logging
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nicest.dependencies.artifact import Cost
from nicest.display.terminal import format_table
from nicest.run.plan import Piece, Plan, State
from sgg.errors import UserError

logger = logging.getLogger(__name__)


@contextmanager
def printed_plan(output: Path) -> Iterator[Plan]:
    """Yield a plan to fill, and print it. If the real run would stop, that is then raised."""
    with TemporaryDirectory() as scratch:
        plan = Plan(Path(scratch))
        yield plan
    pieces = list(plan.pieces.values())
    left = [piece for piece in pieces if piece.state is not State.CACHED]
    cached = sum(piece.cost.bytes for piece in pieces if piece.state is State.CACHED)
    needed = _needed(left, output, sum(plan.copies.values()))
    total = Cost(sum(piece.cost.steps for piece in left), any(piece.cost.may_end_early for piece in left))
    if pieces:
        print(f"\n{format_table(['work', 'state', 'steps', 'disk'], list(map(_line, pieces)))}")
    print(f"\nCached: {len(pieces) - len(left)} of {len(pieces)} pieces of work, {_size(cached)}")
    print(f"To do: {len(left)} of them, {_steps(total) or 0} steps, {_size(sum(size for _, _, size in needed))}")
    for purpose, folder, size in needed:
        print(f"  {_size(size):>9} {purpose} {folder}", flush=True)
    _check_folders([(folder, size) for _, folder, size in needed])
    if plan.obstacles:
        raise UserError(next(iter(plan.obstacles.values())))


def _needed(left: Sequence[Piece], output: Path, copies: int) -> list[tuple[str, Path, int]]:
    """The disk that the work needs: for what, where and how much. One piece runs at a time."""
    needed = []
    for cache in dict.fromkeys(piece.folder.parent for piece in left):
        costs = [piece.cost for piece in left if piece.folder.parent == cache]
        needed.append(("to keep in", cache, sum(cost.bytes for cost in costs)))
        needed.append(("of scratch, at most, in", cache, max(cost.scratch_bytes for cost in costs)))
    return [*needed, ("of copies in", output, copies)]


def _check_folders(needed: Sequence[tuple[Path, int]]) -> None:
    """The sizes are estimates, so too little room is only a warning."""
    by_disk: Counter[Path] = Counter()
    disks: dict[int, Path] = {}
    for folder, size in needed:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not (existing.is_dir() and os.access(existing, os.W_OK)):
            raise UserError(f"{folder} cannot be written, since {existing} is no folder that you may write in")
        by_disk[disks.setdefault(existing.stat().st_dev, existing)] += size
    for folder, size in by_disk.items():
        if size > (free := shutil.disk_usage(folder).free):
            logger.warning(
                "the disk of %s has %s free, and this needs about %s there", folder, _size(free), _size(size)
            )


def _line(piece: Piece) -> list[str]:
    name = f"{piece.asked_by}: {piece.name}" if piece.asked_by else piece.name
    return [name, piece.state.value, _steps(piece.cost), _size(piece.cost.bytes) if piece.cost.bytes else ""]


def _steps(cost: Cost) -> str:
    return f"{'up to ' * cost.may_end_early}{cost.steps:,}" if cost.steps else ""


def _size(size: int) -> str:
    unit, name = (1e9, "GB") if size >= 1e9 else (1e6, "MB") if size >= 1e6 else (1e3, "kB")
    return f"{size / unit:,.1f} {name}"
