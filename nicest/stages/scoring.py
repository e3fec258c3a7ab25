"""Scoring a model on a split."""

from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path

from nicest.cache import Stage
from nicest.config import settings_under
from nicest.frozen import FrozenHalf
from nicest.models import MODEL_FILE, SceneGraphModel, load_model
from nicest.workspace import Workspace
from sgg.evaluation.evaluator import Evaluator, Metrics
from sgg.evaluation.predictions_file import predictions_writer
from sgg.files import write_json

METRICS_FILE = "metrics.json"


def score(workspace: Workspace, model: SceneGraphModel, split: str, predictions_path: Path | None = None) -> Metrics:
    data, threshold = workspace.data, workspace.cfg.TEST.RELATION.IOU_THRESHOLD
    evaluator = Evaluator(model.task, data.train, workspace.groups, threshold)
    with predictions_writer(predictions_path) if predictions_path else nullcontext() as save:
        for truth, predictions in model.on(workspace, split).predict(data[split]):
            evaluator.add(truth, predictions)
            if save:
                save(truth, predictions)
    metrics = evaluator.metrics()
    metrics["protocol"] |= {
        "split": split,
        "data": data[split].fingerprint,
        "seed": model.cfg.SEED,
        "torch": version("torch"),
    }
    return metrics


def scoring_stage(workspace: Workspace, frozen: FrozenHalf, trained: Stage) -> Stage:
    """The test metrics of a training stage's model."""

    def make(folder: Path) -> None:
        model = load_model(workspace.cache.run(trained) / MODEL_FILE, workspace.data.vocabulary, workspace.cfg)
        write_json(folder / METRICS_FILE, score(workspace, model, "test"))

    recipe = {
        "model": trained.key,
        "test labels": workspace.data.test.fingerprint,
        "test features": frozen.key(workspace, "test"),
        "groups": workspace.groups.tolist(),
        **settings_under(workspace.cfg, "TEST.RELATION"),
    }
    return Stage(f"{trained.name}-test", recipe, make)
