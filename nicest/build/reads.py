"""Which settings a model reads, so that no other setting makes its stages run again."""

from collections.abc import Sequence
from typing import Any

from nicest.build.relation import CAUSAL, context_name
from nicest.build.solver import PLATEAU
from nicest.config import HEAD, Config, settings_under
from nicest.plugins import CONTEXTS, HEADS, OBJECTIVES, REGISTRIES, Plugin, Registry
from sgg.errors import UserError
from sgg.tasks import Task

_TRUE_BOXES = f"{HEAD}.ADD_GTBOX_TO_PROPOSAL_IN_TRAIN"
SCORING = ("TEST.RELATION.IOU_THRESHOLD", "TEST.TRADE_OFF", "TEST.LOGIT_ADJUSTMENT")
# Endings of keys.
_TEST_TIME = ("_TEST", "EFFECT_TYPE", "LATER_NMS_PREDICTION_THRES", "RELATION.REQUIRE_OVERLAP", "TO_VAL", "VAL_PERIOD")
_TEST_TIME_OF_DETECTOR = ("SCORE_THRESH", "DETECTIONS_PER_IMG", "HEADS.NMS", "PER_CLS_TOPN", "FILTER_DUPLICATES")


def task_of(cfg: Config) -> Task:
    head = cfg.MODEL.ROI_RELATION_HEAD
    if head.USE_GT_BOX:
        return Task.PREDCLS if head.USE_GT_OBJECT_LABEL else Task.SGCLS
    if head.USE_GT_OBJECT_LABEL:
        raise UserError(f"{HEAD}.USE_GT_BOX False asks for SGDet, which needs USE_GT_OBJECT_LABEL False too")
    return Task.SGDET


def uses_detector(cfg: Config) -> bool:
    mode = cfg.FEATURES.MODE
    return not cfg.MODEL.RELATION_ON or mode == "online" or (mode == "cached" and not cfg.FEATURES.BACKBONE)


def feature_settings(cfg: Config) -> dict[str, Any]:
    """What the detector's vectors for given boxes depend on."""
    sections = (
        "MODEL.BACKBONE.CONV_BODY",
        "MODEL.RESNETS",
        "MODEL.ROI_BOX_HEAD",
        "INPUT",
        "DATALOADER.SIZE_DIVISIBILITY",
    )
    return settings_under(cfg, *sections, without=["INPUT.FLIP"])


def detection_settings(cfg: Config) -> dict[str, Any]:
    """What its detections depend on besides."""
    return settings_under(cfg, "MODEL.RPN", "MODEL.ROI_HEADS", "MODEL.CLS_AGNOSTIC_BBOX_REG", _TRUE_BOXES)


def model_settings(cfg: Config) -> dict[str, Any]:
    """All that a trained model's predictions depend on, beside its data and method."""
    sections = ["SOLVER", "INPUT.FLIP", "DTYPE", "SEED", "MODEL.RELATION_ON"]
    unread = ["SOLVER.CHECKPOINT_PERIOD", "SOLVER.IMS_PER_PASS", _TRUE_BOXES]
    if not cfg.MODEL.RELATION_ON:
        sections += ["MODEL.BACKBONE"]
    else:
        sections += ["FEATURES", HEAD, "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM", "TEST.RELATION"]
        unread += ["TEST.RELATION.IOU_THRESHOLD"]
        unread += [f"{HEAD}.CAUSAL"] * (cfg.MODEL.ROI_RELATION_HEAD.PREDICTOR != CAUSAL)
        sections += ["CAME"] if cfg.CAME.ENABLED else ["CAME.ENABLED"]
        unread += [f"{HEAD}.TRANSFORMER"] * (context_name(cfg) != "transformer")
        if task_of(cfg) is Task.SGDET:
            sections += [f"MODEL.ROI_HEADS.{key}" for key in ("FG_IOU_THRESHOLD", "SCORE_THRESH", "DETECTIONS_PER_IMG")]
    of_detector = feature_settings(cfg) | detection_settings(cfg) if uses_detector(cfg) else {}
    return settings_under(cfg, *sections, without=unread) | of_detector | _plugin_settings(cfg, CONTEXTS, HEADS)


def loss_recipe(cfg: Config) -> dict[str, Any]:
    return settings_under(cfg, "LOSS") | _plugin_settings(cfg, OBJECTIVES) | plugin_sources(cfg, OBJECTIVES)


def plugin_sources(cfg: Config, *registries: Registry) -> dict[str, list[str]]:
    """Hashes of the code of the plug-ins that the config chooses: by default those of its model."""
    chosen = _chosen(cfg, registries or (CONTEXTS, HEADS))
    return {f"source of {name}": list(plugin.source) for name, plugin in chosen.items()}


def _plugin_settings(cfg: Config, *registries: Registry) -> dict[str, Any]:
    """A builder may read the keys of any plug-in of its file."""
    files = {plugin.source[0] for plugin in _chosen(cfg, registries).values()}
    plugins = (plugin for registry in REGISTRIES for plugin in registry.values() if plugin.source[0] in files)
    keys = [key for plugin in plugins for key in plugin.settings]
    return settings_under(cfg, *keys) if keys else {}


def _chosen(cfg: Config, registries: Sequence[Registry]) -> dict[str, Plugin]:
    names = settings_under(cfg, *(registry.key for registry in registries))
    return {
        names[registry.key]: registry[names[registry.key]] for registry in registries if names[registry.key] in registry
    }


def training_settings(cfg: Config) -> dict[str, Any]:
    """Those that its weights depend on. What acts at test time counts only if validation steers the schedule."""
    settings = model_settings(cfg)
    if cfg.SOLVER.SCHEDULE.TYPE == PLATEAU:
        return settings | settings_under(cfg, *SCORING)
    endings = _TEST_TIME if cfg.MODEL.RELATION_ON else _TEST_TIME + _TEST_TIME_OF_DETECTOR
    return {key: value for key, value in settings.items() if not key.endswith(endings)}


def checkpoint_settings(cfg: Config) -> dict[str, Any]:
    """What a checkpoint carries, so that it alone gives its run's metrics."""
    return model_settings(cfg) | settings_under(cfg, "DATASETS.NUM_VAL_IMAGES", "GROUPS", *SCORING)
