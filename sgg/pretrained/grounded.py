"""Open-vocabulary detectors that read the class names together with the photo."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from torchvision.ops import box_convert

from sgg.pretrained.detector import Candidates
from sgg.pretrained.network import TransformersDetector


class GroundingDino(TransformersDetector):
    """Grounding DINO (Liu et al., 2023) reads one text, "cat. dog. ...", and scores each box against each token.

    A class's score is the mean over its tokens. Names that do not fit into one text take further passes.
    """

    def candidates_of(self, photo: Image) -> Candidates:
        pixels, boxes, scores, vectors = self.prepared(photo), [], [], []
        for tokens, shares in self._texts:
            outputs = self.network(**pixels, input_ids=tokens[None].to(self.device))
            boxes.append(box_convert(outputs.pred_boxes[0].float(), "cxcywh", "xyxy"))
            scores.append(outputs.logits[0, :, : len(tokens)].float().sigmoid() @ shares.to(self.device))
            vectors.append(outputs.last_hidden_state[0])
        return Candidates(torch.cat(boxes), torch.cat(scores), torch.cat(vectors))

    @cached_property
    def _texts(self) -> list[tuple[Tensor, Tensor]]:
        """Each text's tokens [T], and each token's share [T, classes] in a class's score."""
        tokenizer, texts = self.processor.tokenizer, []
        for names in self._names_by_text():
            tokens = [tokenizer.cls_token_id]
            shares = torch.zeros(self.network.config.max_text_len, len(self.classes))
            for label, name in names.items():
                shares[len(tokens) : len(tokens) + len(name), label] = 1 / max(len(name), 1)
                tokens += [*name, tokenizer.convert_tokens_to_ids(".")]
            tokens.append(tokenizer.sep_token_id)
            texts.append((torch.tensor(tokens), shares[: len(tokens)]))
        return texts

    def _names_by_text(self) -> Iterator[dict[int, list[int]]]:
        """The tokens of the names that share a text, by label."""
        room = self.network.config.max_text_len - 2  # between its first and last tokens
        encoded = self.processor.tokenizer(list(self.classes), add_special_tokens=False)["input_ids"]
        names: dict[int, list[int]] = {}
        for label, name in enumerate(encoded):
            if names and sum(len(other) + 1 for other in [*names.values(), name]) > room:
                yield names
                names = {}
            names[label] = name[: room - 1]
        yield names


class OmDetTurbo(TransformersDetector):
    """OmDet-Turbo (Zhao et al., 2024) reads each name, and a task that lists them."""

    @staticmethod
    def width(config: Any) -> int:
        return config.decoder_hidden_dim

    def candidates_of(self, photo: Image) -> Candidates:
        inputs = self.processor(photo, text=list(self.classes), return_tensors="pt").to(self.device)
        inputs["pixel_values"] = self.prepared(photo)["pixel_values"]
        decoded = []  # the network's own output leaves the decoder's vectors out
        with self.network.decoder.register_forward_hook(lambda module, inputs, output: decoded.append(output)):
            outputs = self.network(**inputs)
        boxes = box_convert(outputs.decoder_coord_logits[0].float(), "cxcywh", "xyxy")
        return Candidates(boxes, outputs.decoder_class_logits[0].float().sigmoid(), decoded[0].last_hidden_state[0])
