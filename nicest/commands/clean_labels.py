from pathlib import Path

from nicest.config import changed, load_config
from nicest.file_names import RESULTS_FILE
from nicest.logs import log_to_file
from nicest.outputs import publish_cleaned, reserved
from nicest.pipeline import Pipeline
from nicest.report import write_report
from nicest.workspace import Workspace
from sgg import ranks
from sgg.errors import UserError


def run(config_file: Path | None, settings: list[str]) -> None:
    cfg = changed(load_config(config_file, settings), {"PIPELINE.STAGES": ["nice"], "MODEL.RELATION_ON": True})
    log_to_file(Path(cfg.OUTPUT_DIR) / "log.txt")
    with reserved(cfg):
        workspace = Workspace(cfg)
        folder = workspace.output / "cleaned"
        if folder.resolve() == workspace.data_folder.resolve():
            raise UserError(f"this run would overwrite {folder}, which it reads; choose another OUTPUT_DIR")
        pipeline = Pipeline(workspace)
        evidence = pipeline.clean()
        ranks.on_main(lambda: publish_cleaned(workspace, folder, pipeline.nice.cleaned(), evidence))
        # A training run in the same folder keeps its own report.
        trained = (workspace.output / RESULTS_FILE).exists()
        write_report(workspace, {}, evidence, folder if trained else workspace.output)
    print(f"{folder} holds the cleaned data set, and serves as DATASETS.DIR")
