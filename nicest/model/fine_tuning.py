"""What training starts from. Of a checkpoint with other names than the data's, all that fits carries over."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from nicest.build.relation import task_of
from nicest.compat import checkpoints as reference
from nicest.compat.weights import DETECTOR, detector_weights, predicate_count
from nicest.config import HEAD, Config
from nicest.model.checkpoints import (
    PIXELS,
    load_detector,
    load_frozen_detector,
    load_model,
    named_checkpoint,
    reads_names,
    renamed_weights,
    with_widths_of,
)
from nicest.model.frozen import FrozenHalf, build_frozen_half, frozen_half_class
from nicest.model.models import DetectorModel, SceneGraphModel, new_model
from sgg.data.annotations import Vocabulary
from sgg.engine.checkpoint import Checkpoint, load_strictly
from sgg.errors import UserError, blame
from sgg.models import open_vocabulary

logger = logging.getLogger(__name__)


def detector_to_fine_tune(path: Path, vocabulary: Vocabulary, cfg: Config) -> DetectorModel:
    old = load_detector(path, replace(vocabulary, classes=_vocabulary_of(path, vocabulary).classes), cfg)
    if old.vocabulary == vocabulary:
        return old
    new = DetectorModel(old.cfg, vocabulary)
    _carry_over(old, new, old.vocabulary, vocabulary, lambda names: DetectorModel(old.cfg, names))
    return new


def with_starting_widths(cfg: Config) -> Config:
    """So that the run's cache keys, config and checkpoints describe the model that MODEL.WEIGHT starts."""
    return with_widths_of(named_checkpoint(cfg), cfg) if cfg.MODEL.WEIGHT and cfg.MODEL.RELATION_ON else cfg


def gives_frozen_half(cfg: Config) -> bool:
    """Whether training takes the frozen half of MODEL.WEIGHT. A model that reads names goes on any frozen half."""
    return bool(cfg.MODEL.WEIGHT) and not reads_names(named_checkpoint(cfg))


def starting_frozen_half(cfg: Config, vocabulary: Vocabulary) -> FrozenHalf:
    """The frozen half that training builds on: MODEL.WEIGHT's, the trained detector's, or one with its own weights."""
    needs_checkpoint, detector = frozen_half_class(cfg).needs_checkpoint, cfg.MODEL.PRETRAINED_DETECTOR_CKPT
    old = _starting_model(cfg, vocabulary) if gives_frozen_half(cfg) else None
    has_other_classes = old is not None and old.vocabulary.classes != vocabulary.classes
    if needs_checkpoint and detector and (old is None or has_other_classes):
        return load_frozen_detector(Path(detector), vocabulary, cfg)
    if detector:
        logger.info("MODEL.PRETRAINED_DETECTOR_CKPT is not read, since the frozen half comes from elsewhere")
    if old is not None:
        return _for_other_classes(old.frozen, vocabulary) if has_other_classes else old.frozen
    if needs_checkpoint:
        raise UserError(
            f"FEATURES.MODE {cfg.FEATURES.MODE} needs a trained detector in MODEL.PRETRAINED_DETECTOR_CKPT; "
            "MODEL.RELATION_ON False trains one, and the recipes in configs/boxes and configs/cached need none"
        )
    return build_frozen_half(cfg, vocabulary, pretrained=True)


def fill_trained_half(model: SceneGraphModel) -> None:
    """Give a new model the weights of its config's MODEL.WEIGHT."""
    if reads_names(path := named_checkpoint(model.cfg)):
        with blame(path):
            _fill_by_names(model, Checkpoint.load(path))
        return
    cfg, old = model.cfg, _starting_model(model.cfg, model.vocabulary)

    def build(names: Vocabulary) -> nn.Module:
        return new_model(cfg, names, build_frozen_half(cfg, names)).relation

    _carry_over(old.relation, model.relation, old.vocabulary, model.vocabulary, build)


def _fill_by_names(model: SceneGraphModel, saved: Checkpoint) -> None:
    """What the checkpoint lacks, such as CAME's gates, stays as it is. A pixel residual is fitted after training."""
    cfg = model.cfg
    if (predictor := cfg.MODEL.ROI_RELATION_HEAD.PREDICTOR) != open_vocabulary.NAME:
        raise UserError(
            f"it was trained with {HEAD}.PREDICTOR {open_vocabulary.NAME}, not {predictor}; "
            "configs/finetune.yaml is the recipe that starts from it"
        )
    weights = {
        name.removeprefix("relation."): tensor
        for name, tensor in renamed_weights(saved, model.vocabulary, cfg).items()
        if name.startswith("relation.") and not name.startswith(PIXELS)
    }
    if cfg.CAME.ENABLED:  # each expert starts as a copy of a single head
        for name in [name for name in weights if name.startswith("head.inner.")]:
            copies = (name.replace("inner", f"experts.{expert}", 1) for expert in range(cfg.CAME.EXPERTS))
            weights |= dict.fromkeys(copies, weights.pop(name))
    load_strictly(model.relation, model.relation.state_dict() | weights)


def _starting_model(cfg: Config, vocabulary: Vocabulary) -> SceneGraphModel:
    path = named_checkpoint(cfg)
    return load_model(path, _vocabulary_of(path, vocabulary), cfg)


def _for_other_classes(old: FrozenHalf, vocabulary: Vocabulary) -> FrozenHalf:
    if old.needs_checkpoint and old.predicts_classes(task_of(old.cfg)):
        raise UserError(
            f"the detector in {old.cfg.MODEL.WEIGHT} knows other classes than the data; fine-tune it first with "
            "MODEL.RELATION_ON False, and name the result in MODEL.PRETRAINED_DETECTOR_CKPT"
        )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # its class layers are never used, but its weights count in cache keys
        new = build_frozen_half(old.cfg, vocabulary)
    names = replace(vocabulary, classes=old.vocabulary.classes)
    _carry_over(old, new, names, vocabulary, lambda names: build_frozen_half(old.cfg, names))
    return new


def _carry_over(
    old: nn.Module, new: nn.Module, old_names: Vocabulary, names: Vocabulary, build: Callable[[Vocabulary], nn.Module]
) -> None:
    """Copy the tensors that depend on no list of names that has changed.

    Equal shapes would not tell, since an old and a new list may be equally long. So it builds a probe with one more
    name in each changed list. A tensor depends on such a list if its shape in the probe differs.
    """
    weights, fresh = old.state_dict(), new.state_dict()
    longer = {kind: (*listed, "") for kind, listed in vars(names).items() if listed != getattr(old_names, kind)}
    if longer:
        probe = build(replace(names, **longer)).state_dict()
        left = [name for name, tensor in fresh.items() if tensor.shape != probe[name].shape]
        weights.update({name: fresh[name] for name in left})
        if left:
            logger.info("the checkpoint has other %s, so these start anew: %s", " and ".join(longer), ", ".join(left))
    load_strictly(new, weights)


def _vocabulary_of(path: Path, data: Vocabulary) -> Vocabulary:
    """The reference's checkpoints hold no names. They are taken to be the data's if there are as many."""
    if not reference.is_reference_checkpoint(path):
        return Checkpoint.load(path).vocabulary
    saved = reference.read_weights(path)
    classes = len(detector_weights(saved).get(f"{DETECTOR}box_head.classify.bias", data.classes))
    predicates = predicate_count(saved) or len(data.predicates)

    def named(own: tuple[str, ...], count: int) -> tuple[str, ...]:
        return own if count == len(own) else tuple(map(str, range(count)))

    return Vocabulary(named(data.classes, classes), named(data.predicates, predicates))
