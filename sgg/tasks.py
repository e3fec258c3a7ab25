"""The three tasks of the benchmark."""

from enum import StrEnum


class Task(StrEnum):
    """What a model is given of an image: its boxes and their classes, its boxes alone, or nothing."""

    PREDCLS = "predcls"  # boxes and classes are given
    SGCLS = "sgcls"  # boxes are given
    SGDET = "sgdet"  # nothing is given
