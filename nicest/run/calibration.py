"""Fitting what turns a model's scores into chances, on the validation split."""

from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from nicest.build.inputs import parts_inputs, shared_settings
from nicest.config import Work
from nicest.dependencies.artifact import Artifact
from nicest.dependencies.source_code import code_of
from nicest.model.checkpoints import load_model
from nicest.run.file_names import CALIBRATION_FILE, MODEL_FILE
from nicest.run.regions import region_source
from nicest.run.training import Training
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.evaluation.calibration import Calibration, outcomes_of
from sgg.files import write_json
from sgg.tasks import Task

_MOST_IMAGES = 1000  # plenty for three numbers


def calibration_of(training: Training, trained: Artifact) -> Artifact:
    """Of the model that a stage has trained."""
    workspace, cfg = training.workspace, training.cfg
    checkpoint, work = workspace.cache.run(trained) / MODEL_FILE, Work.INFERENCE | Work.PREDICTING
    inputs = {
        "model": trained,
        "weights": workspace.cache.checksum(trained, MODEL_FILE),
        "val labels": workspace.data.val.fingerprint,
        "TEST.RELATION.IOU_THRESHOLD": cfg.TEST.RELATION.IOU_THRESHOLD,
        **shared_settings(cfg, work),
        **parts_inputs(cfg, training.usage, work),
        **training.regions_inputs("val"),
        "code": code_of(calibration_of, without=["sgg.detector"]),
    }
    for decoding in ("TEST.TRADE_OFF", "TEST.LOGIT_ADJUSTMENT"):  # it is fitted to undecoded probabilities
        del inputs[decoding]
    return Artifact(f"{trained.name}-calibration", inputs, partial(_calibrate, workspace, checkpoint), trained.stage)


def _calibrate(workspace: Workspace, checkpoint: Path, folder: Path) -> None:
    cfg, val = workspace.cfg, workspace.data.val
    model = load_model(checkpoint, val.vocabulary, cfg).to(workspace.runtime.device)
    task = Task.PREDCLS if model.trusts_its_objects else model.task
    inference = model.inference(region_source(workspace, model.frozen, "val", task), workspace.runtime)
    images = val.select(np.arange(min(len(val), _MOST_IMAGES)))
    batches = inference.measure(images, partial(outcomes_of, iou_threshold=cfg.TEST.RELATION.IOU_THRESHOLD))
    calibration = Calibration.fit(chain.from_iterable(batches))
    distributed.on_main(lambda: write_json(folder / CALIBRATION_FILE, vars(calibration)))
