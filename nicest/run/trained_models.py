"""A model that a stage or a cleaner needs: one that another stage trains, or a checkpoint that the user names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nicest.build.inputs import parts_inputs, shared_settings
from nicest.dependencies.artifact import Digest
from nicest.model.checkpoints import checkpoint_digest, load_model
from nicest.model.frozen import FrozenHalf
from nicest.model.models import SceneGraphModel
from nicest.registry import STAGES
from nicest.run.file_names import MODEL_FILE
from nicest.run.records import scratch_folder
from nicest.run.regions import inference_on, read_images, regions_inputs
from nicest.run.stage import Stage
from nicest.run.training import Training
from nicest.run.workspace import Workspace
from sgg.config import Work
from sgg.data.annotations import Annotations
from sgg.engine.inference import PAIR_VALUES, Inference
from sgg.errors import UserError, blame
from sgg.features.store import Store
from sgg.files import fingerprint
from sgg.registry import usage_recorded
from sgg.tasks import Task

Check = Callable[[SceneGraphModel], None]


class TrainedModel(Digest):
    """A model that is trained when it is first needed. `trained_model` gives one.

    Among the inputs of a stage or a cleaner, it has that work done again whenever the model changes.
    """

    def __init__(
        self, workspace: Workspace, frozen: FrozenHalf, task: Task, load: Callable[[], SceneGraphModel], *inputs: Any
    ) -> None:
        super().__init__(*inputs)
        self._workspace, self._frozen, self._task, self._load = workspace, frozen, task, load

    def load(self) -> SceneGraphModel:
        """Give the model, on the run's device. Its trained half is `relation`."""
        return self._load().to(self._workspace.runtime.device)

    def inference(self, *, flips: bool = False) -> Inference:
        """Give the model with the regions of the training split, and with `flips` those of its mirror images too."""
        return inference_on(self._workspace, self.load(), "train", flips=flips)

    def read_images(self, *, flips: bool = False) -> None:
        """Make the stores that `inference` would, without loading the model."""
        read_images(self._workspace, self._frozen, "train", self._task, flips=flips)

    def probabilities(self, folder: Path, choose: Callable[[Annotations], np.ndarray]) -> np.ndarray:
        """Score some pairs of the training split. Every rank must call it, and each gets all the rows.

        Args:
            folder: The one that `Stage.train` or `Cleaner.propose` was given. The result lies there until they end.
            choose: Gives the pairs [P, 2] of any images, in the order of the images, as `unlabelled_pairs` does.

        Returns:
            [P, predicates] for the pairs that `choose` gives of the whole split, with the background first.
        """
        train = self._workspace.data.train
        pairs = choose(train)
        store = scratch_folder(folder) / fingerprint(self.fingerprint, pairs)
        values = len(pairs) * len(train.vocabulary.predicates)
        self.inference().store_pairs(
            store, train, choose, lambda scores: scores.logits.softmax(dim=1), values=values, title="scoring pairs"
        )
        return Store(store).arrays[PAIR_VALUES]


@usage_recorded()  # here and below: what this reads is not read by the part that calls it
def trained_model(
    training: Training, name: str, *, subject: str = "the model", check: Check | None = None
) -> TrainedModel:
    """Give the model of another stage of the run, or that of a checkpoint.

    Args:
        training: The run.
        name: A stage that PIPELINE.STAGES lists or that is cached, or else the path of a checkpoint.
        subject: What error messages call it, such as the setting that named it.
        check: Raises a UserError for a checkpoint's model that cannot serve. It is called now, before any training.
    """
    if planned := training.workspace.unwritten_models.get(Path(name)):
        return from_stage(planned)
    if name not in STAGES.names():
        subject = f"{subject} is neither a stage nor a usable checkpoint"
        return from_file(training.workspace, Path(name), subject, check)
    stage = training.stage(name)
    is_trained_here = name in training.cfg.PIPELINE.STAGES or (name == "baseline" and training.starts_warm)
    if not is_trained_here and not training.workspace.cache.find(stage.artifact):
        raise UserError(
            f"{subject} is the stage {name}, which is not trained with these settings; "
            "add it to PIPELINE.STAGES, or name a checkpoint"
        )
    return from_stage(stage)


@usage_recorded()
def from_stage(stage: Stage) -> TrainedModel:
    training, workspace = stage.training, stage.training.workspace

    def load() -> SceneGraphModel:
        checkpoint = workspace.cache.run(stage.artifact) / MODEL_FILE
        return load_model(checkpoint, training.data.vocabulary, training.cfg, training.head)

    inputs = parts_inputs(training.cfg, training.usage, Work.INFERENCE)
    return TrainedModel(workspace, training.frozen, training.task, load, stage.artifact, inputs)


@usage_recorded()
def from_file(workspace: Workspace, path: Path, subject: str, check: Check | None) -> TrainedModel:
    """Loads it now, so that a file that is wrong, or that `check` refuses, stops the run before any training."""
    with blame(subject):
        model = load_model(path, workspace.data.vocabulary)
        if check:
            check(model)
    work = Work.MODEL | Work.INFERENCE
    inputs = shared_settings(model.cfg, work) | parts_inputs(model.cfg, model.usage, work)
    inputs |= regions_inputs(workspace, model.frozen, "train", model.task)
    return TrainedModel(workspace, model.frozen, model.task, lambda: model, checkpoint_digest(path), inputs)
