"""How images reach the detector: resized, padded to one size, and normalised."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sgg.data.images import read_image
from sgg.data.scenes import Scenes
from sgg.transfers import constant


@dataclass(frozen=True)
class PixelFormat:
    mean: Sequence[float]  # in the order of the detector's channels
    std: Sequence[float]
    bgr255: bool  # BGR from 0 to 255, or else RGB from 0 to 1

    @property
    def channel_order(self) -> list[int]:
        return [2, 1, 0] if self.bgr255 else [0, 1, 2]

    @property
    def unit(self) -> float:
        """What a byte is divided by."""
        return 1.0 if self.bgr255 else 255.0

    def normalise(self, pixels: Tensor, sizes: Tensor) -> Tensor:
        """RGB bytes [B, 3, H, W] as the backbone takes them, with zeros beyond each image's own size [B, 2]."""
        rows, columns = (torch.arange(side, device=pixels.device) for side in pixels.shape[2:])
        inside = (rows[:, None] < sizes[:, 1, None, None]) & (columns < sizes[:, 0, None, None])
        mean, std = (constant(values, sizes)[:, None, None] for values in (self.mean, self.std))
        return ((pixels.flip(1) if self.bgr255 else pixels) / self.unit - mean) / std * inside[:, None]


@dataclass(frozen=True)
class Resizer:
    shorter: int
    longest: int
    multiple: int  # a batch is padded to sides that this divides

    def size(self, width: float, height: float) -> tuple[int, int]:
        """The shorter side becomes `shorter`, unless the other would then pass `longest`."""
        short, long = sorted((float(width), float(height)))
        side = self.shorter
        if long / short * side > self.longest:
            side = max(round(self.longest * short / long), 1)
        other = int(side * long / short)
        return (side, other) if width < height else (other, side)

    def load(self, scenes: Scenes) -> dict[str, Tensor]:
        """`pixels` [B, 3, H, W] as RGB bytes, padded below and to the right, and each image's own `sizes` [B, 2]."""
        images = scenes.annotations
        sizes = [self.size(*size) for size in images.sizes]
        in_batch = sizes if scenes.batch_sizes is None else [self.size(*size) for size in scenes.batch_sizes]
        width, height = np.ceil(np.max(in_batch, axis=0) / self.multiple).astype(int) * self.multiple
        pixels = np.zeros((len(sizes), height, width, 3), np.uint8)
        for image, (columns, rows) in enumerate(sizes):
            picture = read_image(images, image, flipped=scenes.flipped[image])
            pixels[image, :rows, :columns] = picture.resize((columns, rows), Image.Resampling.BILINEAR)
        return {
            "pixels": torch.from_numpy(pixels).movedim(3, 1),
            "sizes": torch.from_numpy(np.array(sizes, np.float32)),
        }
