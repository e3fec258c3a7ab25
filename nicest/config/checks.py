"""The values that settings may take, checked before anything runs."""

import math
from itertools import chain
from typing import Any

from nicest.compat.settings import HEAD
from nicest.plugins import REGISTRIES, plugin_defaults
from sgg.errors import UserError

_CHOICES = {
    "DTYPE": ("float32", "bfloat16", "float16"),
    "PIPELINE.STAGES": ("baseline", "nice", "nist"),
    "FEATURES.MODE": ("online", "cached", "none"),
    "DATASETS.READER": ("",),
    f"{HEAD}.HEAD": ("",),
    "DATASETS.TO_TEST": ("", "val", "test"),
    "MODEL.BACKBONE.CONV_BODY": ("R-50-FPN", "R-101-FPN", "R-152-FPN"),
    f"{HEAD}.PREDICTOR": (
        "MotifPredictor",
        "VCTreePredictor",
        "TransformerPredictor",
        "CausalAnalysisPredictor",
        "FrequencyPredictor",
    ),
    f"{HEAD}.CAUSAL.CONTEXT_LAYER": ("motifs", "vctree"),
    f"{HEAD}.CAUSAL.EFFECT_TYPE": ("none", "TDE", "NIE", "TE"),
    f"{HEAD}.CAUSAL.FUSION_TYPE": ("sum", "gate"),
    "SOLVER.OPTIMIZER": ("SGD", "AdamW"),
    "SOLVER.SCHEDULE.TYPE": ("WarmupMultiStepLR", "WarmupCosineLR", "WarmupReduceLROnPlateau"),
    "NICE.NEG_NSD.GROUPS": ("head", "body", "tail"),
    "NICE.NSC.KERNEL": ("exponential", "gaussian"),
    "LOSS.NAME": (
        *("cross_entropy", "label_smoothing", "focal", "ldam"),
        *("class_balanced", "class_balanced_ldam", "self_correction"),
    ),
    "NICE.LOSS": ("cross_entropy", "binary_cross_entropy"),
    "NICE.BIAS_FROM": ("cleaned", "original"),
    "NIST.WEIGHTING": ("fixed", "adapt", "group"),
}

# By the end of a key's name; the first that fits holds. Any other number must not be negative.
_RANGES = {
    ("NUM_VAL_IMAGES", "MAX_MINED_SHARE", "STRADDLE_THRESH"): (-1, math.inf),
    ("_DIM", "_LAYER", "_CHANNEL", "_CHANNELS", "NUM_HEAD", "NUM_GROUPS", "_PER_GROUP", "_RESOLUTION"): (1, 2**16),
    ("DETECTIONS_PER_IMG",): (1, 1_000),
    ("SIZE_TRAIN", "SIZE_TEST"): (1, 10_000),
    ("_PERIOD", "_PER_BATCH", "_PER_IMAGE", "_PER_GT_REL", "PATIENCE", "_DECAY_STEP"): (1, math.inf),
    ("_TRAIN", "_TEST", "_TOPN", "_SIZES", "_STRIDE", "DIVISIBILITY"): (1, math.inf),
    ("_SHARE", "_RATE", "_FRACTION", "DROPOUT", "THRESHOLD", "THRESHOLDS", "QUANTILES", "THRESH", "THRES", "NMS"): (
        0,
        1,
    ),
    ("IMAGE_SIZE", "NUM_WORKERS", "FEATURES.WIDTH"): (0, 2**14),
    ("NSC.K",): (1, 100),
    ("EXPERTS",): (2, 4),
    ("SMOOTHING", "TRADE_OFF"): (0, 1),
    ("MOMENTUM", "BETA"): (0, 0.999999),
    ("NSC.A", "NSC.C", "PIXEL_STD", "_RATIOS", "_SCALES", "_WEIGHTS"): (1e-9, 1e9),
    ("SEED",): (0, 2**32 - 1),
}

_LENGTHS = {
    "INPUT.MIN_SIZE_TRAIN": 1,
    "INPUT.PIXEL_MEAN": 3,
    "INPUT.PIXEL_STD": 3,
    "MODEL.RPN.ANCHOR_SIZES": 5,
    "MODEL.RPN.ANCHOR_STRIDE": 5,
    "MODEL.ROI_HEADS.BBOX_REG_WEIGHTS": 4,
    "NICE.NEG_NSD.THRESHOLDS": 3,
    "NICE.POS_NSD.QUANTILES": 3,
    "DEMO.IMAGES": 3,
}


def check_settings(settings: dict[str, Any]) -> None:
    for registry in REGISTRIES:
        for name in registry.keys() & set(_CHOICES[registry.key]):
            raise UserError(f"a plug-in cannot take the built-in name {name!r}")
    unchecked = plugin_defaults()
    for key, setting in settings.items():
        if key in unchecked or any(key == registry.key and setting in registry for registry in REGISTRIES):
            continue
        for value in setting if isinstance(setting, list) else [setting]:
            _check_value(key, value)
        if key in _LENGTHS and len(setting) != _LENGTHS[key]:
            raise UserError(f"{key} takes {_LENGTHS[key]} value{'s' * (_LENGTHS[key] > 1)}, not {len(setting)}")
    if settings["GROUPS.TAIL_SHARE"] > settings["GROUPS.HEAD_SHARE"]:
        raise UserError("GROUPS.TAIL_SHARE is above GROUPS.HEAD_SHARE")
    for key in ("PIPELINE.STAGES", "MODEL.RPN.ASPECT_RATIOS", "MODEL.ROI_BOX_HEAD.POOLER_SCALES"):
        if not settings[key]:
            raise UserError(f"{key} lists nothing")


def _check_value(key: str, value: Any) -> None:
    if key in _CHOICES and value not in _CHOICES[key]:
        plugged = [[*registry, "a name from --plugin FILE"] for registry in REGISTRIES if registry.key == key]
        raise UserError(
            f"{key} must be one of {', '.join(filter(None, chain(_CHOICES[key], *plugged)))}, not {value!r}"
        )
    if isinstance(value, int | float) and not isinstance(value, bool):
        low, high = next((bounds for endings, bounds in _RANGES.items() if key.endswith(endings)), (0, math.inf))
        if not low <= value <= high:
            allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise UserError(f"{key} must be {allowed}, not {value}")
