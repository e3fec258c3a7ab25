"""Builds the metrics that a config names."""

import numpy as np

from nicest.config import Config
from sgg.data.annotations import Annotations
from sgg.evaluation.metric import Combined, Metric
from sgg.registry import METRICS
from sgg.tasks import Task


def build_protocol(cfg: Config, task: Task, train: Annotations, groups: np.ndarray) -> Metric:
    """The metrics of TEST.PROTOCOL alone."""
    return METRICS.build(cfg.TEST.PROTOCOL, cfg, task, train, groups=groups)


def build_metrics(cfg: Config, task: Task, train: Annotations, groups: np.ndarray) -> Combined:
    extras = [METRICS.build(name, cfg, task, train, groups=groups) for name in cfg.TEST.METRICS]
    return Combined(build_protocol(cfg, task, train, groups), extras)
