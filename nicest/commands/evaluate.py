from pathlib import Path

from nicest.terminal import metrics_table
from sgg.data.dataset import load_dataset
from sgg.data.statistics import groups_by_share, predicate_counts
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.predictions_file import read_predictions
from sgg.files import write_json
from sgg.tasks import Task


def run(dataset: Path, predictions: Path, task: str, output: Path | None, split: str, val_images: int) -> None:
    data = load_dataset(dataset, val_images)
    evaluator = Evaluator(Task(task), data.train, groups_by_share(predicate_counts(data.train)))
    for truth, batch in read_predictions(predictions, data[split], Task(task)):
        evaluator.add(truth, batch)
    metrics = evaluator.metrics()
    metrics["protocol"] |= {"split": split, "data": data[split].fingerprint}
    if output:
        write_json(output, metrics)
    print(metrics_table(metrics))
