"""Real training runs, watched step by step, and the settings that choose each task, model and objective."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from nicest.build import name_vectors
from nicest.cli import main
from nicest.config import HEAD
from sgg.engine.trainer import Trainer
from sgg.registry import CONTEXTS, HEADS, OBJECTIVES

Settings = dict[str, Any]

NARROW_RECIPE = Path(__file__).resolve().parents[1] / "tests/drawn_detector.yaml"
TASKS: dict[str, Settings] = {
    "predcls": {f"{HEAD}.USE_GT_BOX": True, f"{HEAD}.USE_GT_OBJECT_LABEL": True},
    "sgcls": {f"{HEAD}.USE_GT_BOX": True, f"{HEAD}.USE_GT_OBJECT_LABEL": False},
    "sgdet": {f"{HEAD}.USE_GT_BOX": False, f"{HEAD}.USE_GT_OBJECT_LABEL": False},
}
_READS_NAMES: Settings = {"FEATURES.MODE": "none", "TEXT_ENCODER": "made-up", f"{HEAD}.PREDICT_USE_BIAS": False}
_NEEDS: dict[str, Settings] = {
    "CausalAnalysisPredictor": {f"{HEAD}.CAUSAL.EFFECT_TYPE": "TDE"},
    "ClassNamePredictor": _READS_NAMES,
    "OpenVocabularyPredictor": _READS_NAMES,
    "PrototypeEmbeddingNetwork": {"PENET.WIDTH": 16, "PENET.EMBED_DIM": 12},
}


def every_model() -> dict[str, Settings]:
    """Each registered context, by its longest name, under its own head. Then each other head on Motifs."""
    names = {part.builder: part.name for part in sorted(CONTEXTS.all(), key=lambda part: len(part.name))}
    models = {name: {f"{HEAD}.PREDICTOR": name} | _NEEDS.get(name, {}) for name in sorted(names.values())}
    models |= {part.name: {f"{HEAD}.HEAD": part.name} for part in HEADS.all() if part.takes("inner")}
    return models | {"came": {"CAME.ENABLED": True}}


def every_objective() -> dict[str, Settings]:
    return {name: {"LOSS.NAME": name} for name in OBJECTIVES.names()}


def can_serve(model: Settings, task: str) -> bool:
    """A model that reads no pixels needs the boxes and their classes."""
    return task == "predcls" or model.get("FEATURES.MODE") != "none"


def train(recipe: Path | str, settings: Mapping[str, Any], *flags: str) -> None:
    """Run train_net in this process, quietly. A text encoder is not downloaded: names get random vectors."""
    arguments = ["train_net", "--config-file", recipe, *flags, *(word for pair in settings.items() for word in pair)]
    with (
        patch.object(name_vectors, "TextEncoder", lambda name: _random_vectors),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()) as log,
    ):
        failed = main(list(map(str, arguments)))
    if failed:
        raise RuntimeError(log.getvalue())


@contextmanager
def after_each_step(watch: Callable[[str, int, dict[str, float]], None]) -> Iterator[None]:
    """`watch` gets the stage, the step, and its losses and gradient norm."""
    take_step = Trainer.step

    def watched(trainer: Trainer, step: int, microbatches: Any) -> Any:
        result = take_step(trainer, step, microbatches)
        watch(trainer.name, step, result[0])
        return result

    with patch.object(Trainer, "step", watched):
        yield


def _random_vectors(names: list[str], width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((len(names), width), np.float32)
