"""A cleaner's output on disk: the labels to train on, and its proposals."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nice.changes import Changes
from sgg.data.annotations import Annotations, Relations
from sgg.errors import UserError, blame, check_format
from sgg.files import fingerprint, read_arrays, write_arrays, write_bytes

FORMAT_VERSION = 1


def save_labels(path: Path, cleaned: Annotations, original: Annotations) -> None:
    arrays = {name: np.ascontiguousarray(array) for name, array in cleaned.relations.arrays().items()}
    header = {"format": FORMAT_VERSION, "data": original.fingerprint, "relations": fingerprint(*arrays.values())}
    write_bytes(path, save(arrays, {"nicest": json.dumps(header)}))


def load_labels(path: Path, original: Annotations) -> Annotations:
    """The training split `original` with the cleaned relations in place of its own."""
    with blame(path, SafetensorError, KeyError, TypeError), safe_open(path, "np") as file:
        header = json.loads(file.metadata()["nicest"])
        check_format(header["format"], FORMAT_VERSION)
        if header["data"] != original.fingerprint and header["data"] != _without_origins(original).fingerprint:
            raise UserError("these labels were cleaned from other annotations")
        arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        if header["relations"] != fingerprint(*Relations(**arrays).arrays().values()):
            raise UserError("it is damaged")
        return original.with_relations(Relations(**arrays))


def _without_origins(split: Annotations) -> Annotations:
    """As release 0.1.0 read an export."""
    return replace(split, relations=replace(split.relations, origins=np.zeros_like(split.relations.origins)))


def save_proposals(path: Path, changes: Changes, label_chances: np.ndarray, original: Annotations) -> None:
    """A cleaner's `changes` to the training split `original`, and the chance [R] that each of its labels is right."""
    changes.check(original)
    numbers = {reason: number for number, reason in enumerate(dict.fromkeys(changes.reasons))}
    arrays: dict[str, Any] = changes.arrays() | {
        f"evidence/{name}": values for name, values in changes.evidence.items()
    }
    arrays |= {"reasons": np.array([numbers[reason] for reason in changes.reasons], np.int64)}
    arrays |= {"label_chances": label_chances, "wordings": np.array(list(numbers), str)}
    write_arrays(path, {"format": FORMAT_VERSION, "data": original.fingerprint, **arrays})


def load_proposals(path: Path, original: Annotations) -> tuple[Changes, np.ndarray]:
    """What `save_proposals` was given."""
    arrays = read_arrays(path)
    with blame(path, KeyError, TypeError):
        check_format(arrays.pop("format").item(), FORMAT_VERSION)
        if arrays.pop("data") != original.fingerprint:
            raise UserError("these changes were proposed for other annotations")
        label_chances = arrays.pop("label_chances")
        arrays["reasons"] = arrays.pop("wordings").astype(object)[arrays["reasons"]]
        names = [name for name in arrays if name.startswith("evidence/")]
        evidence = {name.removeprefix("evidence/"): arrays.pop(name) for name in names}
        return Changes(**arrays, evidence=evidence), label_chances
