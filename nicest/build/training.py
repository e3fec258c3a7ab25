"""What training takes from the config beside the model: its stages, its objective and its sampler."""

from typing import Any

from nicest.build.registry import OBJECTIVES, SAMPLERS
from nicest.config import Config
from nicest.config.settings import DETECTOR_STAGE, STAGE_ORDER
from sgg.data.annotations import Annotations
from sgg.data.batching.sampling import PairSampler
from sgg.data.statistics import predicate_counts
from sgg.objectives import Objective, Scaled


def stages_of(cfg: Config) -> list[str]:
    """Those that a run of `cfg` trains, in the order in which it does."""
    if not cfg.MODEL.RELATION_ON:
        return [DETECTOR_STAGE]
    return [name for name in STAGE_ORDER if name in cfg.PIPELINE.STAGES]


def build_objective(cfg: Config, name: str, train: Annotations) -> Objective:
    """`train` has the labels that it will see."""
    objective = OBJECTIVES.build(name, cfg, predicate_counts(train), vocabulary=train.vocabulary, train=train)
    return objective if cfg.LOSS.SCALE == 1 else Scaled(objective, cfg.LOSS.SCALE)


def build_sampler(cfg: Config, train: Annotations) -> PairSampler:
    return SAMPLERS.build(cfg.DATALOADER.SAMPLER, cfg, train)


def pair_limits(cfg: Config) -> dict[str, Any]:
    """The arguments that a PairSampler takes from the config."""
    head = cfg.MODEL.ROI_RELATION_HEAD
    return {
        "pairs_per_image": head.BATCH_SIZE_PER_IMAGE,
        "labelled_share": head.POSITIVE_FRACTION,
        "all_labels": cfg.DATALOADER.ALL_LABELS,
        "match_iou": cfg.MODEL.ROI_HEADS.FG_IOU_THRESHOLD,
        "pairs_per_relation": head.NUM_SAMPLE_PER_GT_REL,
        "require_overlap": head.REQUIRE_BOX_OVERLAP,
    }
