from contextlib import suppress
from pathlib import Path

from nicest.build.data import build_decoding, images_trained_on, predicate_groups, read_data, split_to_score
from nicest.build.metrics import build_metrics
from nicest.build.unused import all_of_them_read
from nicest.config import Config, changed, load_config
from nicest.config.discovery import WITHOUT_TORCH
from nicest.display.terminal import metrics_table
from nicest.run.file_names import METRICS_FILE
from nicest.run.provenance import provenance
from sgg.data.dataset import Dataset
from sgg.data.statistics import predicate_counts
from sgg.errors import UserError
from sgg.evaluation.predictions_file import read_predictions
from sgg.files import read_json, write_json
from sgg.tasks import Task


def run(dataset: Path, predictions: Path, task: str, output: Path | None, settings: list[str]) -> None:
    cfg = load_config(None, settings, parts=WITHOUT_TORCH)
    with all_of_them_read(settings, "evaluate"):
        data, split = _data_of_the_run(cfg, dataset, predictions), cfg.DATASETS.TO_TEST or "test"
        images, counts = split_to_score(data, split, dataset), predicate_counts(data.train)
        evaluator = build_metrics(cfg, Task(task), data.train, predicate_groups(cfg, data, counts))
        decoding = build_decoding(cfg, counts)
    leaked, unanswered = images_trained_on(data, split), 0
    for truth, batch in read_predictions(predictions, images, Task(task)):
        evaluator.add(truth, decoding(batch))
        unanswered += int(((batch.object_counts == 0) & (truth.relation_counts > 0)).sum())
    metrics = evaluator.metrics()
    metrics["protocol"] |= provenance(data, split) | {
        "trade_off": decoding.trade_off,
        "logit_adjustment": decoding.logit_adjustment,
        "images_trained_on": leaked,
        "images_without_predictions": unanswered,
    }
    if output:
        write_json(output, metrics)
    print(metrics_table(metrics))


def _data_of_the_run(cfg: Config, folder: Path, predictions: Path) -> Dataset:
    """With validation carved as the metrics beside the predictions say, so that the same triplets are zero-shot."""
    data = read_data(cfg, folder)
    if cfg.DATASETS.NUM_VAL_IMAGES >= 0 or cfg.DATASETS.VAL_FROM:
        return data
    with suppress(UserError, KeyError, TypeError):  # another program's predictions have no such file
        protocol = read_json(predictions.with_name(METRICS_FILE))["protocol"]
        if protocol["training_data"] == data.train.fingerprint:
            return data
        count = protocol["settings"]["DATASETS.NUM_VAL_IMAGES"]
        for val_from in ("start", "spread"):
            carved = read_data(changed(cfg, {"DATASETS.NUM_VAL_IMAGES": count, "DATASETS.VAL_FROM": val_from}), folder)
            if carved.train.fingerprint == protocol["training_data"]:
                return carved
    return data
