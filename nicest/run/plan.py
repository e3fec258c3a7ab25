"""What a dry run finds: the work that a command would do, and the cache that lists it in place of doing it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from nicest.dependencies.artifact import Artifact, Cost
from nicest.run.cache import Cache, CachePolicy
from nicest.run.file_names import CURVES_FOLDER
from nicest.run.fitting import steps_saved
from nicest.run.holds import Holds
from nicest.run.records import SCRATCH, UNFINISHED
from sgg.data.file_memo import FileMemo
from sgg.errors import UserError
from sgg.evaluation.evaluator import Metrics


class State(StrEnum):
    CACHED = "cached"
    TO_DO = "to do"
    RESUMES = "resumes"
    CODE_CHANGED = "code changed"


@dataclass(frozen=True)
class Piece:
    """One artifact. The cost is what is left to do, or else what it fills in the cache."""

    name: str
    asked_by: str  # the first row of a table to need it
    state: State
    cost: Cost
    folder: Path  # where it lies, or is to


@dataclass
class Plan:
    """All the runs of a table share one, so work that they have in common is listed once."""

    scratch: Path  # a temporary folder, for what must exist before the rest can be told, such as a split file
    asking: str = ""  # the row whose work is being added
    pieces: dict[Path, Piece] = field(default_factory=dict)  # by cache and cache key
    copies: dict[Path, int] = field(default_factory=dict)  # the bytes that each stage's output folder is to get
    scores: dict[Path, Metrics] = field(default_factory=dict)  # by those folders, of the test passes that are cached
    obstacles: dict[str, str] = field(default_factory=dict)  # by kind, why the run would stop although it can be listed
    unwritten_models: dict[Path, Any] = field(default_factory=dict)  # as in a Workspace
    remembered: dict[Any, Any] = field(default_factory=dict)  # what one run has read, for the others

    def memo(self, path: Path) -> FileMemo:
        if path not in self.remembered:
            self.remembered[path] = FileMemo(path, read_only=True)
        return self.remembered[path]


class DryCache(Cache):
    """It reads the cache, and gives the folder of missing work without making it."""

    is_dry = True

    def __init__(self, folder: Path, policy: CachePolicy, plan: Plan) -> None:
        super().__init__(folder, plan.scratch, policy)
        self.holds, self._plan = _NoHolds(), plan
        self.entries = plan.remembered.setdefault(("entries", folder), self.entries)

    def run(self, artifact: Artifact) -> Path:
        return self.piece(artifact).folder

    def piece(self, artifact: Artifact) -> Piece:
        place, pieces = self.folder / artifact.key, self._plan.pieces
        if place not in pieces:
            entry = None if self.is_forced(artifact) else self._find(artifact)
            state, cost = (State.CACHED, Cost(bytes=_bytes_in(entry))) if entry else self._left_to_do(artifact)
            pieces[place] = Piece(artifact.name, self._plan.asking, state, cost, entry or place)
        self.visited[artifact.name, artifact.key] = pieces[place].folder
        return pieces[place]

    def checksum(self, artifact: Artifact, name: str) -> str:
        """A file that is still to be made has none, so nothing that depends on it is found in the cache."""
        return super().checksum(artifact, name) if self.piece(artifact).state is State.CACHED else ""

    def require_little_redone(self, artifacts: Iterable[Artifact]) -> None:
        try:
            super().require_little_redone(artifacts)
        except UserError as error:
            self._plan.obstacles["changed code"] = str(error)  # the last one counts all the minutes

    def _find(self, artifact: Artifact) -> Path | None:
        """Work that is listed will be there by the time that later work asks. Each entry's files are checked once."""
        place, remembered = self.folder / artifact.key, self._plan.remembered
        if place in self._plan.pieces:
            return self._plan.pieces[place].folder
        if ("found", place) not in remembered:
            remembered["found", place] = super()._find(artifact)
        return remembered["found", place]

    def _left_to_do(self, artifact: Artifact) -> tuple[State, Cost]:
        self.require_little_redone([artifact])
        outdated = None if self.is_forced(artifact) else self._outdated(artifact)
        self._making.append((artifact, set()))
        for needed in artifact.needs:
            self.run(needed)
        cost = artifact.cost()
        self._making.pop()
        unfinished = outdated.folder if outdated and self._policy.reuses else self.folder / (artifact.key + UNFINISHED)
        with suppress(UserError):  # its record may be damaged
            if self._can_go_on(artifact, unfinished):
                steps, size = cost.steps - steps_saved(unfinished), cost.bytes - _bytes_in(unfinished)
                return State.RESUMES, replace(cost, steps=steps, bytes=max(size, 0))
        return State.CODE_CHANGED if outdated else State.TO_DO, cost


class _NoHolds(Holds):
    def add(self, *entries: Path) -> None:
        pass


def _bytes_in(folder: Path) -> int:
    """Without its curves and scratch, as in a Cost."""
    with suppress(FileNotFoundError):  # a run may have just renamed it
        files = [
            file for file in folder.rglob("*") if file.relative_to(folder).parts[0] not in (CURVES_FOLDER, SCRATCH)
        ]
        return sum(file.stat().st_size for file in files if file.is_file())
    return 0
