"""The judge of a run's training split, and the cached training of its models."""

import logging
from functools import cached_property
from pathlib import Path

import numpy as np

from nice.judge.clues import principal_components
from nice.judge.folds import Folds, HeldOut
from nice.judge.verdicts import Judge, Policy
from nicest.config.settings import ANNOTATOR_KEY
from nicest.dependencies.artifact import Artifact, Cost, Digest, Inputs
from nicest.dependencies.source_code import code_of
from nicest.model.frozen import FrozenHalf
from nicest.run.cleaned import documents_of
from nicest.run.regions import features_inputs, read_images, region_source
from nicest.run.workspace import Workspace
from sgg.config import Config
from sgg.data.batching.order import FileOrder
from sgg.features.sources import StoreLoader
from sgg.files import fingerprint
from sgg.tasks import Task
from sgg.transfers import to_host

_IMAGES_PER_BATCH = 8
_READERS_OF_THE_MODELS = ["nice.judge.verdicts", "nicest.run.cleaned"]

logger = logging.getLogger(__name__)


class Judging:
    """Its models read the annotated boxes and classes whatever the task, so one judge serves every cleaner."""

    def __init__(self, workspace: Workspace, cfg: Config, frozen: FrozenHalf) -> None:
        self._workspace, self._frozen, self._settings, self._seed = workspace, frozen, cfg.JUDGE, cfg.SEED

    @cached_property
    def inputs(self) -> Inputs:
        """All that its verdicts depend on."""
        policy = {f"JUDGE.{key}": self._settings[key] for key in ("MIN_CHANCE", "MAX_GROWTH")}
        annotators = fingerprint(self._annotators.tolist())
        return {"judge": self._models, "code of the judge": code_of(Judge), "annotators": annotators, **policy}

    @cached_property
    def judge(self) -> Judge:
        """Its models are trained now, unless that was done before. All ranks must ask for it together."""
        held_out = HeldOut(self._folds, self._workspace.cache.run(self._models))
        return Judge(held_out, Policy(self._settings.MIN_CHANCE, self._settings.MAX_GROWTH), self._annotators)

    @cached_property
    def _annotators(self) -> np.ndarray:
        """[R] who wrote each training label, as the label or its image says, or else an empty text."""
        train, key = documents_of(self._workspace)["train"], self._settings.ANNOTATOR_KEY
        images = train.split.relation_images.tolist()
        names = [
            train.images[image].get(key) if label.get(key) is None else label[key]
            for label, image in zip(train.relations, images, strict=True)
        ]
        if key not in ("", ANNOTATOR_KEY) and all(name is None for name in names):
            logger.warning("no training image or relation has the key %r, which JUDGE.ANNOTATOR_KEY names", key)
        return np.array(["" if name is None else str(name) for name in names], object)

    @cached_property
    def _models(self) -> Artifact:
        workspace, frozen = self._workspace, self._frozen
        features = features_inputs(workspace, frozen, "train", Task.PREDCLS) if frozen.stores_features() else {}
        inputs = {
            "train labels": workspace.data.train.fingerprint,
            "train features": Digest(features),
            "SEED": self._seed,
            **{f"JUDGE.{key}": self._settings[key] for key in ("FOLDS", "EPOCHS")},
            "code": code_of(Judging, without=["sgg.detector", "sgg.evaluation", *_READERS_OF_THE_MODELS]),
        }
        return Artifact("nice-judge", inputs, self._train, "nice", self._cost)

    def _cost(self) -> Cost:
        if self._frozen.stores_features():
            read_images(self._workspace, self._frozen, "train", Task.PREDCLS)
        return Cost()

    def _train(self, folder: Path) -> None:
        self._folds.train(folder, self._settings.EPOCHS)

    @cached_property
    def _folds(self) -> Folds:
        workspace = self._workspace
        return Folds(workspace.data.train, self._visual(), self._settings.FOLDS, self._seed, workspace.runtime.device)

    def _visual(self) -> np.ndarray:
        """[N, width] of the annotated boxes' vectors. A frozen half that stores none leaves it without width."""
        workspace, train = self._workspace, self._workspace.data.train
        source = (
            region_source(workspace, self._frozen, "train", Task.PREDCLS) if self._frozen.stores_features() else None
        )
        if not (source and isinstance(source.load, StoreLoader) and source.load.stores):
            return np.zeros((len(train.labels), 0), np.float32)
        order = FileOrder(train, _IMAGES_PER_BATCH)

        def vectors_of(step: int) -> np.ndarray:
            # A store's rows may be a detector's candidates, so only the source knows each box's vector.
            scenes = order(step)
            regions = source.regions(scenes, workspace.runtime.to_device(source.load(scenes)))
            return to_host(regions.features["objects"])[0].flatten(1).float().numpy()

        return principal_components(vectors_of, order.steps, len(train.labels))
