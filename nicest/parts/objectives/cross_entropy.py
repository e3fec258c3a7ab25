"""Cross-entropy, and its variants that need no counts."""

import numpy as np

import nicest
from nicest.build.relation import label_smoothing
from nicest.config import Config, Setting
from nicest.config.schema import NOT_NEGATIVE, SHARE
from sgg.losses import BinaryCrossEntropy, CrossEntropy, Focal, SelfCorrection
from sgg.objectives import Objective, Supervised


@nicest.register_objective("cross_entropy")
def plain(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(CrossEntropy(label_smoothing(cfg)))


@nicest.register_objective("binary_cross_entropy")
def binary(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(BinaryCrossEntropy())


@nicest.register_objective(
    "label_smoothing", {"LOSS.SMOOTHING": Setting(0.1, "how much label_smoothing smooths", SHARE)}
)
def smoothed(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(CrossEntropy(cfg.LOSS.SMOOTHING))


@nicest.register_objective("focal", {"LOSS.FOCAL_GAMMA": Setting(2.0, "the focal loss's exponent", NOT_NEGATIVE)})
def focal(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(Focal(cfg.LOSS.FOCAL_GAMMA))


@nicest.register_objective("self_correction")
def self_correction(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(SelfCorrection())
