"""Scoring a model on a split."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nicest.build.reads import SCORING, model_settings
from nicest.cache import Stage
from nicest.checkpoints import load_detector, load_model
from nicest.config import settings_under
from nicest.models import MODEL_FILE, Model, SceneGraphModel
from nicest.terminal import HEADLINE
from nicest.workspace import Workspace
from sgg.evaluation.decoding import Decoding
from sgg.evaluation.evaluator import DetectorEvaluator, Evaluator, Metrics
from sgg.evaluation.predictions_file import predictions_writer
from sgg.files import write_json

METRICS_FILE = "metrics.json"


def load_for_testing(workspace: Workspace, path: Path) -> Model:
    """The checkpoint, in the model that the run's config describes."""
    load = load_model if workspace.cfg.MODEL.RELATION_ON else load_detector
    return load(path, workspace.data.vocabulary, workspace.cfg)


def score(
    workspace: Workspace, model: Model, split: str, predictions_path: Path | None = None, *, curve: bool = False
) -> Metrics:
    """With `curve`, the same pass also scores every trade-off."""
    data, test = workspace.data, workspace.cfg.TEST
    decoding = Decoding(workspace.predicate_counts, test.TRADE_OFF, test.LOGIT_ADJUSTMENT)
    evaluator: Evaluator | DetectorEvaluator = DetectorEvaluator(len(data.vocabulary.classes))
    points: dict[float, Evaluator] = {}
    if isinstance(model, SceneGraphModel):
        make = partial(Evaluator, model.task, data.train, workspace.groups, test.RELATION.IOU_THRESHOLD)
        evaluator, points = make(), {step / 10: make() for step in range(11 * curve)}

    with predictions_writer(predictions_path) if predictions_path else nullcontext() as save:
        for truth, raw in model.predict(workspace, split):
            predictions = decoding(raw)
            evaluator.add(truth, predictions)
            for trade_off, point in points.items():
                point.add(truth, replace(decoding, trade_off=trade_off)(raw))
            if save:
                save(truth, predictions)

    metrics = evaluator.metrics()
    metrics["protocol"] |= {"split": split, "data": data[split].fingerprint, "torch": version("torch")}
    metrics["protocol"] |= {"trade_off": test.TRADE_OFF, "logit_adjustment": test.LOGIT_ADJUSTMENT}
    if points:
        scored = {trade_off: point.metrics() for trade_off, point in points.items()}
        metrics["curve"] = [{"trade_off": t, **{key: point[key] for key in HEADLINE}} for t, point in scored.items()]
    return metrics


def scoring_stage(workspace: Workspace, trained: Stage, inputs: Mapping[str, Any]) -> Stage:
    """The test metrics of a training stage's model. `inputs` stands for the pixels or features that it reads."""

    def make(folder: Path) -> None:
        model = load_for_testing(workspace, workspace.cache.run(trained) / MODEL_FILE)
        metrics = score(workspace, model, workspace.test_split, curve=workspace.cfg.TEST.CURVE)
        metrics["protocol"]["seed"] = workspace.cfg.SEED
        write_json(folder / METRICS_FILE, metrics)

    recipe = {
        "model": trained.key,
        "split": workspace.test_split,
        "labels": workspace.data[workspace.test_split].fingerprint,
        "groups": workspace.groups.tolist(),
        **inputs,
        **model_settings(workspace.cfg),
        **settings_under(workspace.cfg, "TEST.CURVE", *SCORING),
    }
    return Stage(f"{trained.name}-test", recipe, make)
