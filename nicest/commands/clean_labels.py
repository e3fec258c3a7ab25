from pathlib import Path

from nice.decisions import Decisions, read_decisions
from nicest.build.unused import name_unread
from nicest.config import load_config
from nicest.display.announcement import start_log
from nicest.display.report import write_page
from nicest.run.cleaned import Cleaned, documents_of, publish_export
from nicest.run.file_names import REPORT_FILE, RESULTS_FILE
from nicest.run.outputs import reserved
from nicest.run.pipeline import cache_policy, training_of
from nicest.run.stages.cleaning import CleanedLabels
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.config.node import keys_used
from sgg.data.readers.split_file import source_of
from sgg.errors import UserError

_DEFAULT_RECIPE = Path("configs/boxes/judge.yaml")
_CLEANING = {"PIPELINE.STAGES": ["nice"], "MODEL.RELATION_ON": True}


def run(config_file: Path | None, decisions: list[Path], settings: list[str], force: list[str], reuse: bool) -> None:
    config_file = config_file or _DEFAULT_RECIPE
    cfg = load_config(config_file, settings, fixed=_CLEANING)
    start_log(Path(cfg.OUTPUT_DIR), cfg, config_file)
    with reserved(cfg):
        with keys_used() as used:
            workspace = Workspace(cfg, cache_policy(cfg, force, reuse))
            judged = CleanedLabels(training_of(workspace)).judged
        name_unread(settings[::2], used)
        folder = workspace.output / "cleaned"
        if folder.resolve() in (workspace.data_folder.resolve(), source_of(workspace.data_folder).resolve()):
            raise UserError(f"this run would overwrite {folder}, which it reads; choose another OUTPUT_DIR")
        decided = read_decisions(decisions, documents_of(workspace)["train"]) if decisions else None
        evidence = workspace.cache.run(judged)
        distributed.on_main(_publish, workspace, evidence, decided, folder)
    print(f"{folder} holds the cleaned data set, and serves as DATASETS.DIR")


def _publish(workspace: Workspace, evidence: Path, decisions: Decisions | None, folder: Path) -> None:
    # A training run in the same folder keeps its own report.
    report_folder = folder if (workspace.output / RESULTS_FILE).exists() else workspace.output
    documents = documents_of(workspace)
    cleaned = Cleaned.load(evidence, documents["train"], decisions)
    publish_export(cleaned, documents, folder, report=report_folder / REPORT_FILE)
    if workspace.cfg.REPORT:
        write_page(workspace, {}, cleaned, report_folder)
