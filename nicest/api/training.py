"""What `train_net` and `nicest.train` do."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nicest.build.solver import step_count
from nicest.build.unused import name_unread
from nicest.config.loader import source_of
from nicest.display.report import write_report
from nicest.run.dry_run import DryPipeline, DryWorkspace
from nicest.run.outputs import publish_samples, reserved
from nicest.run.pipeline import Pipeline, cache_policy
from nicest.run.plan import Plan
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.config import Config, Work
from sgg.config.node import keys_used
from sgg.evaluation.evaluator import Metrics

_READ_BY_VALIDATION = Work.VALIDATION | Work.PREDICTING | Work.INFERENCE

logger = logging.getLogger(__name__)


class Finished(NamedTuple):
    results: dict[str, Metrics]  # by stage
    workspace: Workspace
    cleaned: Path | None  # the folder of the cleaning that a stage trained on


def run_training(cfg: Config, *, skip_test: bool, force: Sequence[str], reuse: bool) -> Finished:
    policy = cache_policy(cfg, force, reuse)
    with reserved(cfg):
        with keys_used() as used:
            workspace = Workspace(cfg, policy)
            pipeline = Pipeline(workspace, test=not skip_test)
        _warn_of_idle_settings(cfg, workspace, used)
        results = pipeline.run()
        cleaned = pipeline.cleaned_labels()
        if workspace.is_demo:
            distributed.on_main(publish_samples, workspace)
        write_report(workspace, results, cleaned, workspace.output)
    return Finished(results, workspace, cleaned)


def plan_training(plan: Plan, cfg: Config, *, skip_test: bool, force: Sequence[str], reuse: bool) -> None:
    """Check what `run_training` would before it trains, and add its work to the plan."""
    with keys_used() as used:
        workspace = DryWorkspace(cfg, cache_policy(cfg, force, reuse), plan)
        pipeline = DryPipeline(workspace, test=not skip_test)
    _warn_of_idle_settings(cfg, workspace, used)
    pipeline.run()


def _warn_of_idle_settings(cfg: Config, workspace: Workspace, used: set[str]) -> None:
    given = source_of(cfg).keys
    name_unread(given, used, Work.RUNNING | _READ_BY_VALIDATION)
    if "SOLVER.MAX_ITER" in given and step_count(workspace.cfg, len(workspace.data.train)) < cfg.SOLVER.MAX_ITER:
        logger.warning("SOLVER.MAX_EPOCHS ends training before SOLVER.MAX_ITER; set it to 0 to take every step")
