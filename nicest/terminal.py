"""Tables for the terminal."""

from collections.abc import Mapping, Sequence

from sgg.evaluation.evaluator import KS, Metrics

HEADLINE = ("R@50", "R@100", "mR@50", "mR@100", "F@100", "Mean")
Cell = str | int | float | None


def format_table(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """The first column is left-aligned, and an undefined value is a dash."""
    lines = [list(header), *([_text(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip() for line in lines
    )


def comparison_table(results: Mapping[str, Metrics]) -> str:
    """One row for each stage: the headline metrics, then each group's mR@100."""
    groups = ("head", "body", "tail")
    rows = [
        [name, *(metrics[key] for key in HEADLINE), *(metrics["per_group"][group]["mR@100"] for group in groups)]
        for name, metrics in results.items()
    ]
    return format_table(["stage", *HEADLINE, *(f"{group} mR@100" for group in groups)], rows)


def metrics_table(metrics: Metrics) -> str:
    """Every metric of one result, at each K."""
    names = [key.removesuffix("@100") for key in metrics if key.endswith("@100")]
    rows = [[name, *(metrics[f"{name}@{k}"] for k in KS)] for name in names]
    table = [format_table([metrics["protocol"]["task"], *(f"@{k}" for k in KS)], rows)] if rows else []
    return "\n".join(
        table + [f"{key} {_text(metrics[key])}" for key in ("Mean", "mAP") if metrics.get(key) is not None]
    )


def _text(cell: Cell) -> str:
    return "-" if cell is None else f"{cell:.1f}" if isinstance(cell, float) else str(cell)
