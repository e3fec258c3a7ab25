"""What `test_net` and `nicest.test` do."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from nicest.build.training import stages_of
from nicest.compat.checkpoints import last_checkpoint
from nicest.config import Config, load_config
from nicest.config.loader import TESTING_WORK, Source, as_options, source_of, with_source
from nicest.model.checkpoints import named_checkpoint, own_config
from nicest.run.file_names import MODEL_FILE, PREDICTIONS_FILE
from nicest.run.outputs import reserved
from nicest.run.scoring import load_for_testing, score
from nicest.run.training_outputs import publish_test, saved_config
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.config import settings_under
from sgg.errors import UserError
from sgg.evaluation.evaluator import Metrics

logger = logging.getLogger(__name__)


def choose_checkpoint(cfg: Config) -> tuple[Config, Path]:
    """The checkpoint to test, and its config. Without a config file that is its run's, or the one that it carries."""
    source, saved = source_of(cfg), saved_config(Path(cfg.OUTPUT_DIR))
    options = as_options(settings_under(cfg, *source.keys))
    if not source.file and not cfg.MODEL.WEIGHT and saved.exists():
        cfg = load_config(saved, ["OUTPUT_DIR", cfg.OUTPUT_DIR, "MODEL.WEIGHT", "", *options], work=TESTING_WORK)
        _require_box_formats(load_config(saved, work=TESTING_WORK), cfg, source.keys)
        source = Source(saved, source.keys)
    is_recipes_start = cfg.MODEL.WEIGHT == "starter" and "MODEL.WEIGHT" not in source.keys  # and so not its result
    checkpoint = named_checkpoint(cfg) if cfg.MODEL.WEIGHT and not is_recipes_start else _last_in_output(cfg)
    return with_source(cfg if source.file else own_config(checkpoint, options), source), checkpoint


def run_test(cfg: Config, checkpoint: Path) -> Metrics:
    logger.info("testing %s", checkpoint)
    with reserved(cfg):
        workspace = Workspace(cfg, tested=checkpoint)
        model, tested = load_for_testing(workspace, checkpoint), workspace.output / ".testing"
        distributed.on_main(lambda: shutil.rmtree(tested, ignore_errors=True))  # a killed pass may have left it
        metrics = score(workspace, model, tested, tested / PREDICTIONS_FILE if cfg.TEST.SAVE_PREDICTIONS else None)
        distributed.on_main(publish_test, tested, workspace.output)
    return metrics


def _require_box_formats(saved: Config, cfg: Config, given: Sequence[str]) -> None:
    """A format that was declared for the run's own files may or may not be that of other files."""
    for files, key in (("DIR", "BOX_FORMAT"), ("DETECTIONS", "DETECTIONS_BOX_FORMAT")):
        are_others = Path(saved.DATASETS[files]).resolve() != Path(cfg.DATASETS[files]).resolve()
        if are_others and saved.DATASETS[key] and f"DATASETS.{key}" not in given:
            raise UserError(
                f"the run declared DATASETS.{key} {saved.DATASETS[key]} for other files than {cfg.DATASETS[files]}; "
                f"add DATASETS.{key} and these files' format to the settings"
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
