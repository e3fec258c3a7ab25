"""Any timm model as a describer of boxes: one pass over the image, then one pooled vector for each box."""

from math import isqrt
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from sgg import boxes as box_ops
from sgg.data.batch import Regions
from sgg.data.batching.loading import Loaded
from sgg.data.images import read_image
from sgg.data.scenes import Scenes
from sgg.errors import UserError, blame
from sgg.features.box_means import box_means
from sgg.ops.linear import frozen_products


def load_squares(scenes: Scenes, side: int) -> Loaded:
    """The `pixels` [B, 3, side, side] of the images, each squeezed to a square so that none needs padding."""
    pictures = (read_image(scenes.annotations, row, flipped=flipped) for row, flipped in enumerate(scenes.flipped))
    squares = [np.asarray(picture.resize((side, side), Image.Resampling.BICUBIC)) for picture in pictures]
    return {"pixels": torch.from_numpy(np.stack(squares)).movedim(3, 1)}


def pool_boxes(features: Tensor, regions: Regions) -> Tensor:
    """[N, width] the mean feature of each box, from maps [B, width, rows, columns] that span their images."""
    cells = features.new_tensor([features.shape[3], features.shape[2]]) / regions.image_sizes[regions.images]
    edges = (regions.boxes + cells.new_tensor([0, 0, 1, 1])) * box_ops.per_corner(cells)
    return box_means(features, edges, regions.counts)


class TimmBackbone(nn.Module):
    lr_factor = 1.0  # if it trains

    def __init__(self, name: str, image_size: int, *, pretrained: bool) -> None:
        """Images are squeezed to a square of `image_size`, or with 0 to the size that the model was trained at."""
        super().__init__()
        self.name = name
        overlay = {"input_size": (3, image_size, image_size)} if image_size else None
        with blame(f"the timm model {name!r} cannot be loaded", RuntimeError, AssertionError):
            self.network: Any = timm.create_model(name, pretrained, num_classes=0, pretrained_cfg_overlay=overlay)
            recipe = timm.data.resolve_model_data_config(self.network)
            self.side: int = image_size or recipe["input_size"][-1]
            self.register_buffer("mean", 255 * torch.tensor(recipe["mean"]).view(3, 1, 1))
            self.register_buffer("std", 255 * torch.tensor(recipe["std"]).view(3, 1, 1))
            self.requires_grad_(False).eval()
            self.width: int = self.feature_map(torch.zeros(1, 3, self.side, self.side)).shape[1]
            self.train().eval()  # drops the attention biases that LeViT and others have just cached, before timm 1.1

    def require_spatial_map(self) -> None:
        """Refuse a model whose last features would give boxes the wrong part of the image, or all the same."""
        with blame(f"the timm model {self.name!r} cannot describe boxes"):
            self._probe()

    def _probe(self) -> None:
        grey = self.get_buffer("mean").expand(1, 3, self.side, self.side)
        features = self.feature_map(grey)
        cells, half = features.shape[-1], self.side // 2
        if cells < 2:
            raise UserError("its last features are one vector for the whole image, so every box would get the same")
        stride = self._stride()
        if stride and cells * stride < self.side:
            sizes = f"{cells * stride} or {(cells + 1) * stride}"
            raise UserError(f"patches of {stride} pixels do not fill {self.side}; set FEATURES.IMAGE_SIZE to {sizes}")
        if self._has_tokens:  # their order is only assumed, so see where a change to the top right of the image lands
            marked = grey.clone()
            marked[..., :half, -half:] = 255 * torch.rand(3, half, half, generator=torch.Generator().manual_seed(0))
            changes = adaptive_avg_pool2d((self.feature_map(marked) - features).norm(dim=1), 2)
            if changes.argmax() != 1:
                raise UserError("its tokens do not lie in the order of the image's patches")

    def _stride(self) -> int | None:
        """The pixels from one cell to the next, if timm says."""
        levels = getattr(self.network, "feature_info", None)
        return levels[-1]["reduction"] if levels else None

    def load(self, scenes: Scenes) -> Loaded:
        return load_squares(scenes, self.side)

    def describe(self, loaded: Loaded, regions: Regions) -> Tensor:
        return pool_boxes(self.feature_map(loaded["pixels"]).float(), regions)

    def feature_map(self, pixels: Tensor) -> Tensor:
        """[B, width, rows, columns], however the model lays out its last features."""
        normalised = (pixels - self.get_buffer("mean")) / self.get_buffer("std")
        with frozen_products():
            features = self.network.forward_features(normalised.contiguous(memory_format=torch.channels_last))
        if not isinstance(features, Tensor) or features.ndim not in (3, 4):
            raise UserError("it gives no single feature map")
        self._has_tokens = features.ndim == 3
        if self._has_tokens:  # class and register tokens, then a square of patches
            side = isqrt(features.shape[1] - getattr(self.network, "num_prefix_tokens", 0))
            return features[:, -side * side :].unflatten(1, (side, side)).movedim(3, 1)
        channels_last = features.shape[1] == features.shape[2] != features.shape[3]
        return features.movedim(3, 1) if channels_last else features
