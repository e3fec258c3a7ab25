import os
from collections.abc import Mapping
from pathlib import Path

from nicest.display import figures
from nicest.display.canvas import save_for_paper
from nicest.display.differences import METHOD, compare_folders, interval_text
from nicest.display.sheets import TASK_NAMES, Sheet
from nicest.display.terminal import UNEQUAL_STEPS, cell_text, steps_differ, task_title
from nicest.run.file_names import METRICS_FILE, RESULTS_FILE, ROWS_FILE
from nicest.run.output_folder import OutputFolder
from sgg.errors import UserError, blame
from sgg.evaluation.bootstrap import why_unpaired
from sgg.evaluation.evaluator import Metrics
from sgg.evaluation.recalls import HEADLINE
from sgg.files import read_json


def run(runs: list[Path], output: Path, names: list[str]) -> None:
    folders = list(dict.fromkeys(folder.resolve() for run in runs for folder in _scored_folders(run)))
    common = Path(os.path.commonpath([folder.parent for folder in folders]))
    row_names = {folder: _name(folder, common) for folder in folders}
    if len(set(row_names.values())) < len(folders):  # two tables may have rows of one name
        row_names = {folder: f"{name} ({folder.relative_to(common)})" for folder, name in row_names.items()}
    scored = {folder: _metrics(folder) for folder in folders}
    base_name, base = row_names[folders[0]], scored[folders[0]]
    for folder in folders[1:]:
        if difference := why_unpaired(scored[folder], base):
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
    sheet = _sheet(results, dict(zip(results, folders, strict=True)))
    points = {name: figures.point_of(metrics) for name, metrics in results.items()}
    with OutputFolder(output).publishing() as new:
        sheet.write(new, "comparison")
        save_for_paper(figures.recall_trade_off(points, {base_name: figures.curve_of(base)}), new / "comparison.png")
    print(sheet.markdown())


def _sheet(results: Mapping[str, Metrics], folders: Mapping[str, Path]) -> Sheet:
    base_name, base = next(iter(results.items()))
    paired = compare_folders({name: [folder] for name, folder in folders.items()}, HEADLINE)
    header, lines = ["run", *HEADLINE], []
    for name, metrics in results.items():
        differences = {key: paired.difference(key, name, base_name) for key in HEADLINE if name != base_name}
        lines.append([name, *(f"{metrics[key]:.1f} {interval_text(differences.get(key))}".strip() for key in HEADLINE)])
    images = f"{base['protocol']['images']:,} images"
    note = (
        f"In brackets, the 95% interval of the difference from {base_name}, by {METHOD} of the {images}. "
        "It does not cover the spread between seeds."
        if len(results) > 1
        else f"Scored on {images}."
    )
    if steps_differ(results.values()):
        header, note = [*header, "steps"], f"{note} {UNEQUAL_STEPS}"
        lines = [[*line, cell_text(results[line[0]].get("steps"))] for line in lines]
    bold = [(list(results).index(name), header.index(key)) for key in HEADLINE for name in paired.leaders(key)]
    task, split = base["protocol"]["task"], base["protocol"]["split"]
    title = f"{task_title(base).replace(task, TASK_NAMES[task], 1)} on the {split} split"
    return Sheet(title, header, lines, note, bold)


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
