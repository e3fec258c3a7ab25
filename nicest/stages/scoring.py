"""Scoring a model on a split."""

from collections.abc import Mapping
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nicest.build.reads import model_settings
from nicest.cache import Stage
from nicest.checkpoints import load_detector, load_model
from nicest.config import settings_under
from nicest.models import MODEL_FILE, Model, SceneGraphModel
from nicest.workspace import Workspace
from sgg.evaluation.evaluator import DetectorEvaluator, Evaluator, Metrics
from sgg.evaluation.predictions_file import predictions_writer
from sgg.files import write_json

METRICS_FILE = "metrics.json"


def load_for_testing(workspace: Workspace, path: Path) -> Model:
    """The checkpoint, in the model that the run's config describes."""
    load = load_model if workspace.cfg.MODEL.RELATION_ON else load_detector
    return load(path, workspace.data.vocabulary, workspace.cfg)


def score(workspace: Workspace, model: Model, split: str, predictions_path: Path | None = None) -> Metrics:
    data = workspace.data
    evaluator: Evaluator | DetectorEvaluator = DetectorEvaluator(len(data.vocabulary.classes))
    if isinstance(model, SceneGraphModel):
        evaluator = Evaluator(model.task, data.train, workspace.groups, workspace.cfg.TEST.RELATION.IOU_THRESHOLD)
    with predictions_writer(predictions_path) if predictions_path else nullcontext() as save:
        for truth, predictions in model.predict(workspace, split):
            evaluator.add(truth, predictions)
            if save:
                save(truth, predictions)
    metrics = evaluator.metrics()
    metrics["protocol"] |= {"split": split, "data": data[split].fingerprint, "torch": version("torch")}
    return metrics


def scoring_stage(workspace: Workspace, trained: Stage, inputs: Mapping[str, Any]) -> Stage:
    """The test metrics of a training stage's model. `inputs` stands for the pixels or features that it reads."""

    def make(folder: Path) -> None:
        metrics = score(
            workspace, load_for_testing(workspace, workspace.cache.run(trained) / MODEL_FILE), workspace.test_split
        )
        metrics["protocol"]["seed"] = workspace.cfg.SEED
        write_json(folder / METRICS_FILE, metrics)

    recipe = {
        "model": trained.key,
        "split": workspace.test_split,
        "labels": workspace.data[workspace.test_split].fingerprint,
        "groups": workspace.groups.tolist(),
        **inputs,
        **model_settings(workspace.cfg),
        **settings_under(workspace.cfg, "TEST.RELATION.IOU_THRESHOLD"),
    }
    return Stage(f"{trained.name}-test", recipe, make)
