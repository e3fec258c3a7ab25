import logging
from pathlib import Path

from nice.record import load_labels
from nicest.api.training import plan_training, run_training
from nicest.config import load_config
from nicest.display.announcement import start_log
from nicest.display.demo_audit import audit_table
from nicest.display.plan import printed_plan
from nicest.display.terminal import comparison_table, metrics_table
from nicest.run.file_names import LABELS_FILE

logger = logging.getLogger(__name__)


def run(
    config_file: Path | None, settings: list[str], skip_test: bool, force: list[str], reuse: bool, dry_run: bool = False
) -> None:
    cfg = load_config(config_file, settings)
    start_log(None if dry_run else Path(cfg.OUTPUT_DIR), cfg, config_file)
    if dry_run:
        with printed_plan(Path(cfg.OUTPUT_DIR)) as plan:
            plan_training(plan, cfg, skip_test=skip_test, force=force, reuse=reuse)
        return
    results, workspace, cleaned = run_training(cfg, skip_test=skip_test, force=force, reuse=reuse)
    tables = (
        [comparison_table(results)] if results and cfg.MODEL.RELATION_ON else [*map(metrics_table, results.values())]
    )
    if workspace.is_demo and cleaned:
        train = workspace.data.train
        tables.append(audit_table(workspace.data_folder, train, load_labels(cleaned / LABELS_FILE, train)))
    for table in tables:
        logger.debug("\n%s", table)
        print(f"\n{table}", flush=True)
