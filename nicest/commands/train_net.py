import logging
from pathlib import Path

from nicest.config import load_config
from nicest.demo.audit import audit_table
from nicest.logs import log_to_file
from nicest.pipeline import Pipeline, train_detector
from nicest.terminal import comparison_table, metrics_table
from nicest.workspace import Workspace

logger = logging.getLogger(__name__)


def run(config_file: Path | None, settings: list[str], skip_test: bool) -> None:
    cfg = load_config(config_file, settings)
    log_to_file(Path(cfg.OUTPUT_DIR) / "log.txt")
    workspace = Workspace(cfg)
    if not cfg.MODEL.RELATION_ON:
        _show([metrics_table(metrics) for metrics in train_detector(workspace, test=not skip_test).values()])
        return
    pipeline = Pipeline(workspace)
    results = pipeline.run(test=not skip_test)
    _show([comparison_table(results)] if results else [])
    if workspace.is_demo and "nice" in pipeline.stages:
        _show([audit_table(workspace.data_folder, workspace.data.train, pipeline.nice.cleaned())])


def _show(tables: list[str]) -> None:
    for table in tables:
        logger.debug("\n%s", table)
        print(f"\n{table}")
