"""Scoring a model on a split."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from nicest.build.data import build_decoding, build_metrics
from nicest.build.detector import build_resizer
from nicest.build.inputs import parts_inputs, shared_settings
from nicest.build.relation import task_of
from nicest.compat.checkpoints import is_reference_checkpoint
from nicest.config import Config, Work
from nicest.dependencies.artifact import Artifact, Cost, Inputs
from nicest.dependencies.source_code import code_of
from nicest.model.checkpoints import load_detector, load_model
from nicest.model.models import DetectorModel, Model, SceneGraphModel
from nicest.run.file_names import HITS_FILE, METRICS_FILE, MODEL_FILE, PREDICTIONS_FILE, SAMPLES_FILE
from nicest.run.provenance import provenance
from nicest.run.records import Record, read_record
from nicest.run.regions import inference_on
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.data.annotations import Annotations
from sgg.engine.checkpoint import Checkpoint
from sgg.engine.detection import detect
from sgg.evaluation.box_precision import BoxPrecision
from sgg.evaluation.details import Details
from sgg.evaluation.evaluator import Evaluator, Metrics
from sgg.evaluation.metric import Combined
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.predictions_file import predictions_writer
from sgg.files import write_json
from sgg.registry import Usage, usage_recorded
from sgg.tasks import Task

T = TypeVar("T")

_TESTING = Work.INFERENCE | Work.PREDICTING | Work.SCORING
_DETECTOR_ALONE = ("sgg.detector", "sgg.engine.detection")  # a frozen half that has one brings its code itself


def load_for_testing(workspace: Workspace, path: Path) -> Model:
    """The checkpoint, in the model that the run's config describes."""
    load = load_model if workspace.cfg.MODEL.RELATION_ON else load_detector
    model = load(path, workspace.data.vocabulary, workspace.cfg)
    saved = None if is_reference_checkpoint(path) else Checkpoint.load(path)
    if saved and saved.weights.keys() == model.state_dict().keys():  # and not only the detector of a relation model
        model.effort = saved.effort
    return model


def validation_metrics(workspace: Workspace, model: Model) -> Metrics:
    evaluator = _evaluator(workspace, model.cfg, extras=False)
    decoding = build_decoding(workspace.cfg, workspace.predicate_counts)
    for measured in _measured(workspace, model, "val", lambda truth, raw: evaluator.measure(truth, decoding(raw))):
        evaluator.record(measured)
    return distributed.on_main(evaluator.metrics)


def validation_inputs(workspace: Workspace, cfg: Config, usage: Usage) -> Inputs:
    """What the validation metrics of a model of these parts depend on, beside its weights and its regions."""
    with usage_recorded() as of_metrics:
        _evaluator(workspace, cfg, extras=False)
    return {
        **shared_settings(cfg, Work.VALIDATION | _TESTING),
        **parts_inputs(cfg, usage | of_metrics, _TESTING),
        "code of validation": code_of(validation_metrics),
    }


def score(
    workspace: Workspace,
    model: Model,
    folder: Path,
    predictions_path: Path | None = None,
    *,
    made_by: Record | None = None,
) -> Metrics:
    """One pass over the test split. Its metrics, and a relation model's hits and sample graphs, go into `folder`."""
    cfg, split, overlap = workspace.cfg, workspace.test_split, workspace.test_overlap
    decoding = build_decoding(cfg, workspace.predicate_counts)
    evaluator, details = _evaluator(workspace, cfg, extras=True), None
    if isinstance(main := evaluator.main, Evaluator) and len(workspace.data[split].relations):
        details = Details(workspace.data[split], main.rules, decoding)

    def measure(truth: Annotations, raw: Predictions) -> tuple[Any, Any, Any]:
        """On every rank. The predictions themselves go to rank 0 only if they are to be saved."""
        of_details = details.measure(truth, raw) if details else None
        predictions = decoding(raw)
        return of_details, evaluator.measure(truth, predictions), (truth, predictions) if predictions_path else None

    protocol = provenance(workspace.data, split) | {"seed": cfg.SEED}
    protocol |= {"trade_off": cfg.TEST.TRADE_OFF, "logit_adjustment": cfg.TEST.LOGIT_ADJUSTMENT}
    of_file = protocol | {"settings": {"DATASETS.NUM_VAL_IMAGES": len(workspace.data.val)}}
    path = predictions_path if distributed.is_main() else None
    with predictions_writer(path, of_file) if path else nullcontext() as save:
        for of_details, of_metrics, batch in _measured(workspace, model, split, measure):
            if details:
                details.record(of_details)
            evaluator.record(of_metrics)
            if save:
                save(*batch)

    def finish() -> Metrics:
        metrics = vars(model.effort) | evaluator.metrics()
        metrics["protocol"] |= protocol | {"settings": model.settings} | overlap
        if made_by:
            metrics["protocol"]["training"] = {"key": made_by.key, **made_by.recipe}
        if details:
            metrics["curve"] = details.curve()
            details.hits(cfg.TEST.TRADE_OFF).save(folder / HITS_FILE, **vars(details.misses()))
            write_json(folder / SAMPLES_FILE, {image: vars(graph) for image, graph in details.samples.items()}, None)
        write_json(folder / METRICS_FILE, metrics)
        return metrics

    return distributed.on_main(finish)


def scoring_inputs(workspace: Workspace, usage: Usage) -> Inputs:
    """What the test pass of a model of these parts depends on, beside its weights and its regions."""
    with usage_recorded() as of_metrics:
        _evaluator(workspace, workspace.cfg, extras=True)
    return {
        "split": workspace.test_split,
        "labels": workspace.data[workspace.test_split].fingerprint,
        "images trained on": workspace.test_overlap,
        "saves predictions": workspace.cfg.TEST.SAVE_PREDICTIONS,
        "groups": workspace.groups.tolist(),
        **shared_settings(workspace.cfg, _TESTING | Work.EXTRA_METRICS),
        **parts_inputs(workspace.cfg, usage | of_metrics, _TESTING),
    }


def test_pass(workspace: Workspace, trained: Artifact, inputs: Inputs) -> Artifact:
    """Of a stage's model. `inputs` are the scoring's, with those of the regions."""
    checkpoint = workspace.cache.run(trained) / MODEL_FILE
    code = code_of(score, without=_DETECTOR_ALONE if workspace.cfg.MODEL.RELATION_ON else ())
    # A model that is trained again on other devices has the same cache key, but can have other weights.
    inputs = {"model": trained, "weights": workspace.cache.checksum(trained, MODEL_FILE), **inputs, "code": code}
    make, cost = partial(_test, workspace, checkpoint), partial(_cost_of_test, workspace)
    return Artifact(f"{trained.name}-test", inputs, make, trained.stage, cost)


def _cost_of_test(workspace: Workspace) -> Cost:
    """Only saved predictions are large: each pair's two rows and its scores."""
    cfg, split = workspace.cfg, workspace.data[workspace.test_split]
    if not (cfg.TEST.SAVE_PREDICTIONS and cfg.MODEL.RELATION_ON):
        return Cost()
    detects = task_of(cfg) is Task.SGDET
    boxes = [cfg.MODEL.ROI_HEADS.DETECTIONS_PER_IMG] * len(split) if detects else split.object_counts.tolist()
    return Cost(bytes=sum(count * (count - 1) for count in boxes) * (16 + 4 * len(split.vocabulary.predicates)))


def _test(workspace: Workspace, checkpoint: Path, folder: Path) -> None:
    predictions = folder / PREDICTIONS_FILE if workspace.cfg.TEST.SAVE_PREDICTIONS else None
    model = load_for_testing(workspace, checkpoint)
    score(workspace, model, folder, predictions, made_by=read_record(checkpoint.parent))


def _measured(
    workspace: Workspace, model: Model, split: str, measure: Callable[[Annotations, Predictions], T]
) -> Iterator[T]:
    """Each rank predicts and measures its own batches. Rank 0 gets the results, in the split's order."""
    if isinstance(model, SceneGraphModel):
        regions = workspace.test_regions if split == workspace.test_split else split
        return inference_on(workspace, model, regions).measure(workspace.data[split], measure)
    assert isinstance(model, DetectorModel)
    detector = model.detector.to(workspace.runtime.device)
    return detect(detector, workspace.data[split], build_resizer(model.cfg, training=False), workspace.runtime, measure)


def _evaluator(workspace: Workspace, cfg: Config, *, extras: bool) -> Combined:
    if not cfg.MODEL.RELATION_ON:
        return Combined(BoxPrecision(len(workspace.data.vocabulary.classes)), [])
    return build_metrics(cfg, task_of(cfg), workspace.data.train, workspace.groups, extras=extras)
