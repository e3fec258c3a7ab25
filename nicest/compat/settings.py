"""The settings of the reference and its forks that are not settings here."""

from pathlib import Path
from typing import Any

from sgg.config.schema import HEAD, Work, is_under

# Accepted with any value. A name that ends in a dot stands for its whole section.
_CHANGE_NOTHING = (
    # Class counts come from the data.
    "MODEL.ROI_BOX_HEAD.NUM_CLASSES", f"{HEAD}.NUM_CLASSES", f"{HEAD}.REL_PROP",
    # Parts that ONLY_VALUES keeps switched off.
    "MODEL.FBNET.", "MODEL.GROUP_NORM.", "MODEL.RETINANET.", "MODEL.VGG.", "MODEL.ROI_ATTRIBUTE_HEAD.",
    "MODEL.ROI_KEYPOINT_HEAD.", "MODEL.ROI_MASK_HEAD.", "MODEL.RESNETS.DEFORMABLE_GROUPS",
    "MODEL.RESNETS.WITH_MODULATED_DCN", "MODEL.ROI_BOX_HEAD.CONV_HEAD_DIM", "MODEL.ROI_BOX_HEAD.DILATION",
    "MODEL.ROI_BOX_HEAD.NUM_STACKED_CONVS", "TEST.BBOX_AUG.", "TEST.CUSTUM_PATH", "DETECTED_SGG_DIR",
    # The reference's own machinery, and keys that it never acts on.
    "AMP_VERBOSE", "PATHS_CATALOG", "PATHS_DATA", "DATALOADER.ASPECT_RATIO_GROUPING", "MODEL.FLIP_AUG",
    "SOLVER.CLIP_NORM", "SOLVER.PRE_VAL", "SOLVER.PRINT_GRAD_FREQ", "SOLVER.UPDATE_SCHEDULE_DURING_LOAD",
    "TEST.ALLOW_LOAD_FROM_CACHE", "TEST.DETECTIONS_PER_IMG", "TEST.EXPECTED_RESULTS",
    "TEST.EXPECTED_RESULTS_SIGMA_TOL", "TEST.RELATION.MULTIPLE_PREDS", "TEST.RELATION.SYNC_GATHER",
    # Retired here, but in the config.yaml of every run of release 0.1.0.
    "NICE.NEG_NSD.IN_TURNS",
)  # fmt: skip

# Any other value asks for something that is not built here.
ONLY_VALUES: dict[str, Any] = {
    "INPUT.BRIGHTNESS": 0.0,
    "INPUT.CONTRAST": 0.0,
    "INPUT.HUE": 0.0,
    "INPUT.SATURATION": 0.0,
    "INPUT.VERTICAL_FLIP_PROB_TRAIN": 0.0,
    "MODEL.ATTRIBUTE_ON": False,
    "MODEL.KEYPOINT_ON": False,
    "MODEL.MASK_ON": False,
    "MODEL.RETINANET_ON": False,
    "MODEL.RPN_ONLY": False,
    "MODEL.FPN.USE_GN": False,
    "MODEL.FPN.USE_RELU": False,
    "MODEL.RESNETS.RES5_DILATION": 1,
    "MODEL.RESNETS.STAGE_WITH_DCN": [False] * 4,
    "MODEL.RESNETS.STEM_FUNC": "StemWithFixedBatchNorm",
    "MODEL.RESNETS.TRANS_FUNC": "BottleneckWithFixedBatchNorm",
    "MODEL.RPN.FPN_POST_NMS_PER_BATCH": False,
    "MODEL.RPN.RPN_HEAD": "SingleConvRPNHead",
    "MODEL.RPN.USE_FPN": True,
    "MODEL.ROI_HEADS.USE_FPN": True,
    "MODEL.ROI_BOX_HEAD.FEATURE_EXTRACTOR": "FPN2MLPFeatureExtractor",
    "MODEL.ROI_BOX_HEAD.PREDICTOR": "FPNPredictor",
    "MODEL.ROI_BOX_HEAD.USE_GN": False,
    f"{HEAD}.FEATURE_EXTRACTOR": "RelationFeatureExtractor",
    "SOLVER.WARMUP_METHOD": "linear",
    "TEST.BBOX_AUG.ENABLED": False,
    "TEST.CUSTUM_EVAL": False,
    "TEST.SAVE_PROPOSALS": False,
}

INSTEAD = {"TEST.CUSTUM_EVAL": "tools/predict.py gives the graphs of your own images"}

# Forks of the reference whose methods are built in: the keys that only they have, and what serves here.
_FORKS = {
    "NICE's own release": (
        ("TYPE", "ADD_BG", "NEW_DATA_PATH", "GROUPS_T", "DENSITIES_T", "SUBSET_N", "WKNN_K", "HEAD_IDS", "BODY_IDS",
         "TAIL_IDS"),
        "PIPELINE.STAGES baseline,nice runs all its steps, as configs/boxes/nicest.yaml does",
    ),
    "SHA-GCL": (
        ("GLOBAL_SETTING.", "MODEL.PRETRAINED_DETECTOR_CKPT_VG", "MODEL.PRETRAINED_DETECTOR_CKPT_GQA",
         *(f"{head}.{data}_NUM_CLASSES" for head in ("MODEL.ROI_BOX_HEAD", HEAD) for data in ("VG", "GQA_200")),
         *(f"DATASETS.{data}_{split}" for data in ("VG", "GQA_200") for split in ("TRAIN", "VAL", "TEST"))),
        "LOSS.NAME gcl trains any model with GCL, as configs/boxes/gcl.yaml does",
    ),
    "IETrans's own release": (
        ("WSUPERVISE.", "EM.", "IETRANS.RWT", "TEST.INFERENCE", "TEST.METRIC", "TEST.ONLY_ACC",
         "TEST.CUSTUM_BBOX_PATH"),
        "PIPELINE.STAGES baseline,nice CLEANING.METHOD ietrans runs all its steps, as configs/boxes/ietrans.yaml does",
    ),
}  # fmt: skip


def fork_advice(key: str) -> str | None:
    """What to do without a key of one of those forks."""
    for fork, (keys, instead) in _FORKS.items():
        if _is_among(key, keys):
            return f"{key} is a setting of {fork}, so leave it out. Here {instead}; see docs/moving-over.md"
    return None


def read_by(key: str) -> Work:
    """The work in which the reference reads one of ONLY_VALUES."""
    if is_under(key, "INPUT", "SOLVER", "MODEL.RPN.FPN_POST_NMS_PER_BATCH"):
        return Work.TRAINING if is_under(key, "SOLVER") else Work.TRAIN_FEATURES | Work.DETECTOR_TRAINING
    if is_under(
        key, "MODEL.FPN", "MODEL.RESNETS", "MODEL.RPN", "MODEL.ROI_BOX_HEAD", "MODEL.ROI_HEADS", "TEST.BBOX_AUG"
    ):
        return Work.FEATURES | Work.DETECTOR_TRAINING
    return Work.MODEL if is_under(key, HEAD) else Work.SCORING if is_under(key, "TEST") else Work.DATA


def changes_nothing(key: str) -> bool:
    return _is_among(key, _CHANGE_NOTHING)


def _is_among(key: str, names: tuple[str, ...]) -> bool:
    return any(key.startswith(name) if name.endswith(".") else key == name for name in names)


def means_unset(key: str, value: Any) -> bool:
    """Whether this is the reference's way of saying that a setting was left alone."""
    if key == "MODEL.WEIGHT":
        return str(value).startswith("catalog://")
    if key == "GLOVE_DIR":  # its default, where it would download the vectors
        return value == "." and not any(Path().glob("glove.6B.*d.txt"))
    return key == "DATASETS.TO_TEST" and value == "None"
