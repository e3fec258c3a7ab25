"""Builds the loss of a supervised stage."""

import numpy as np

from nicest.config import Config
from sgg.losses import BinaryCrossEntropy, ClassBalanced, CrossEntropy, Focal, Margins, PairLoss, SelfCorrection

_REFERENCE_SMOOTHING = 0.01


def class_smoothing(cfg: Config) -> float:
    return _REFERENCE_SMOOTHING * cfg.MODEL.ROI_RELATION_HEAD.LABEL_SMOOTHING_LOSS


def build_loss(cfg: Config, name: str, counts: np.ndarray) -> PairLoss:
    """`counts` [predicates] are those of the labels that it will see."""
    loss = cfg.LOSS
    plain, margins = CrossEntropy(class_smoothing(cfg)), Margins(counts, loss.LDAM_MARGIN)
    losses = {
        "cross_entropy": plain,
        "binary_cross_entropy": BinaryCrossEntropy(),
        "label_smoothing": CrossEntropy(loss.SMOOTHING),
        "focal": Focal(loss.FOCAL_GAMMA),
        "ldam": margins,
        "class_balanced": ClassBalanced(plain, counts, loss.BETA or None),
        "class_balanced_ldam": ClassBalanced(margins, counts, loss.BETA or None),
        "self_correction": SelfCorrection(),
    }
    return losses[name]
