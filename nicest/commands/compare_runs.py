import os
from pathlib import Path

from nicest.display import figures
from nicest.display.canvas import save_for_paper
from nicest.display.sheets import TASK_NAMES, Sheet
from nicest.display.terminal import task_title
from nicest.run.file_names import HITS_FILE, METRICS_FILE, RESULTS_FILE, ROWS_FILE
from nicest.run.output_folder import OutputFolder
from sgg.errors import UserError, blame
from sgg.evaluation.bootstrap import RESAMPLES, intervals_of_differences
from sgg.evaluation.evaluator import Metrics, protocol_name
from sgg.evaluation.recalls import HEADLINE, Hits
from sgg.files import read_json

_MUST_AGREE = {"data": "other annotations", "task": "another task", "iou_threshold": "another IoU threshold"}


def run(runs: list[Path], output: Path, names: list[str]) -> None:
    folders = list(dict.fromkeys(folder.resolve() for run in runs for folder in _scored_folders(run)))
    common = Path(os.path.commonpath([folder.parent for folder in folders]))
    row_names = {folder: _name(folder, common) for folder in folders}
    if len(set(row_names.values())) < len(folders):  # two tables may have rows of one name
        row_names = {folder: f"{name} ({folder.relative_to(common)})" for folder, name in row_names.items()}
    scored = {folder: _metrics(folder) for folder in folders}
    base_name, base = row_names[folders[0]], scored[folders[0]]
    for folder in folders[1:]:
        if difference := _difference(scored[folder], base):
            cause = f"{row_names[folder]} was scored with {difference} than {base_name}"
            if not _is_training_run(folder):
                raise UserError(f"{cause}, so they cannot be paired")
            print(f"{cause}, so it is left out")
            folders.remove(folder)
    own_names = [row_names[folder] for folder in folders]
    if names and not len(names) == len(set(names)) == len(folders):
        raise UserError(f"--names needs {len(folders)} different names, for {', '.join(own_names)}")
    results = {name: scored[folder] for name, folder in zip(names or own_names, folders, strict=True)}
    base_name = next(iter(results))
    others = list(results.items())[1:]

    base_hits, *other_hits = (Hits.load(folder / HITS_FILE) for folder in folders)
    lines = [[base_name, *(f"{base[key]:.1f}" for key in HEADLINE)]]
    for (name, metrics), intervals in zip(others, intervals_of_differences(base_hits, other_hits), strict=True):
        cells = ("{:.1f} ({:+.1f} to {:+.1f})".format(metrics[key], *intervals[key]) for key in HEADLINE)
        lines.append([name, *cells])
    note = (
        f"In brackets, the 95% interval of the difference from {base_name}, by a paired bootstrap of {RESAMPLES:,} "
        f"resamples of the {base_hits.image_count:,} images. It does not cover the spread between seeds."
        if others
        else f"Scored on {base_hits.image_count:,} images."
    )
    task, split = base["protocol"]["task"], base["protocol"]["split"]
    sheet = Sheet(
        f"{task_title(base).replace(task, TASK_NAMES[task], 1)} on the {split} split",
        ["run", *HEADLINE],
        lines,
        note,
        range(len(lines)),
    )
    points = {name: figures.point_of(metrics) for name, metrics in results.items()}
    with OutputFolder(output).publishing() as new:
        sheet.write(new, "comparison")
        save_for_paper(figures.recall_trade_off(points, {base_name: figures.curve_of(base)}), new / "comparison.png")
    print(sheet.markdown())


def _difference(metrics: Metrics, base: Metrics) -> str | None:
    if protocol_name(metrics) != protocol_name(base):
        return "another protocol"
    return next((what for key, what in _MUST_AGREE.items() if metrics["protocol"][key] != base["protocol"][key]), None)


def _name(folder: Path, common: Path) -> str:
    if (folder.parent / ROWS_FILE).exists():
        return read_json(folder.parent / ROWS_FILE).get(folder.name, folder.name)
    name = folder.relative_to(common).as_posix()
    return f"{name} (test_net)" if _is_training_run(folder) else name


def _is_training_run(folder: Path) -> bool:
    return (folder / RESULTS_FILE).exists()


def _scored_folders(run: Path) -> list[Path]:
    """A table's rows, or a run's stages, and the folder itself if test_net wrote into it or it is a stage's."""
    if (run / ROWS_FILE).exists():
        return [run / row for row in read_json(run / ROWS_FILE)]
    if of_table := sorted(rows.parent for rows in run.glob(f"*/{ROWS_FILE}")):
        if len(of_table) > 1:
            raise UserError(f"{run} has several tasks or seeds; name one of {', '.join(map(str, of_table))}")
        return _scored_folders(of_table[0])
    if _is_training_run(run):
        with blame(run / RESULTS_FILE, TypeError):
            stages = [run / stage for stage in read_json(run / RESULTS_FILE)]
        return [*stages, run] if (run / METRICS_FILE).exists() else stages
    if not (run / METRICS_FILE).exists():
        raise UserError(f"{run} has neither {RESULTS_FILE} nor {METRICS_FILE}; train_net and test_net write them")
    return [run]


def _metrics(folder: Path) -> Metrics:
    metrics = read_json(folder / METRICS_FILE)
    if not isinstance(metrics, dict) or "curve" not in metrics:
        raise UserError(f"{folder} holds no relation model's test pass; train_net and test_net write one")
    return metrics
