import logging
from pathlib import Path

from nice.record import load_labels
from nicest.build.solver import step_count
from nicest.build.unused import name_unread
from nicest.config import load_config
from nicest.display.announcement import start_log
from nicest.display.demo_audit import audit_table
from nicest.display.report import write_report
from nicest.display.terminal import comparison_table, metrics_table
from nicest.run.file_names import LABELS_FILE
from nicest.run.outputs import publish_samples, reserved
from nicest.run.pipeline import Pipeline, cache_policy
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.config import Work
from sgg.config.node import keys_used

logger = logging.getLogger(__name__)


def run(config_file: Path | None, settings: list[str], skip_test: bool, force: list[str], reuse: bool) -> None:
    cfg = load_config(config_file, settings)
    policy = cache_policy(cfg, force, reuse)
    start_log(Path(cfg.OUTPUT_DIR), cfg, config_file)
    with reserved(cfg):
        with keys_used() as used:
            workspace = Workspace(cfg, policy)
            pipeline = Pipeline(workspace, test=not skip_test)
        name_unread(settings, used, Work.RUNNING | Work.VALIDATION | Work.PREDICTING | Work.INFERENCE)
        steps = step_count(workspace.cfg, len(workspace.data.train))
        if "SOLVER.MAX_ITER" in settings[::2] and steps < cfg.SOLVER.MAX_ITER:
            logger.warning("SOLVER.MAX_EPOCHS ends training before SOLVER.MAX_ITER; set it to 0 to take every step")
        results = pipeline.run()
        cleaned = pipeline.cleaned_labels()
        if cfg.MODEL.RELATION_ON:
            tables = [comparison_table(results)] if results else []
        else:
            tables = list(map(metrics_table, results.values()))
        if workspace.is_demo:
            train = workspace.data.train
            if cleaned:
                tables.append(audit_table(workspace.data_folder, train, load_labels(cleaned / LABELS_FILE, train)))
            distributed.on_main(publish_samples, workspace)
        for table in tables:
            logger.debug("\n%s", table)
            print(f"\n{table}", flush=True)
        write_report(workspace, results, cleaned, workspace.output)
