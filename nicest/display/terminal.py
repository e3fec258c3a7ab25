"""Tables for the terminal."""

from collections.abc import Iterable, Mapping, Sequence

from sgg.evaluation.evaluator import Metrics, protocol_name
from sgg.evaluation.protocols import ScoringProtocol
from sgg.evaluation.recalls import HEADLINE, KS

Cell = str | int | float | None
UNEQUAL_STEPS = "The models have had different numbers of optimizer steps, so a lead may come from more training."


def format_table(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """The first column is left-aligned, and an undefined value is a dash."""
    lines = [list(header), *([cell_text(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip() for line in lines
    )


def comparison(results: Mapping[str, Metrics]) -> tuple[list[str], list[list[Cell]]]:
    """A header, and one row for each stage."""
    rows = {name: _main_figures(metrics) for name, metrics in results.items()}
    if steps_differ(results.values()):
        rows = {name: figures | {"steps": results[name].get("steps")} for name, figures in rows.items()}
    return ["stage", *next(iter(rows.values()))], [[name, *figures.values()] for name, figures in rows.items()]


def steps_differ(runs: Iterable[Metrics]) -> bool:
    """Whether some of the models are known to have trained for longer than others."""
    return len({metrics.get("steps") for metrics in runs} - {None}) > 1


def _main_figures(metrics: Metrics) -> dict[str, Cell]:
    """The headline metrics and any plug-in's. Then each group's mR@100, or what else papers on VRD report."""
    figures = {key: metrics[key] for key in (*HEADLINE, *extra_metrics(metrics))}
    if protocol_name(metrics) == ScoringProtocol.VRD:
        return figures | {key: metrics[key] for key in ("ng-R@50", "ng-R@100", "phrase-R@50", "phrase-R@100", "A@50")}
    return figures | {f"{group} mR@100": metrics["per_group"][group]["mR@100"] for group in ("head", "body", "tail")}


def metrics_table(metrics: Metrics) -> str:
    """Every metric of one result, at each K."""
    lines = []
    names = [key.removesuffix("@100") for key in metrics if key.endswith("@100") and key not in extra_metrics(metrics)]
    if names:
        rows = [[name, *(metrics[f"{name}@{k}"] for k in KS)] for name in names]
        lines.append(format_table([task_title(metrics), *(f"@{k}" for k in KS)], rows))
    single = [key for key in ("Mean", "mAP", *extra_metrics(metrics)) if metrics.get(key) is not None]
    return "\n".join([*lines, *(f"{key} {cell_text(metrics[key])}" for key in single), *remarks(metrics)])


def task_title(metrics: Metrics) -> str:
    """The task, with the protocol unless it is the usual one."""
    task, protocol = metrics["protocol"]["task"], protocol_name(metrics)
    return task if protocol == ScoringProtocol.VG else f"{task} ({protocol} protocol)"


def extra_metrics(metrics: Metrics) -> list[str]:
    """The names of those that plug-ins gave."""
    return metrics["protocol"].get("extra_metrics", [])


def comparison_table(results: Mapping[str, Metrics]) -> str:
    """The stages of one run, which were scored on one split."""
    unequal = [UNEQUAL_STEPS] if steps_differ(results.values()) else []
    return "\n".join([format_table(*comparison(results)), *unequal, *remarks(next(iter(results.values())))])


def remarks(metrics: Metrics) -> list[str]:
    """What a reader of these figures must know about the split that they come from."""
    protocol, predicates = metrics["protocol"], metrics.get("per_predicate", {}).values()
    split, absent = protocol.get("split", "test"), sum(not predicate["relations"] for predicate in predicates)
    lines = []
    if 0 < absent < len(predicates):
        lines.append(
            f"The {split} split lacks {absent} of {len(predicates)} predicates. They count 0, "
            f"so mR cannot pass {100 - 100 * absent / len(predicates):.1f}."
        )
    if split == "train":
        lines.append("These are scores on the training split. They say nothing of images that the model never saw.")
    else:
        for who, key in (("model", "images_trained_on"), ("detector", "images_detector_trained_on")):
            if protocol.get(key):
                lines.append(f"The {who} was also trained on {protocol[key]} of the {split} images.")
    if protocol.get("images_without_predictions"):
        lines.append(f"No predictions for {protocol['images_without_predictions']} of the images, which count 0.")
    return lines


def cell_text(cell: Cell) -> str:
    if cell is None:
        return "-"
    return f"{cell:.1f}" if isinstance(cell, float) else _printable(str(cell))


def _printable(text: str) -> str:
    """A name from the data must not break a table's lines or steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
