"""A frozen half that describes each box by its mean colour.

nicest train_net --plugin examples/colours.py --config-file configs/demo.yaml FEATURES.MODE colours
"""

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import roi_align

import nicest
from nicest import Job, Regions, Scenes, StoredVectors, read_image

SIDE = 64


@nicest.register_frozen_half("colours")
class Colours(StoredVectors):
    width = 3

    def describer(self, job: Job) -> "Colours":
        return self

    def load(self, scenes: Scenes) -> dict[str, Tensor]:
        """This runs ahead in a thread, for one image at a time."""
        picture = read_image(scenes.annotations, 0, flipped=scenes.flipped[0]).resize((SIDE, SIDE))
        return {"pixels": torch.from_numpy(np.array(picture)).movedim(2, 0)[None]}

    def describe(self, loaded: dict[str, Tensor], regions: Regions) -> Tensor:
        boxes = regions.resized(torch.full_like(regions.image_sizes, SIDE)).boxes
        return roi_align(loaded["pixels"] / 255, [boxes], output_size=1).flatten(1)
