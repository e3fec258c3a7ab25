import logging
from pathlib import Path

from nicest.config import load_config
from nicest.demo.audit import audit_table
from nicest.logs import log_to_file
from nicest.pipeline import Pipeline
from nicest.tables import comparison_table

logger = logging.getLogger(__name__)


def run(config_file: Path | None, settings: list[str], skip_test: bool) -> None:
    cfg = load_config(config_file, settings)
    log_to_file(Path(cfg.OUTPUT_DIR) / "log.txt")
    pipeline = Pipeline(cfg)
    results = pipeline.run(test=not skip_test)

    tables = [comparison_table(results)] if results else []
    if pipeline.workspace.is_demo and "nice" in pipeline.stages:
        tables.append(
            audit_table(pipeline.workspace.data_folder, pipeline.workspace.data.train, pipeline.nice.cleaned())
        )
    for table in tables:
        logger.debug("\n%s", table)
        print(f"\n{table}")
