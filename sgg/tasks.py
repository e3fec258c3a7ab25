"""The three tasks of the benchmark."""

from enum import StrEnum


class Task(StrEnum):
    PREDCLS = "predcls"  # boxes and classes are given
    SGCLS = "sgcls"  # boxes are given
    SGDET = "sgdet"  # nothing is given
