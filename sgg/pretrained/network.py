"""A detector that transformers loads. The open-vocabulary ones build on it."""

import logging
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from PIL.Image import Image
from torchvision.ops import box_convert

from sgg.pretrained.detector import Candidates, PretrainedDetector

_FINEST_STRIDE, _COARSEST_STRIDE = 8, 32  # of the usual backbones' feature maps, in pixels

logger = logging.getLogger(__name__)


class TransformersDetector(PretrainedDetector):
    """By itself it runs those with a fixed list of classes: DETR, RT-DETR, D-FINE, YOLOS and their family."""

    def __init__(self, network: Any, processor: Any, classes: Sequence[str], image_size: int) -> None:
        """A photo is scaled to about as many pixels as a square of `image_size`, or with 0 as the model's makers do."""
        super().__init__(classes)
        self.network, self.processor, self.image_size = network, processor, image_size
        self.image_processor = getattr(processor, "image_processor", processor)

    @staticmethod
    def width(config: Any) -> int:
        """Of the vectors of the model that has this `config`."""
        return config.hidden_size

    @property
    def device(self) -> torch.device:
        return self.network.device

    def candidates(self, photos: Sequence[Image]) -> list[Candidates]:
        return [self.candidates_of(photo) for photo in photos]

    def candidates_of(self, photo: Image) -> Candidates:
        outputs = self.network(**self.prepared(photo))
        logits = outputs.logits[0].float()
        has_background = logits.shape[1] > len(self.classes)
        scores = logits.softmax(dim=1)[:, :-1] if has_background else logits.sigmoid()
        vectors = outputs.last_hidden_state[0, -len(logits) :]  # YOLOS has its patches first
        return Candidates(box_convert(outputs.pred_boxes[0].float(), "cxcywh", "xyxy"), scores, vectors)

    def prepared(self, photo: Image) -> Any:
        """The network's image arguments for one photo. Padding several to one size would change their results."""
        if not self._side:
            return self.image_processor(photo, return_tensors="pt").to(self.device)
        stretch = 1 if self._takes_squares else (photo.width / photo.height) ** 0.5
        height, width = (
            max(round(length), _COARSEST_STRIDE) for length in (self._side / stretch, self._side * stretch)
        )
        return self.image_processor(photo, size={"height": height, "width": width}, return_tensors="pt").to(self.device)

    @property
    def _takes_squares(self) -> bool:
        return bool(self.image_processor.size.get("height"))

    @cached_property
    def _side(self) -> int:
        """The nearest to `image_size` that the network can take, or 0 for its makers' size."""
        if not self.image_size:
            return 0
        config = self.network.config
        # Many choose their queries among the cells of their feature maps, so there must be as many cells.
        side = max(self.image_size, _FINEST_STRIDE * math.ceil(getattr(config, "num_queries", 0) ** 0.5))
        if not self._takes_squares:
            return side
        is_fixed = getattr(config, "anchor_image_size", None) or getattr(config, "eval_size", None)
        if hasattr(config, "feat_strides") and not is_fixed:  # RT-DETR's family, whose maps must halve exactly
            stride = max(config.feat_strides)
            return math.ceil(side / stride) * stride
        logger.info("this %s detector takes photos at its makers' size, not at %d", config.model_type, self.image_size)
        return 0
