import logging
from collections.abc import Sequence
from pathlib import Path

from nicest.build.registry import keys_used
from nicest.build.solver import step_count
from nicest.build.training import stages_of
from nicest.build.unused import keys_of_absent_parts, name_unread
from nicest.config import Config, load_config
from nicest.display.announcement import start_log
from nicest.display.demo_audit import audit_table
from nicest.display.report import write_report
from nicest.display.terminal import comparison_table, metrics_table
from nicest.model.frozen import frozen_half_class
from nicest.run.outputs import publish_samples, reserved
from nicest.run.pipeline import Pipeline, train_detector
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.errors import UserError

logger = logging.getLogger(__name__)


def run(config_file: Path | None, settings: list[str], skip_test: bool, force: list[str]) -> None:
    cfg = load_config(config_file, settings)
    _require_stages(cfg, force)
    start_log(Path(cfg.OUTPUT_DIR), cfg, config_file)
    with reserved(cfg):
        with keys_used() as used:
            workspace = Workspace(cfg, force)
            pipeline = Pipeline(workspace) if cfg.MODEL.RELATION_ON else None
        name_unread(cfg, settings, also=keys_of_absent_parts(used) if pipeline else ())
        steps = step_count(workspace.cfg, len(workspace.data.train))
        if "SOLVER.MAX_ITER" in settings[::2] and steps < cfg.SOLVER.MAX_ITER:
            logger.warning("SOLVER.MAX_EPOCHS ends training before SOLVER.MAX_ITER; set it to 0 to take every step")
        cleaned = None
        if pipeline:
            results = pipeline.run(test=not skip_test)
            tables = [comparison_table(results)] if results else []
            if "nice" in pipeline.stages:
                cleaned = pipeline.labels.folder()
                if workspace.is_demo:
                    tables.append(audit_table(workspace.data_folder, workspace.data.train, pipeline.labels.load()))
        else:
            results = train_detector(workspace, test=not skip_test)
            tables = list(map(metrics_table, results.values()))
        if workspace.is_demo:
            distributed.on_main(publish_samples, workspace)
        for table in tables:
            logger.debug("\n%s", table)
            print(f"\n{table}", flush=True)
        write_report(workspace, results, cleaned, workspace.output)


def _require_stages(cfg: Config, names: Sequence[str]) -> None:
    stages = stages_of(cfg)
    if cfg.MODEL.RELATION_ON and frozen_half_class(cfg).stores_features():
        stages.append("features")
    if unknown := [name for name in names if name not in stages]:
        raise UserError(f"--force takes a stage of this run ({', '.join(stages)}), not {unknown[0]!r}")
