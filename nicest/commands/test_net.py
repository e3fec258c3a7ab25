from pathlib import Path

from nicest.config import load_config
from nicest.logs import log_to_file
from nicest.models import load_model
from nicest.stages.scoring import METRICS_FILE, score
from nicest.tables import metrics_table
from nicest.workspace import Workspace
from sgg.engine.checkpoint import Checkpoint
from sgg.errors import UserError
from sgg.files import write_json


def run(config_file: Path | None, settings: list[str]) -> None:
    cfg = load_config(config_file, settings)
    if not cfg.MODEL.WEIGHT:
        raise UserError("no checkpoint is named; add MODEL.WEIGHT and its path to the command")
    checkpoint = Path(cfg.MODEL.WEIGHT)
    if not config_file:
        cfg = load_config(None, settings, base=Checkpoint.load(checkpoint).settings)
    log_to_file(Path(cfg.OUTPUT_DIR) / "log.txt")

    workspace = Workspace(cfg)
    model = load_model(checkpoint, workspace.data.vocabulary, cfg)
    predictions = workspace.output / "predictions.npz" if cfg.TEST.SAVE_PREDICTIONS else None
    metrics = score(workspace, model, "test", predictions)
    write_json(workspace.output / METRICS_FILE, metrics)
    print(metrics_table(metrics))
