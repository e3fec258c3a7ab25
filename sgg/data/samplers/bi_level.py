"""Bi-level resampling (Li et al., 2021): images with rare predicates are repeated, and their common labels dropped."""

import numpy as np

from sgg.config import Config, Setting, section
from sgg.config.schema import NOT_NEGATIVE, SHARE
from sgg.data.annotations import Annotations, Origin, Relations
from sgg.data.batching.sampling import PairSampler, PerImageRNG, pair_limits
from sgg.data.statistics import predicate_counts
from sgg.registry import register_sampler

SETTINGS = section(
    "BI_LEVEL",
    THRESHOLD=Setting(0.1, "predicates with less than this share of the labelled pairs are repeated", SHARE),
    DROP_RATE=Setting(0.9, "how readily a repeated image drops its common labels; 0 for never", NOT_NEGATIVE),
)


@register_sampler("bi_level", SETTINGS)
class BiLevel(PairSampler):
    def __init__(self, cfg: Config, train: Annotations) -> None:
        super().__init__(**pair_limits(cfg))
        self.drop_rate = cfg.BI_LEVEL.DROP_RATE
        self.repeats = predicate_repeats(predicate_counts(train), cfg.BI_LEVEL.THRESHOLD, cfg.SEED)
        self.visits = self._image_repeats(train)

    def epoch(self, images: np.ndarray) -> np.ndarray:
        return np.repeat(images, self.visits[images])

    def labelled(self, truth: Annotations, rng: PerImageRNG) -> Relations:
        relations = super().labelled(truth, rng)
        images = truth.object_images[relations.pairs[:, 0]]
        surplus = 1 - self.repeats[relations.predicates] / self._image_repeats(truth)[images]
        return relations[rng(images) >= self.drop_rate * surplus]

    def _image_repeats(self, split: Annotations) -> np.ndarray:
        """[images] each is visited as often as its rarest predicate asks."""
        repeats, used = np.ones(len(split), np.int64), split.relations.origins != Origin.DROPPED
        np.maximum.at(repeats, split.relation_images[used], self.repeats[split.relations.predicates[used]])
        return repeats


def predicate_repeats(counts: np.ndarray, threshold: float, seed: int) -> np.ndarray:
    """[predicates] max(1, sqrt(threshold / share)), rounded up or down at random. It is 1 for one that never occurs."""
    factors = np.sqrt(threshold * counts.sum() / np.where(counts > 0, counts, np.inf)).clip(min=1)
    return (factors + np.random.default_rng(seed).random(len(counts))).astype(np.int64)
