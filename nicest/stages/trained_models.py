"""A model that a stage needs as input: one that another stage trains, or a checkpoint that the user names."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from nicest.cache import Stage
from nicest.models import MODEL_FILE, HeadBuilder, SceneGraphModel, build_head, load_model
from nicest.workspace import Workspace
from sgg.errors import blame
from sgg.files import file_fingerprint


@dataclass(frozen=True)
class TrainedModel:
    key: str
    load: Callable[[], SceneGraphModel]


def from_stage(workspace: Workspace, stage: Stage, head: HeadBuilder = build_head) -> TrainedModel:
    def load() -> SceneGraphModel:
        return load_model(workspace.cache.run(stage) / MODEL_FILE, workspace.data.vocabulary, head=head)

    return TrainedModel(stage.key, load)


def from_file(workspace: Workspace, path: Path, setting: str) -> TrainedModel:
    """Loads it now, so that a wrong file is refused before any training."""
    with blame(setting):
        model = load_model(path, workspace.data.vocabulary)
    return TrainedModel(f"{file_fingerprint(path)} {model.frozen.key(workspace, 'train')}".strip(), lambda: model)
