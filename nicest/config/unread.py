"""Which settings a run never reads. In a file they never block it, and on its command line they are named.

These are rules, because recorded reads cannot tell: a file is checked before any part is built, and a stage that is
found in the cache reads nothing.
"""

from collections.abc import Mapping
from typing import Any

from nicest.compat import settings as compat
from nicest.config.schema import SCHEMA, Work, is_under, keys_under
from nicest.config.settings import COSINE, HEAD, PLATEAU

ANY_WORK = ~Work(0)
_OF_RELATION_TRAINING = (
    Work.NAME_VECTORS | Work.SAMPLING | Work.LOSS | Work.CLEANING | Work.JUDGING | Work.NICE_STAGE | Work.NIST_STAGE
)
_OF_RELATIONS = (
    _OF_RELATION_TRAINING | Work.MODEL | Work.INFERENCE | Work.PREDICTING | Work.SCORING | Work.EXTRA_METRICS
)
_OF_ANY_TRAINING = Work.TRAINING | Work.VALIDATION | Work.TRAIN_FEATURES | Work.TRAIN_DETECTION
TESTING_WORK = ~(_OF_ANY_TRAINING | _OF_RELATION_TRAINING | Work.DETECTOR_TRAINING)
CLEANING_WORK = ~(Work.NICE_STAGE | Work.EXTRA_METRICS)

# The work that would read the reference's keys which take one value alone. Those not listed count in every run.
_REFERENCE_KEYS_READ_BY = {
    key: read_by
    for sections, read_by in (
        (["INPUT"], Work.TRAIN_FEATURES | Work.DETECTOR_TRAINING),
        (
            ["MODEL.FPN", "MODEL.RESNETS", "MODEL.ROI_BOX_HEAD", "MODEL.ROI_HEADS"],
            Work.FEATURES | Work.DETECTOR_TRAINING,
        ),
        (["MODEL.RPN", "TEST.BBOX_AUG"], Work.DETECTION | Work.DETECTOR_TRAINING),
        (["MODEL.RPN.FPN_POST_NMS_PER_BATCH"], Work.TRAIN_DETECTION | Work.DETECTOR_TRAINING),
        ([f"{HEAD}.FEATURE_EXTRACTOR"], Work.MODEL),
        (["SOLVER"], Work.TRAINING),
        (["TEST.CUSTUM_EVAL", "TEST.SAVE_PROPOSALS"], Work.SCORING),
    )
    for key in compat.ONLY_VALUES
    if is_under(key, *sections)
}


def unread_keys(values: Mapping[str, Any], work: Work) -> set[str]:
    """Of the schema's keys and the reference's, those that a command which does `work` never reads under `values`."""
    trains, stages = bool(work & Work.TRAINING), values["PIPELINE.STAGES"]
    teachers = [values["NIST.HEAD_TEACHER"], values["NIST.TAIL_TEACHER"]] if "nist" in stages else []
    sections = [] if trains else ["SOLVER", "NICE", "NIST", "MODEL.PRETRAINED_DETECTOR_CKPT", "REPORT"]
    if not values["MODEL.RELATION_ON"]:
        work &= ~_OF_RELATIONS
        sections += [f"{HEAD}.CAUSAL", "CAME", "NICE", "NIST", "GROUPS", "DATASETS.DETECTIONS"]
        sections.append("SOLVER.GRAD_NORM_CLIP")
    else:
        work &= ~Work.DETECTOR_TRAINING
        if "nice" not in [*stages, *teachers]:
            work &= ~(Work.CLEANING | Work.JUDGING)
            sections.append("NICE")
        if not teachers:
            sections.append("NIST")
        if set(stages) == {"baseline"}:
            sections.append("PIPELINE.WARM_START")
        if values["FEATURES.MODE"] == "none":
            work &= ~Work.FEATURES
        if values[f"{HEAD}.USE_GT_BOX"]:
            work &= ~Work.DETECTION
            sections += ["DATASETS.DETECTIONS", "TEST.RELATION.REQUIRE_OVERLAP", f"{HEAD}.REQUIRE_BOX_OVERLAP"]
        if values[f"{HEAD}.PREDICTOR"] != "CausalAnalysisPredictor":
            sections.append(f"{HEAD}.CAUSAL")
    if values["SOLVER.SCHEDULE.TYPE"] == COSINE:
        sections += ["SOLVER.STEPS", "SOLVER.GAMMA"]
    if values["SOLVER.SCHEDULE.TYPE"] != PLATEAU:
        sections += keys_under("SOLVER.SCHEDULE") - {"SOLVER.SCHEDULE.TYPE"}

    readers = {key: setting.read_by for key, setting in SCHEMA.items()} | _REFERENCE_KEYS_READ_BY
    return {key for key, read_by in readers.items() if not read_by & work or is_under(key, *sections)}
