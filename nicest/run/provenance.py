"""What a result records of where it came from. It holds no path and no time, so equal runs give equal files."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any

from nicest import __version__
from sgg.data.dataset import Dataset


def provenance(data: Dataset, split: str) -> dict[str, Any]:
    return {
        "split": split,
        "data": data[split].fingerprint,
        "training_data": data.train.fingerprint,
        "versions": dict(_versions()),
    }


@cache
def _versions() -> dict[str, str]:
    libraries = {package: version(package) for package in ("torch", "torchvision", "timm", "numpy", "scikit-learn")}
    return {"nicest": __version__, "python": platform.python_version(), **libraries}
