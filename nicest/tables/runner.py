"""Runs a table's rows. They share one cache, so a stage that two rows or two tables have in common runs once."""

import logging
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nicest.build.data import read_data, reader_of
from nicest.build.whole import tasks_served
from nicest.config import HEAD, Config, as_options, load_config, settings_under
from nicest.config.settings import DETECTOR_STAGE, is_whole
from nicest.model.frozen import frozen_half_class
from nicest.run.cache import CachePolicy
from nicest.run.file_names import MODEL_FILE
from nicest.run.holds import Holds
from nicest.run.ood import make_ood_split
from nicest.run.pipeline import Pipeline
from nicest.run.workspace import Workspace, memo_path
from nicest.tables.models import BEST, defining_settings, recipe_of
from nicest.tables.spec import Row
from sgg.data.dataset import Dataset
from sgg.data.file_memo import FileMemo
from sgg.data.readers import split_file
from sgg.errors import UserError
from sgg.files import fingerprint, wait_until_visible
from sgg.tasks import Task

logger = logging.getLogger(__name__)

_FAMILY_OF_MODE = {"none": "boxes", "cached": "cached", "backbone": "backbone", "online": "vg"}
_PAPER_DATA = {"vg": ("vg150", 151, 51), "gqa": ("gqa200", 201, 101)}  # reader, classes and predicates
# A plug-in's stage may learn from any of the built-in ones. Only those that it needs are trained.
_STAGE_SETTINGS: dict[str, dict[str, Any]] = {
    "baseline": {"PIPELINE.STAGES": "baseline"},
    "nice": {"PIPELINE.STAGES": "nice"},
    "nist": {"PIPELINE.STAGES": "baseline,nice,nist"},
    DETECTOR_STAGE: {"PIPELINE.STAGES": "baseline", "MODEL.RELATION_ON": False},
}


@dataclass(frozen=True)
class Runner:
    data: Path
    mode: str
    output: Path
    options: Sequence[str] = ()  # the user's settings, which come before a row's own
    ood_data: Path | None = None  # the user's own OOD split
    policy: CachePolicy = field(default_factory=CachePolicy)
    _holds: Holds = field(default_factory=Holds, init=False)  # a later row or a grid's winner may read any entry again

    def config(self, row: Row, task: Task, seed: int) -> Config:
        family = _FAMILY_OF_MODE[self.mode]
        recipe, method = (row.config, {}) if row.config else recipe_of(row.model or "motifs", family)
        # On VG the rows stand beside the paper's figures, so they take the loss that the paper describes.
        experts = Path("configs", family, "came_reweighted.yaml" if family == "vg" else "came.yaml")
        came = settings_under(load_config(experts), "CAME", "LOSS") if row.came else {}
        own: dict[str, Any] = {
            **(defining_settings(row.model) if row.model else {}),
            f"{HEAD}.USE_GT_BOX": task is not Task.SGDET,
            f"{HEAD}.USE_GT_OBJECT_LABEL": task is Task.PREDCLS,
            **_STAGE_SETTINGS.get(row.stage, {"PIPELINE.STAGES": f"baseline,nice,nist,{row.stage}"}),
            "DATASETS.DIR": self.ood_folder if row.ood else self.data,
            "SEED": seed,
            **row.settings,
        }
        key, name = fingerprint(self.mode, repr(row), self.options, as_options(own)), re.sub(r"\W+", "-", row.name)
        own["OUTPUT_DIR"] = self.output / "runs" / f"{name[:40].strip('-')}-{task}-seed{seed}-{key}"
        # A row's own settings may override the user's, and so may FREQ, which is nothing without its bias.
        reserved = own.keys() - (row.settings.keys() - row.grid.keys()) - {f"{HEAD}.PREDICT_USE_BIAS"}
        clashes = sorted(reserved.intersection(self.options[::2]))
        if clashes:
            raise UserError(f"the table sets {clashes[0]} for each row; use its flags, or a row's own settings")
        shared = ["CACHE_DIR", str(self.output / "cache")]
        cfg = load_config(recipe, [*shared, *as_options(method | came), *self.options, *as_options(own)])
        if (row.stage == DETECTOR_STAGE) == cfg.MODEL.RELATION_ON:
            raise UserError(f"MODEL.RELATION_ON {cfg.MODEL.RELATION_ON} contradicts the stage of row {row.name!r}")
        if row.model and is_whole(cfg) and "MODEL.META_ARCHITECTURE" not in row.settings:
            raise UserError(f"row {row.name!r} is the model {row.model}; name a whole model in a row's own config")
        return cfg

    def serves(self, row: Row, task: Task) -> bool:
        """Whether the row's method is built, and this feature mode serves the task."""
        if not row.runs or (row.model == BEST and self.mode in ("backbone", "online")):
            return False
        cfg = self.config(row, task, 0)
        if row.stage == DETECTOR_STAGE:
            return task is Task.SGDET
        if is_whole(cfg):
            return task in tasks_served(cfg)
        frozen = frozen_half_class(cfg)
        if task is Task.SGDET:
            return frozen.finds_boxes or bool(cfg.DATASETS.DETECTIONS)
        return task is Task.PREDCLS or frozen.names_boxes or (frozen.predicts_classes(task) and row.model != "freq")

    def run(self, row: Row, task: Task, seed: int, *, with_model: bool = True) -> Path:
        """Gives the folder of its stage, which has its test pass."""
        logger.info("%s, %s, seed %d", row.name, task, seed)
        if row.tail_teacher:
            teacher = self.workspace(self.config(Row(row.name, row.tail_teacher, ood=row.ood), task, seed))
            self.pipeline(teacher, test=False).run()
            self._holds.add(*teacher.cache.holds)
            checkpoint = teacher.output / "baseline" / MODEL_FILE
            wait_until_visible(checkpoint)
            distilled = {"NIST.TAIL_TEACHER": checkpoint, "PIPELINE.STAGES": "baseline,nist"}
            row = replace(row, settings=row.settings | distilled)
        workspace = self.workspace(self.config(row, task, seed))
        self.pipeline(workspace, test=True).score(row.stage, with_model=with_model)
        self._holds.add(*workspace.cache.holds)
        return workspace.output / row.stage

    def workspace(self, cfg: Config) -> Workspace:
        return Workspace(cfg, self.policy)

    def pipeline(self, workspace: Workspace, *, test: bool) -> Pipeline:
        return Pipeline(workspace, test=test)

    @property
    def ood_folder(self) -> Path:
        return self.ood_data or self._generated_ood[0]

    @cached_property
    def datasets(self) -> dict[str, Dataset]:
        """The data set as it is, and its OOD split."""
        if self.ood_data:
            return {"original": self._read(self.data), "OOD (given)": self._read(self.ood_data)}
        return self._generated_ood[1]

    def is_paper_data(self, name: str | None) -> bool:
        """Whether the data has the files, the split and the vocabulary's size of that paper's data set."""
        if name not in _PAPER_DATA or split_file.is_in(self.data):
            return False
        reader, *sizes = _PAPER_DATA[name]
        if reader_of(self.settings, self.data).name != reader:
            return False
        vocabulary = self._read(self.data).vocabulary
        return [len(vocabulary.classes), len(vocabulary.predicates)] == sizes

    @cached_property
    def settings(self) -> Config:
        return load_config(None, self.options)

    @cached_property
    def _generated_ood(self) -> tuple[Path, dict[str, Dataset]]:
        folder = self.output / "ood" / fingerprint(str(self.data.resolve()), settings_under(self.settings, "DATASETS"))
        return folder, self._make_ood_split(folder)

    def _make_ood_split(self, folder: Path) -> dict[str, Dataset]:
        with self._memo_in_use(self.data):
            return make_ood_split(self.settings, self.data, folder)

    def _read(self, folder: Path) -> Dataset:
        with self._memo_in_use(folder):
            return read_data(self.settings, folder)

    def _memo_in_use(self, folder: Path) -> AbstractContextManager[None]:
        """The rows' own, so that the table opens no image that they have seen. Every rank must enter it."""
        return self._open_memo(memo_path(Path(self.settings.CACHE_DIR or self.output / "cache"), folder)).in_use()

    def _open_memo(self, path: Path) -> FileMemo:
        return FileMemo(path)
