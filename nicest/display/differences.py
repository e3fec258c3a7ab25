"""Paired differences between test passes, as the report, tables and compare_runs word them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nicest.run.file_names import HITS_FILE, METRICS_FILE
from sgg.evaluation.bootstrap import RESAMPLES, Comparison, Difference, Name
from sgg.evaluation.recalls import Hits
from sgg.files import read_json

METHOD = f"a paired bootstrap of {RESAMPLES:,} resamples"
BOLD_RULE = (
    "Bold marks the best value and its statistical ties, where their lead over the first row is beyond its paired "
    "95% interval. The first row is bold only if it leads all the others."
)


def compare_folders(folders: Mapping[Name, Sequence[Path]], metrics: Sequence[str]) -> Comparison[Name]:
    """`folders` has each model's test passes, one for each seed."""
    passes = {
        name: ((Hits.load(folder / HITS_FILE), read_json(folder / METRICS_FILE)) for folder in of_seeds)
        for name, of_seeds in folders.items()
    }
    return Comparison(passes, metrics)


def gain_text(difference: Difference | None) -> str:
    return f"{difference.gain:+z.1f}" if difference else "-"


def interval_text(difference: Difference | None) -> str:
    return f"({difference.low:+z.1f} to {difference.high:+z.1f})" if difference else ""
