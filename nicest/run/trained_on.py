"""The images that a run's models are made from, by its data and by the checkpoints and labels that it is given."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from nicest.config import Config
from sgg.data.annotations import Annotations
from sgg.data.dataset import Dataset
from sgg.data.leaks import TRAINING, ImageMarks, count_leaked
from sgg.errors import blame

Headers = Mapping[Path, dict[str, Any]]

_HEADER_KEYS = ("trained_on", "detector_trained_on")


@dataclass(frozen=True)
class TrainedOn:
    """The images that a run's models learn from, by where they are listed."""

    images: Mapping[str, ImageMarks]
    of_detector: Mapping[str, ImageMarks]  # of which the frozen detector learnt the boxes, and not the relations

    @classmethod
    def of(cls, cfg: Config, train: Annotations, headers: Headers, *, trains: bool = False) -> Self:
        """A command that only scores goes by its checkpoint's record, if there is one, and else by `train`."""
        images, of_detector = {}, {}
        for path, header in headers.items():
            with blame(path, TypeError):
                own, inherited = (ImageMarks.from_text(header.get(key, "")) for key in _HEADER_KEYS)
            if trains and _gives_only_its_detector(cfg, path):
                inherited = ImageMarks.union([own, inherited])
            elif len(own.marks):
                images[f"those that {path} was trained on"] = own
            of_detector[f"those that the detector in {path} was trained on"] = inherited
        return cls({TRAINING: ImageMarks.of(train)} | images if trains or not images else images, of_detector)

    def as_text(self) -> dict[str, Any]:
        """For a checkpoint."""
        texts = (ImageMarks.union(marks.values()).to_text() for marks in (self.images, self.of_detector))
        return dict(zip(_HEADER_KEYS, texts, strict=True))

    def overlap(self, cfg: Config, data: Dataset, split: str, *, dealt_anew: bool = False) -> dict[str, int]:
        """How many of a split's images were trained on, as a result's protocol records it. Too many are refused.

        A split that is `dealt_anew` keeps the detector of the ordinary one, as the OOD split does in the paper.
        """
        marks = ImageMarks.of(data[split])
        leaked = {name: marks.among(seen) for name, seen in self.images.items()}
        by_detector = {name: marks.among(seen) for name, seen in self.of_detector.items()}
        if not dealt_anew:
            leaked |= by_detector
        worst, share = max(leaked, key=lambda name: leaked[name].sum()), cfg.DATASETS.MAX_LEAKED_SHARE
        is_leaked = np.any(list(leaked.values()), axis=0)
        return {
            "images_trained_on": count_leaked(data[split], is_leaked, split, worst, 1 if split == "train" else share),
            "images_detector_trained_on": int(np.any(list(by_detector.values()), axis=0).sum()),
        }


def _gives_only_its_detector(cfg: Config, path: Path) -> bool:
    whole_models = map(Path, (cfg.MODEL.WEIGHT, cfg.NIST.HEAD_TEACHER, cfg.NIST.TAIL_TEACHER))
    return path == Path(cfg.MODEL.PRETRAINED_DETECTOR_CKPT) and path not in whole_models


def recorded_counts(header: dict[str, Any], predicates: Sequence[str]) -> np.ndarray:
    """A checkpoint's count of each of these predicates in training, or zeros unless it has counted them all."""
    with suppress(KeyError, TypeError, ValueError):
        counts = dict(zip(header["predicates"], header["predicate_counts"], strict=True))
        return np.array([0, *(counts[name] for name in predicates[1:])], float)
    return np.zeros(len(predicates))
