"""The report's table of time and size, with each piece of cached work under a plain name."""

import re
from collections import defaultdict
from typing import Any

from nicest.run.cache import Cache
from nicest.run.records import read_record

# Patterns of the names in the log. The first that matches counts, and a plug-in's own name stays as it is.
_PLAIN_NAMES = {
    r"scenes": "drawing the demo's scenes",
    r"features-.+-check": "checking an earlier release's features",
    r"features-(\w+)-flipped": r"features of the mirrored \1 images",
    r"features-(\w+)": r"features of the \1 images",
    r"(baseline|nice|nist)": r"training the \1 model",
    r"detector": "training the detector",
    r"neg-nsd": "training NICE's model that finds missing labels",
    r"pos-nsd": "training NICE's model that finds doubtful labels",
    r"ietrans": "training IETrans's model that proposes labels",
    r"nice-labels": "cleaning the labels",
    r"nice-judge": "training the judge of labels",
    r"nice-verdicts": "judging the proposed label changes",
    r"(\w+)-teacher-flipped": r"predictions of NIST's \1 teacher on mirrored images",
    r"(\w+)-teacher": r"predictions of NIST's \1 teacher",
    r"(.+)-calibration": r"calibrating the \1 model's scores",
    r"(.+)-test": r"scoring the \1 model",
}


def costs(cache: Cache) -> list[dict[str, Any]]:
    """One for each cache entry that the run used. Several stages may share one."""
    names = defaultdict(list)
    for (name, _), folder in cache.visited.items():
        names[folder].append(name)
    return [
        {
            "work": ", ".join(map(_plain_name, sharers)),
            "logged_as": ", ".join(sharers),
            "folder": folder.name,
            "seconds": read_record(folder).seconds,
            "megabytes": sum(file.stat().st_size for file in folder.rglob("*")) / 1e6,
        }
        for folder, sharers in names.items()
    ]


def _plain_name(name: str) -> str:
    for pattern, plain in _PLAIN_NAMES.items():
        if match := re.fullmatch(pattern, name):
            return match.expand(plain)
    return name
