"""The last step of a training under FEATURES.RESIDUAL."""

import logging

from nicest.config import Config
from nicest.model.frozen import StoredVectors, frozen_half_class
from nicest.model.models import SceneGraphModel
from nicest.run.regions import inference_on
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.engine.residual_fitting import fit_residual

logger = logging.getLogger(__name__)


def has_residual(cfg: Config) -> bool:
    return issubclass(frozen_half_class(cfg), StoredVectors) and cfg.FEATURES.RESIDUAL


def add_pixels(name: str, workspace: Workspace, model: SceneGraphModel) -> None:
    """Fit the model's residual, on the rank that saves it, and say what came of it. `name` is its stage's."""
    data, residual = workspace.data, model.relation.pixels
    assert residual
    if not len(data.val.relations):
        residual.clear()
        logger.warning("%s: the pixels are left out, since no validation image has a relation to judge them by", name)
        return
    on_train, on_val = (inference_on(workspace, model, split) for split in ("train", "val"))
    if distributed.is_main():
        gains = fit_residual(residual, on_train, data.train, on_val, data.val)
        for question, gain in zip(("which pairs are related", "which predicate holds"), gains, strict=True):
            verdict = f"count, and lower the validation loss by {gain:.2f}" if gain else "are left out: no sure gain"
            logger.info("%s: for %s, the pixels %s", name, question, verdict)
