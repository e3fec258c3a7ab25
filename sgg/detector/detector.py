"""Faster R-CNN: the backbone, the RPN and the box head together."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sgg.data.batch import Regions
from sgg.detector.backbone import Backbone
from sgg.detector.box_head import BoxHead, DetectionRules, Detections
from sgg.detector.matching import BalancedSampler, Matches, match
from sgg.detector.pixels import PixelFormat
from sgg.detector.rpn import AnchorScores, ProposalLimits, RegionProposalNetwork, proposal_losses


@dataclass(frozen=True)
class DetectorTraining:
    """How proposals are made and matched when the truth is known: for the detector's training, and for SGDet's."""

    limits: ProposalLimits
    add_true_boxes: bool
    anchor_sampler: BalancedSampler
    anchor_margin: float
    proposal_sampler: BalancedSampler


class Detector(nn.Module):
    def __init__(
        self,
        *,
        pixel_format: PixelFormat,
        backbone: Backbone,
        rpn: RegionProposalNetwork,
        box_head: BoxHead,
        test_limits: ProposalLimits,
        rules: DetectionRules,
        with_truth: DetectorTraining,
    ) -> None:
        super().__init__()
        self.backbone, self.rpn, self.box_head = backbone, rpn, box_head
        self.pixel_format, self.test_limits, self.rules, self.with_truth = pixel_format, test_limits, rules, with_truth

    def for_inference(self) -> "Detector":
        """A frozen, faster detector that computes the same. All but its ResNet is shared with this one."""
        body = self.backbone.body
        # deepcopy takes what its memo holds in place of making a copy.
        memo = {id(tensor): tensor for tensor in self.parameters()} | {id(body): body.with_batch_norm_folded()}
        return deepcopy(self, memo).requires_grad_(False).eval()

    def feature_maps(self, pixels: Tensor, image_sizes: Tensor) -> Sequence[Tensor]:
        """The FPN's maps, from RGB bytes [B, 3, H, W]."""
        normalised = self.pixel_format.normalise(pixels, image_sizes)
        # A CPU is faster on one image at a time, whose activations then stay in its caches.
        parts = normalised.split(1) if pixels.is_cpu and not self.training else [normalised]
        # RoIAlign needs contiguous float32, and would otherwise convert a whole map at each call.
        levels = [[level.contiguous().float() for level in self.backbone(part)] for part in parts]
        return levels[0] if len(levels) == 1 else [torch.cat(level) for level in zip(*levels, strict=True)]

    def detect(self, maps: Sequence[Tensor], image_sizes: Tensor, truth: Regions | None = None) -> Detections:
        """With `truth`, proposals are made as in training."""
        scores = self.rpn(maps)
        if truth is None:
            proposals, present = self.rpn.propose(scores, image_sizes, self.test_limits)
        else:
            proposals, present = self._training_proposals(scores, truth)
        return self.box_head.detect(maps, proposals, present, image_sizes, self.rules)

    def true_labels(self, detections: Detections, truth: Regions) -> Tensor:
        """[N] the class of the true box that each detection's proposal matches, or 0. All this is on the host."""
        found = Regions.found(detections.proposals, detections.images, truth.image_sizes)
        if not len(found) or not len(truth):
            return found.labels
        return found.unpad(self._matched_labels(match(found.pad(found.boxes), truth), truth))

    def forward(self, pixels: Tensor, truth: Regions) -> dict[str, Tensor]:
        """The four training losses."""
        settings, sampler = self.with_truth, self.with_truth.proposal_sampler
        maps = self.feature_maps(pixels, truth.image_sizes)
        scores = self.rpn(maps)

        padded, present = self._training_proposals(scores, truth)
        matches = match(padded, truth)
        labels = self._matched_labels(matches, truth)
        images, places = sampler((labels > 0) & present, (matches.ious < sampler.background_iou) & present)
        proposals, targets = padded[images, places], truth.boxes[matches.targets[images, places]]
        vectors = self.box_head.describe(maps, proposals, images)
        return {
            **self.box_head.losses(vectors, proposals, labels[images, places], targets),
            **proposal_losses(scores, truth, settings.anchor_sampler, settings.anchor_margin),
        }

    def _training_proposals(self, scores: AnchorScores, truth: Regions) -> tuple[Tensor, Tensor]:
        boxes, present = self.rpn.propose(scores, truth.image_sizes, self.with_truth.limits)
        if not self.with_truth.add_true_boxes:
            return boxes, present
        return torch.cat([boxes, truth.pad(truth.boxes)], dim=1), torch.cat([present, truth.present], dim=1)

    def _matched_labels(self, matches: Matches, truth: Regions) -> Tensor:
        is_foreground = matches.ious >= self.with_truth.proposal_sampler.foreground_iou
        return torch.where(is_foreground, truth.labels[matches.targets], 0)
