"""Loading a Hugging Face object detector by its name."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from sgg.errors import UserError
from sgg.pretrained.class_names import Renamed, match_names
from sgg.pretrained.detector import PretrainedDetector
from sgg.pretrained.from_folder import load, load_network, loading
from sgg.pretrained.grounded import GroundingDino, OmDetTurbo
from sgg.pretrained.hub import model_folder
from sgg.pretrained.network import TransformersDetector
from sgg.pretrained.owl import Owl

_OPEN_VOCABULARY: dict[str, type[TransformersDetector]] = {
    "owlvit": Owl,
    "owlv2": Owl,
    "grounding-dino": GroundingDino,
    "mm-grounding-dino": GroundingDino,
    "omdet-turbo": OmDetTurbo,
}

logger = logging.getLogger(__name__)


def load_detector(
    name: str,
    classes: Sequence[str],
    *,
    image_size: int = 0,
    prompt: str = "{}",
    class_map: Mapping[str, str] | None = None,
) -> PretrainedDetector:
    """Load the detector `name`, on the CPU, to find `classes`.

    `name` is a folder, or a model on the hub, which is downloaded once. Photos are scaled to about as many pixels as a
    square of `image_size`, or with 0 as the model's makers do. An open-vocabulary detector is asked for each class with
    `prompt`, and a closed one has its names matched to `classes`. `class_map` is {its name: ours}: further names to ask
    the first kind for, and matches that the second kind is to prefer. With "" for ours, a name is left out.
    """
    if not classes:
        raise UserError("a detector needs at least one class to find")
    if "{}" not in prompt:
        raise UserError(f"the prompt {prompt!r} has no {{}} for a class's name")
    class_map = class_map or {}
    auto_class: Any
    with _opened(name) as (folder, config, kind):
        if config.model_type not in _OPEN_VOCABULARY:
            theirs = [config.id2label[label] for label in range(config.num_labels)]
            texts, auto_class = theirs, transformers.AutoModelForObjectDetection
        else:
            theirs = list(dict.fromkeys([*classes, *class_map]))
            texts = [prompt.replace("{}", their.replace("_", " ")) for their in theirs]
            auto_class = transformers.AutoModelForZeroShotObjectDetection
        places = match_names(theirs, classes, class_map)
        known = len(set(places) - {None})
        if not known:
            raise UserError(f"none of its classes, such as {theirs[-1]!r}, has the name of one that is asked for")
        if known < len(classes):
            logger.info("%s knows %d of the %d classes", name, known, len(classes))
        processor = load(transformers.AutoProcessor, folder)
        network = load_network(auto_class, folder, dtype=torch.float32)
        return Renamed(kind(network, processor, texts, image_size), classes, places)


def vector_width(name: str) -> int:
    """Give the width of a detector's object vectors, without loading its weights."""
    with _opened(name) as (_, config, kind):
        return kind.width(config)


@contextmanager
def _opened(name: str) -> Iterator[tuple[Path, Any, type[TransformersDetector]]]:
    """The detector's folder and config, and the class that runs it."""
    folder = model_folder(name)
    with loading(f"the detector {name}"):
        config = load(transformers.AutoConfig, folder)
        if config.model_type in _OPEN_VOCABULARY:
            yield folder, config, _OPEN_VOCABULARY[config.model_type]
        elif type(config) in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING:
            yield folder, config, TransformersDetector
        else:
            raise UserError(f"a {config.model_type} model is no object detector")
