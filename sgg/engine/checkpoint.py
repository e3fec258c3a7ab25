"""A trained model as one safetensors file, which carries its settings and vocabulary."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from sgg.data.annotations import Vocabulary
from sgg.errors import UserError, blame, check_format, some_of

FORMAT_VERSION = 1
_METADATA_KEY = "nicest"


@dataclass(frozen=True)
class Effort:
    """The training behind a model. It is unknown for earlier releases' models, and for those of a user's own loop."""

    steps: int | None = None  # of the optimizer, those of a warm start included
    parameters: int | None = None  # that trained


@dataclass(frozen=True)
class Checkpoint:
    weights: Mapping[str, Tensor]
    settings: dict[str, Any]  # by dotted key
    vocabulary: Vocabulary
    # What predicting needs of the training data.
    class_ids: dict[str, int] = field(default_factory=dict)  # the label of each category id
    predicate_counts: list[float] = field(default_factory=list)
    calibration: dict[str, float] | None = None  # the fields of a Calibration; 0.1.0 wrote none
    trained_on: str = ""  # the ImageMarks of its training images, as text
    detector_trained_on: str = ""  # and of those of its frozen detector
    effort: Effort = Effort()

    def to_bytes(self) -> bytes:
        header = {"format": FORMAT_VERSION, "settings": self.settings, **vars(self.vocabulary)}
        header |= {"class_ids": self.class_ids, "predicate_counts": self.predicate_counts}
        header |= {"calibration": self.calibration, "trained_on": self.trained_on}
        header |= {"detector_trained_on": self.detector_trained_on, **vars(self.effort)}
        weights = {name: tensor.contiguous() for name, tensor in self.weights.items()}
        return save(weights, {_METADATA_KEY: json.dumps(header)})

    @classmethod
    def load(cls, path: Path) -> Self:
        if path.is_dir():
            raise UserError(f"{path} is a folder, not a checkpoint file")
        with blame(path, SafetensorError, KeyError, TypeError), safe_open(path, "pt") as file:
            if _METADATA_KEY not in (file.metadata() or {}):
                raise UserError("it is not a checkpoint that nicest wrote")
            header = json.loads(file.metadata()[_METADATA_KEY])
            check_format(header["format"], FORMAT_VERSION)
            vocabulary = Vocabulary.of(header["classes"], header["predicates"])
            class_ids, counts = dict(header["class_ids"]), list(map(float, header["predicate_counts"]))
            known = all(type(label) is int and 0 < label < len(vocabulary.classes) for label in class_ids.values())
            if not known or len(counts) not in (0, len(vocabulary.predicates)) or not all(n >= 0 for n in counts):
                raise UserError("its category ids or predicate counts do not fit its vocabulary")
            calibration = header.get("calibration")
            if calibration is not None:
                calibration = {key: float(calibration[key]) for key in ("slope", "intercept", "crowding")}
            weights = {name: file.get_tensor(name) for name in file.offset_keys()}
            marks = {key: str(header.get(key, "")) for key in ("trained_on", "detector_trained_on")}
            effort = Effort(**{key: header[key] for key in vars(Effort()) if type(header.get(key)) is int})
            settings = dict(header["settings"])
            return cls(weights, settings, vocabulary, class_ids, counts, calibration, **marks, effort=effort)


def load_strictly(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Fill every tensor of `module`, or refuse by name."""
    wanted = module.state_dict()
    faults = {
        "it lacks": [name for name in wanted if name not in weights],
        "the configured model has no place for": [name for name in weights if name not in wanted],
        "shapes differ in": [
            f"{name} ({list(weights[name].shape)}, but configured as {list(tensor.shape)})"
            for name, tensor in wanted.items()
            if name in weights and weights[name].shape != tensor.shape
        ],
    }
    if any(faults.values()):
        raise UserError("; ".join(f"{fault} {some_of(names)}" for fault, names in faults.items() if names))
    module.load_state_dict(weights)
