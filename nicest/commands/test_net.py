import logging
import shutil
from pathlib import Path

from nicest.build.training import stages_of
from nicest.build.unused import name_unread
from nicest.compat.checkpoints import last_checkpoint
from nicest.config import Config, load_config
from nicest.config.loader import TESTING_WORK
from nicest.display.announcement import start_log
from nicest.display.terminal import metrics_table
from nicest.model.checkpoints import own_config
from nicest.run.file_names import MODEL_FILE, PREDICTIONS_FILE
from nicest.run.outputs import reserved
from nicest.run.scoring import load_for_testing, score
from nicest.run.training_outputs import publish_test, saved_config
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.config.node import keys_used
from sgg.errors import UserError

logger = logging.getLogger(__name__)


def run(config_file: Path | None, settings: list[str], skip_test: bool) -> None:
    """`skip_test` is accepted so that a training command line can be reused, and changes nothing."""
    cfg = load_config(config_file, settings, work=TESTING_WORK)
    saved = saved_config(Path(cfg.OUTPUT_DIR))
    if not config_file and not cfg.MODEL.WEIGHT and saved.exists():
        config_file = saved
        cfg = load_config(saved, ["OUTPUT_DIR", cfg.OUTPUT_DIR, "MODEL.WEIGHT", "", *settings], work=TESTING_WORK)
        _require_box_formats(load_config(saved, work=TESTING_WORK), cfg, settings[::2])
    checkpoint = Path(cfg.MODEL.WEIGHT) if cfg.MODEL.WEIGHT else _last_in_output(cfg)
    if not config_file:
        cfg = own_config(checkpoint, settings)
    start_log(Path(cfg.OUTPUT_DIR), cfg, config_file or checkpoint)
    logger.info("testing %s", checkpoint)

    with reserved(cfg), keys_used() as used:
        workspace = Workspace(cfg, tested=checkpoint)
        model, tested = load_for_testing(workspace, checkpoint), workspace.output / ".testing"
        distributed.on_main(lambda: shutil.rmtree(tested, ignore_errors=True))  # a killed pass may have left it
        metrics = score(workspace, model, tested, tested / PREDICTIONS_FILE if cfg.TEST.SAVE_PREDICTIONS else None)
        distributed.on_main(publish_test, tested, workspace.output)
    name_unread(settings, {*used, "MODEL.WEIGHT"})
    print(metrics_table(metrics))


def _require_box_formats(saved: Config, cfg: Config, given: list[str]) -> None:
    """A format that was declared for the run's own files may or may not be that of other files."""
    for files, key in (("DIR", "BOX_FORMAT"), ("DETECTIONS", "DETECTIONS_BOX_FORMAT")):
        are_others = Path(saved.DATASETS[files]).resolve() != Path(cfg.DATASETS[files]).resolve()
        if are_others and saved.DATASETS[key] and f"DATASETS.{key}" not in given:
            raise UserError(
                f"the run declared DATASETS.{key} {saved.DATASETS[key]} for other files than {cfg.DATASETS[files]}; "
                f"add DATASETS.{key} and these files' format to the command"
            )


def _last_in_output(cfg: Config) -> Path:
    """The model of the config's last stage, or the one that the reference wrote last."""
    output = Path(cfg.OUTPUT_DIR)
    ours, theirs = output / stages_of(cfg)[-1] / MODEL_FILE, last_checkpoint(output)
    if theirs and ours.exists():
        raise UserError(f"{output} has both {ours} and {theirs}; name one in MODEL.WEIGHT")
    if not theirs and not ours.exists():
        raise UserError(
            f"MODEL.WEIGHT names no checkpoint, and there is neither {ours} nor a last_checkpoint in {output}"
        )
    return theirs or ours
