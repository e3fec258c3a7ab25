"""OWL-ViT and OWLv2 (Minderer et al., 2022 and 2023): each patch proposes a box, which any text can score."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from PIL.Image import Image, Resampling
from torch import Tensor
from torchvision.ops import box_convert
from torchvision.transforms.functional import normalize, to_tensor

from sgg import boxes as box_ops
from sgg.ops.linear import frozen_products
from sgg.pretrained.detector import Candidates
from sgg.pretrained.network import TransformersDetector

_TEXTS_PER_PASS = 256


class Owl(TransformersDetector):
    def __init__(self, network: Any, processor: Any, classes: Sequence[str], image_size: int) -> None:
        super().__init__(network, processor, classes, image_size)
        self.patch = network.config.vision_config.patch_size
        self.side = network.config.vision_config.image_size // self.patch  # of the model's square of patches
        self.queries: Tensor
        self.register_buffer("queries", self.text_vectors(classes), persistent=False)

    @staticmethod
    def width(config: Any) -> int:
        return config.vision_config.hidden_size

    @torch.no_grad()
    def text_vectors(self, texts: Sequence[str]) -> Tensor:
        """[texts, width] from the text tower. Texts of one length share a pass, so that none is padded."""
        longest = self.network.config.text_config.max_position_embeddings
        tokens = self.processor.tokenizer(list(texts), truncation=True, max_length=longest)["input_ids"]
        lengths = torch.tensor([len(text) for text in tokens])
        vectors = torch.empty(len(texts), self.network.config.projection_dim, device=self.device)
        for length in lengths.unique():
            for rows in (lengths == length).nonzero()[:, 0].split(_TEXTS_PER_PASS):
                ids = torch.tensor([tokens[row] for row in rows], device=vectors.device)
                with frozen_products():
                    vectors[rows] = self._towers.get_text_features(input_ids=ids).pooler_output.float()
        return vectors

    def candidates(self, photos: Sequence[Image]) -> list[Candidates]:
        pixels, extents, by_shape = {}, {}, defaultdict(list)
        for place, photo in enumerate(photos):
            pixels[place], extents[place] = self._pixels(photo)
            by_shape[pixels[place].shape].append(place)
        found = {}
        for places in by_shape.values():
            vectors, boxes = self._patches(torch.stack([pixels[place] for place in places]).to(self.device))
            scores = self.network.class_predictor(vectors, self.queries[None])[0].float().sigmoid()
            for row, place in enumerate(places):
                shares = boxes[row] / box_ops.per_corner(boxes.new_tensor(extents[place]))
                found[place] = Candidates(shares, scores[row], vectors[row])
        return [found[place] for place in range(len(photos))]

    @property
    def _towers(self) -> Any:
        return getattr(self.network, self.network.config.model_type)

    def _pixels(self, photo: Image) -> tuple[Tensor, tuple[float, float]]:
        """[3, height, width] to feed, and the shares of the model's square that the photo spans, across and down."""
        processor = self.image_processor
        if not self.image_size:
            longer = max(photo.size)
            extent = (photo.width / longer, photo.height / longer) if getattr(processor, "do_pad", False) else (1, 1)
            return processor(photo, return_tensors="pt")["pixel_values"][0], extent
        scale = self.image_size / self.patch / math.sqrt(photo.width * photo.height)
        columns, rows = (min(max(round(length * scale), 1), self.side) for length in photo.size)
        scaled = photo.resize((columns * self.patch, rows * self.patch), Resampling.BICUBIC)
        pixels = normalize(to_tensor(scaled), processor.image_mean, processor.image_std)
        return pixels, (columns / self.side, rows / self.side)

    def _patches(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Each patch's vector [B, Q, width] and box [B, Q, 4], in shares of the model's square.

        A smaller photo takes the square's top left corner, as in the mosaics that the model was trained on. That finds
        more objects than transformers' own way, which stretches the position embeddings.
        """
        tower = self._towers.vision_model
        patches = tower.embeddings.patch_embedding(pixels)
        grid = torch.arange(self.side**2, device=pixels.device).view(self.side, self.side)
        cells = grid[: patches.shape[2], : patches.shape[3]].flatten()
        positions = tower.embeddings.position_embedding.weight
        class_token = (tower.embeddings.class_embedding + positions[0]).expand(len(pixels), 1, -1)
        tokens = torch.cat([class_token, patches.flatten(2).mT + positions[1 + cells]], dim=1)
        with frozen_products():
            tokens = tower.post_layernorm(tower.encoder(inputs_embeds=tower.pre_layernorm(tokens)).last_hidden_state)
        vectors = self.network.layer_norm(tokens[:, 1:] * tokens[:, :1])
        boxes = (self.network.box_head(vectors).float() + self.network.box_bias[cells]).sigmoid()
        return vectors, box_convert(boxes, "cxcywh", "xyxy")
