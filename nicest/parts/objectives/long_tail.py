"""Losses that favour the rare predicates, by their counts."""

import numpy as np

import nicest
from nicest.build.relation import label_smoothing
from nicest.config import Config, Setting
from nicest.config.schema import NOT_NEGATIVE
from sgg.losses import LDAM, ClassBalanced, CrossEntropy
from sgg.objectives import Objective, Supervised

MARGIN = {
    "LOSS.LDAM_MARGIN": Setting(15.0, "the rarest predicate's margin in logits: 0.5 at a scale of 30", NOT_NEGATIVE)
}
BETA = {"LOSS.BETA": Setting(0.0, "beta of the class-balanced weights; 0 takes 1 - 30 / labelled pairs", (0, 0.999999))}


@nicest.register_objective("ldam", MARGIN)
def ldam(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(LDAM(predicate_counts, cfg.LOSS.LDAM_MARGIN))


@nicest.register_objective("class_balanced", BETA)
def class_balanced(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    return Supervised(ClassBalanced(CrossEntropy(label_smoothing(cfg)), predicate_counts, cfg.LOSS.BETA or None))


@nicest.register_objective("class_balanced_ldam", MARGIN | BETA)
def class_balanced_ldam(cfg: Config, predicate_counts: np.ndarray) -> Objective:
    margins = LDAM(predicate_counts, cfg.LOSS.LDAM_MARGIN, background_margin=True)  # as in CAME's code
    return Supervised(ClassBalanced(margins, predicate_counts, cfg.LOSS.BETA or None))
