"""Cross-entropy: plain, smoothed, and binary as in NICEST's Eq. 9."""

import numpy as np

from sgg.config import Config, Setting
from sgg.config.schema import SHARE
from sgg.losses import BinaryCrossEntropy, CrossEntropy, label_smoothing
from sgg.objectives import Objective, Supervised
from sgg.registry import register_objective


@register_objective("cross_entropy")
def plain(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(CrossEntropy(label_smoothing(cfg)))


@register_objective("binary_cross_entropy")
def binary(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(BinaryCrossEntropy())


@register_objective("label_smoothing", {"LOSS.SMOOTHING": Setting(0.1, "how much label_smoothing smooths", SHARE)})
def smoothed(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(CrossEntropy(cfg.LOSS.SMOOTHING))
