"""The values that settings may take, checked before anything runs."""

import math
from typing import Any

from sgg.errors import UserError

_HEAD = "MODEL.ROI_RELATION_HEAD"

_CHOICES = {
    "DTYPE": ("float32", "bfloat16", "float16"),
    "PIPELINE.STAGES": ("baseline", "nice", "nist"),
    "FEATURES.MODE": ("none", "cached"),
    f"{_HEAD}.PREDICTOR": ("MotifPredictor",),
    "SOLVER.OPTIMIZER": ("SGD", "AdamW"),
    "SOLVER.SCHEDULE.TYPE": ("WarmupMultiStepLR", "WarmupCosineLR", "WarmupReduceLROnPlateau"),
    "NICE.NEG_NSD.GROUPS": ("head", "body", "tail"),
    "NICE.NSC.KERNEL": ("exponential", "gaussian"),
    "NICE.LOSS": ("cross_entropy", "binary_cross_entropy"),
    "NICE.BIAS_FROM": ("cleaned", "original"),
    "NIST.WEIGHTING": ("fixed", "adapt", "group"),
}

# By the end of a key's name; the first that fits holds. Any other number must not be negative.
_RANGES = {
    ("NUM_VAL_IMAGES", "MAX_MINED_SHARE"): (-1, math.inf),
    ("_DIM", "_LAYER", "_PERIOD", "IMS_PER_BATCH", "_PER_IMAGE", "PATIENCE", "MAX_DECAY_STEP", ".K"): (1, math.inf),
    ("_SHARE", "_RATE", "_FRACTION", "DROPOUT", "THRESHOLD", "THRESHOLDS", "QUANTILES"): (0, 1),
    ("MOMENTUM",): (0, 0.9999),
    ("NSC.A", "NSC.C"): (1e-9, math.inf),
    ("SEED",): (0, 2**32 - 1),
}

_LENGTHS = {"NICE.NEG_NSD.THRESHOLDS": 3, "NICE.POS_NSD.QUANTILES": 3, "DEMO.IMAGES": 3}


def check_settings(settings: dict[str, Any]) -> None:
    for key, setting in settings.items():
        for value in setting if isinstance(setting, list) else [setting]:
            _check_value(key, value)
        if key in _LENGTHS and len(setting) != _LENGTHS[key]:
            raise UserError(f"{key} takes {_LENGTHS[key]} values, not {len(setting)}")
    if not settings["PIPELINE.STAGES"]:
        raise UserError("PIPELINE.STAGES lists no stage")


def _check_value(key: str, value: Any) -> None:
    if key in _CHOICES and value not in _CHOICES[key]:
        raise UserError(f"{key} must be one of {', '.join(_CHOICES[key])}, not {value!r}")
    if isinstance(value, int | float) and not isinstance(value, bool):
        low, high = next((bounds for endings, bounds in _RANGES.items() if key.endswith(endings)), (0, math.inf))
        if not low <= value <= high:
            allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise UserError(f"{key} must be {allowed}, not {value}")
