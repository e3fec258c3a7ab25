from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from nicest.build.data import build_decoding, build_metrics, predicate_groups, read_data, split_to_score
from nicest.build.unused import all_of_them_read
from nicest.config import Config, changed, load_config
from nicest.config.loader import WITHOUT_TORCH
from nicest.display.terminal import metrics_table
from nicest.run.file_names import METRICS_FILE, PREDICTIONS_FILE
from nicest.run.output_folder import require_replaceable
from nicest.run.provenance import provenance
from nicest.run.trained_on import TrainedOn
from sgg.data.annotations import Annotations
from sgg.data.dataset import Dataset
from sgg.data.matched_objects import MatchedObjects
from sgg.data.statistics import predicate_counts
from sgg.errors import UserError
from sgg.evaluation.decoding import Decoding
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.predictions_file import read_predictions, read_protocol
from sgg.files import read_json, write_json
from sgg.tasks import Task

Batches = Iterator[tuple[Annotations, Predictions]]

_DECODING = {"trade_off": "TEST.TRADE_OFF", "logit_adjustment": "TEST.LOGIT_ADJUSTMENT"}


def run(dataset: Path, predictions: Path, task: str, output: Path | None, settings: list[str]) -> None:
    require_replaceable(output, rb'\n "protocol": {', "--output")
    of_run = _protocol_of_the_run(predictions)
    as_saved = {key: of_run[name] for name, key in _DECODING.items() if name in of_run}
    cfg = load_config(None, settings, as_saved, parts=WITHOUT_TORCH)
    with all_of_them_read(settings, "evaluate"):
        data, split = _data_of_the_run(cfg, dataset, of_run), cfg.DATASETS.TO_TEST or "test"
        images, counts = split_to_score(data, split, dataset), predicate_counts(data.train)
        evaluator = build_metrics(cfg, Task(task), data.train, predicate_groups(cfg, data, counts))
        decoding = {"trade_off": cfg.TEST.TRADE_OFF, "logit_adjustment": cfg.TEST.LOGIT_ADJUSTMENT}
        overlap = TrainedOn.of(cfg, data.train, {}).overlap(cfg, data, split)
    unanswered, matched = 0, MatchedObjects()
    for truth, batch in _decoded(read_predictions(predictions, images, Task(task)), cfg, data.train, of_run):
        evaluator.add(truth, batch)
        unanswered += int(((batch.object_counts == 0) & (truth.relation_counts > 0)).sum())
        if Task(task) is not Task.PREDCLS:
            matched.add(truth, batch.object_counts, batch.boxes, batch.labels)
    metrics = evaluator.metrics()
    metrics["protocol"] |= provenance(data, split) | decoding | overlap | {"images_without_predictions": unanswered}
    if output:
        write_json(output, metrics)
    print(metrics_table(metrics))
    if Task(task) is not Task.PREDCLS:
        print(f"The predicted boxes match {matched}.")


def _protocol_of_the_run(predictions: Path) -> dict[str, Any]:
    """What the run that saved them recorded: in the file, or else in its metrics. Empty for another program's."""
    with suppress(UserError, KeyError, TypeError):  # reading the predictions will name any damage
        if protocol := read_protocol(predictions):
            return protocol
        if predictions.name == PREDICTIONS_FILE:
            protocol = read_json(predictions.with_name(METRICS_FILE))["protocol"]
            if "settings" in protocol:  # or else evaluate itself wrote these metrics
                return protocol
    return {}


def _data_of_the_run(cfg: Config, folder: Path, of_run: dict[str, Any]) -> Dataset:
    """With validation carved as in the run, so that the same triplets are zero-shot."""
    data = read_data(cfg, folder)
    if cfg.DATASETS.NUM_VAL_IMAGES >= 0 or cfg.DATASETS.VAL_FROM:
        return data
    with suppress(UserError, KeyError, TypeError):
        if of_run["training_data"] == data.train.fingerprint:
            return data
        count = of_run["settings"]["DATASETS.NUM_VAL_IMAGES"]
        for val_from in ("start", "spread"):
            carved = read_data(changed(cfg, {"DATASETS.NUM_VAL_IMAGES": count, "DATASETS.VAL_FROM": val_from}), folder)
            if carved.train.fingerprint == of_run["training_data"]:
                return carved
    return data


def _decoded(batches: Batches, cfg: Config, train: Annotations, of_run: dict[str, Any]) -> Batches:
    """Reweighted as the config says, in place of the reweighting that a run saved them with."""
    counts = predicate_counts(train)
    saved = Decoding(counts, *(of_run.get(name, 0) for name in _DECODING))
    if (saved.trade_off, saved.logit_adjustment) == (cfg.TEST.TRADE_OFF, cfg.TEST.LOGIT_ADJUSTMENT):
        return batches
    wanted = build_decoding(cfg, counts)
    if (saved.trade_off or saved.logit_adjustment) and of_run.get("training_data") != train.fingerprint:
        raise UserError(
            "the predictions were reweighted by the predicate counts of another training split, so that cannot be "
            "changed; leave out TEST.TRADE_OFF and TEST.LOGIT_ADJUSTMENT to score them as they are"
        )
    if not of_run:  # a run's file may have lost its record
        first = next(batches)
        batches = chain([first], batches)
        if wanted.shows_in(first[1]):
            if wanted.logit_adjustment:
                raise UserError(
                    "the predictions already have this TEST.TRADE_OFF, and do not say if they have a logit adjustment; "
                    "leave out both settings to score them as they are"
                )
            return batches
    return ((truth, wanted(saved.undo(batch))) for truth, batch in batches)
