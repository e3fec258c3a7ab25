"""Building, saving and loading whole models."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from nicest.config import Config, load_config, settings_under
from nicest.frozen import FrozenHalf, build_frozen_half
from nicest.workspace import Workspace
from sgg.data.annotations import Vocabulary
from sgg.engine.checkpoint import Checkpoint, load_strictly
from sgg.engine.inference import Inference
from sgg.errors import UserError, blame
from sgg.models.context import Context
from sgg.models.heads import Head, PlainHead
from sgg.models.layers import FrequencyBias
from sgg.models.model import RelationModel
from sgg.models.motifs import Motifs
from sgg.tasks import Task

MODEL_FILE = "model.safetensors"
HeadBuilder = Callable[[Config, Context, Vocabulary], Head]

# These change what a model computes without always changing the shape of a tensor.
_BINDING_SETTINGS = ("FEATURES.MODE", "FEATURES.BACKBONE", "FEATURES.IMAGE_SIZE", "MODEL.ROI_RELATION_HEAD.PREDICTOR")


def task_of(cfg: Config) -> Task:
    head = cfg.MODEL.ROI_RELATION_HEAD
    if not (head.USE_GT_BOX and head.USE_GT_OBJECT_LABEL):
        raise UserError("models serve PredCls: set USE_GT_BOX and USE_GT_OBJECT_LABEL of MODEL.ROI_RELATION_HEAD True")
    return Task.PREDCLS


def training_settings(cfg: Config) -> dict[str, Any]:
    """All that a trained model depends on, beside its data and method."""
    elsewhere = ("MODEL.DEVICE", "MODEL.WEIGHT", "SOLVER.CHECKPOINT_PERIOD")
    return settings_under(cfg, "MODEL", "FEATURES", "INPUT", "SOLVER", "DTYPE", "SEED", without=elsewhere)


def build_context(cfg: Config, vocabulary: Vocabulary) -> Context:
    head = cfg.MODEL.ROI_RELATION_HEAD
    return Motifs(
        input_width=cfg.MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM,
        width=head.CONTEXT_HIDDEN_DIM,
        class_count=len(vocabulary.classes),
        embed_width=head.EMBED_DIM,
        object_layers=head.CONTEXT_OBJ_LAYER,
        edge_layers=head.CONTEXT_REL_LAYER,
        dropout=head.CONTEXT_DROPOUT_RATE,
    )


def build_head(cfg: Config, context: Context, vocabulary: Vocabulary) -> Head:
    head, predicates = cfg.MODEL.ROI_RELATION_HEAD, len(vocabulary.predicates)
    bias = FrequencyBias(len(vocabulary.classes), predicates) if head.PREDICT_USE_BIAS else None
    input_width = cfg.MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM
    return PlainHead(context, input_width=input_width, width=head.CONTEXT_POOLING_DIM, outputs=predicates, bias=bias)


class SceneGraphModel(nn.Module):
    """Both halves, with the settings and vocabulary that they were built for."""

    def __init__(self, cfg: Config, vocabulary: Vocabulary, frozen: FrozenHalf, head: HeadBuilder = build_head) -> None:
        super().__init__()
        self.cfg, self.vocabulary, self.task = cfg, vocabulary, task_of(cfg)
        self.frozen = frozen
        context = build_context(cfg, vocabulary)
        encoder = frozen.encoder(cfg, len(vocabulary.classes))
        self.relation = RelationModel(encoder, context, head(cfg, context, vocabulary))

    def on(self, workspace: Workspace, split: str, *, flips: bool = False) -> Inference:
        """Ready to run on a split."""
        self.to(workspace.runtime.device)
        return Inference(self.relation, self.frozen.source(workspace, split, flips=flips), workspace.runtime)

    def save(self, path: Path) -> None:
        Checkpoint(self.state_dict(), training_settings(self.cfg), self.vocabulary).save(path)


def load_model(
    path: Path, vocabulary: Vocabulary, cfg: Config | None = None, head: HeadBuilder = build_head
) -> SceneGraphModel:
    """Load a checkpoint for data of `vocabulary`: as it describes itself, or into the model that `cfg` describes."""
    checkpoint = Checkpoint.load(path)
    with blame(path):
        checkpoint.vocabulary.require_same(vocabulary)
        own = load_config(None, base=checkpoint.settings)
        cfg = cfg or own
        for key, value in settings_under(own, *_BINDING_SETTINGS).items():
            if value != settings_under(cfg, key)[key]:
                raise UserError(f"it was trained with {key} {value!r}, not {settings_under(cfg, key)[key]!r}")
        model = SceneGraphModel(cfg, vocabulary, build_frozen_half(cfg, pretrained=False), head)
        load_strictly(model, checkpoint.weights)
    return model
