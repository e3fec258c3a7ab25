"""A table's dry run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nicest.config import Config, changed
from nicest.run.dry_run import DryPipeline, DryWorkspace
from nicest.run.pipeline import Pipeline
from nicest.run.plan import Plan
from nicest.run.workspace import Workspace
from nicest.tables.runner import Runner
from nicest.tables.search import on_validation, winner_of
from nicest.tables.spec import Row
from sgg.data.dataset import Dataset
from sgg.data.file_memo import FileMemo
from sgg.evaluation.evaluator import Metrics
from sgg.tasks import Task


@dataclass(frozen=True)
class DryRunner(Runner):
    plan: Plan = field(kw_only=True)
    _moved: dict[Path, Path] = field(default_factory=dict, init=False)  # where the OOD split is written instead

    def add(self, row: Row, task: Task, seeds: Sequence[int], pick: str, label: str) -> None:
        """Add a row's work to the plan. Until all of a grid is scored, its first candidate stands for the winner."""

        def run_seeds(one: Row, *, with_model: bool) -> list[Metrics]:
            runs = []
            for seed in seeds:
                self.plan.asking = label + (f", {one.point}" if one.grid else "") + f", seed {seed}" * (len(seeds) > 1)
                runs.append(self.plan.scores.get(self.run(one, task, seed, with_model=with_model), {}))
            return runs

        if row.grid:
            tried = [(one, run_seeds(on_validation(one), with_model=False)) for one in row.candidates()]
            row = winner_of(tried, pick) if all(all(runs) for _, runs in tried) else tried[0][0]
        run_seeds(row, with_model=True)

    def workspace(self, cfg: Config) -> Workspace:
        if moved := self._moved.get(Path(cfg.DATASETS.DIR)):
            cfg = changed(cfg, {"DATASETS.DIR": str(moved)})
        return DryWorkspace(cfg, self.policy, self.plan)

    def pipeline(self, workspace: Workspace, *, test: bool) -> Pipeline:
        return DryPipeline(workspace, test=test)

    def _open_memo(self, path: Path) -> FileMemo:
        return self.plan.memo(path)

    def _make_ood_split(self, folder: Path) -> dict[str, Dataset]:
        self._moved[folder] = self.plan.scratch / folder.name
        return super()._make_ood_split(self._moved[folder])
