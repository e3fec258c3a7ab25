"""Every image that has relations once an epoch, and its pairs at random."""

from sgg.config import Config
from sgg.data.annotations import Annotations
from sgg.data.batching.sampling import PairSampler, pair_limits
from sgg.registry import register_sampler


@register_sampler("uniform")
def uniform(cfg: Config, train: Annotations) -> PairSampler:
    return PairSampler(**pair_limits(cfg))


@register_sampler("without_background")
def without_background(cfg: Config, train: Annotations) -> PairSampler:
    return PairSampler(**pair_limits(cfg), with_background=False)
