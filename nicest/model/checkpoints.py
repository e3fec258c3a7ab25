"""Loading models from our checkpoints and the reference's. Every tensor is filled, or the file is refused by name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from nicest.build.relation import HeadBuilder, build_head, task_of
from nicest.compat import checkpoints as reference
from nicest.compat.weights import DETECTOR, FREQUENCY_BIAS, detector_weights, fixed_widths, relation_weights
from nicest.config import HEAD, Config, Work, changed, load_config, settings_under
from nicest.config import settings as shared
from nicest.config.loader import TESTING_WORK
from nicest.dependencies.artifact import Digest
from nicest.dependencies.source_code import code_of
from nicest.model.frozen import FrozenHalf, build_frozen_half
from nicest.model.models import DetectorModel, SceneGraphModel, new_model
from sgg.config.schema import SCHEMA
from sgg.data.annotations import Vocabulary
from sgg.engine.checkpoint import Checkpoint, load_strictly
from sgg.errors import UserError, blame
from sgg.files import file_fingerprint
from sgg.models.layers.reference import Weights


def own_config(path: Path, options: list[str] | None = None, saved: Checkpoint | None = None) -> Config:
    """The config that a checkpoint was trained with, under `options`. `saved` spares reading the file again."""
    if not reference.is_reference_checkpoint(path):
        settings = (saved or Checkpoint.load(path)).settings
        _config_in(path, settings)
        return load_config(None, options or (), base=settings)
    beside = path.with_name(reference.SAVED_CONFIG)
    if not beside.exists():
        raise UserError(f"{path} does not carry its settings, and there is no {beside.name} beside it")
    return load_config(beside, options or (), work=TESTING_WORK & ~Work.SCORING)


def load_model(
    path: Path,
    vocabulary: Vocabulary,
    cfg: Config | None = None,
    head: HeadBuilder = build_head,
    *,
    saved: Checkpoint | None = None,
) -> SceneGraphModel:
    """A relation model for data of `vocabulary`: as the checkpoint describes itself, or as `cfg` describes it."""
    cfg = cfg or own_config(path)
    weights, cfg, trained_as = _read(path, vocabulary, cfg, SCHEMA, saved)
    if not any(name.startswith("relation.") for name in weights):
        raise UserError(
            f"{path} holds a detector alone; test it with MODEL.RELATION_ON False, "
            "or train on it with MODEL.PRETRAINED_DETECTOR_CKPT"
        )
    kind, wanted = trained_as.MODEL.META_ARCHITECTURE if trained_as else shared.TWO_HALVES, cfg.MODEL.META_ARCHITECTURE
    if kind != wanted:
        raise UserError(f"{path}: it was trained with MODEL.META_ARCHITECTURE {kind}, not {wanted}")
    model = new_model(cfg, vocabulary, build_frozen_half(cfg, vocabulary), head)
    with blame(path):
        if trained_as and model.predicts_classes and not model.frozen.predicts_classes(task_of(trained_as)):
            raise UserError(
                f"it was trained for {task_of(trained_as)}, so it never learnt the classes that {model.task} asks for"
            )
        if FREQUENCY_BIAS in weights and not cfg.MODEL.ROI_RELATION_HEAD.PREDICT_USE_BIAS:
            raise UserError(f"it was trained with {FREQUENCY_BIAS}, so it needs {HEAD}.PREDICT_USE_BIAS True")
        load_strictly(model, weights)
    return model


def load_detector(path: Path, vocabulary: Vocabulary, cfg: Config) -> DetectorModel:
    """The detector of a detector's or a relation model's checkpoint."""
    frozen = load_frozen_detector(path, vocabulary, cfg)
    return DetectorModel(frozen.cfg, vocabulary, frozen)


def load_frozen_detector(path: Path, vocabulary: Vocabulary, cfg: Config) -> FrozenHalf:
    """The same, as the frozen half that `cfg` names."""
    # A detector knows no predicates, so only the classes must agree.
    weights, cfg, _ = _read(path, Vocabulary(vocabulary.classes, ()), cfg, shared.DETECTOR)
    frozen = build_frozen_half(cfg, vocabulary)
    with blame(path):
        own = {name.removeprefix("frozen."): tensor for name, tensor in weights.items() if name.startswith(DETECTOR)}
        if not own:
            raise UserError("it holds no detector")
        load_strictly(frozen, own)
    return frozen


def checkpoint_digest(path: Path) -> Digest | str:
    """A hash of the file, and of the code that renames its tensors if it is the reference's."""
    if reference.is_reference_checkpoint(path):
        return Digest(file_fingerprint(path), code_of(relation_weights))
    return file_fingerprint(path)


def with_widths_of(path: Path, cfg: Config) -> Config:
    """`cfg` with the widths that the checkpoint keeps, whatever a config says."""
    return changed(cfg, _open(path).widths)


@dataclass(frozen=True)
class _Contents:
    weights: Weights  # under our names
    widths: Mapping[str, int]  # by key: those that the configs of its time had no setting for
    ours: Checkpoint | None = None
    trained_as: Config | None = None


def _open(path: Path, saved: Checkpoint | None = None) -> _Contents:
    if reference.is_reference_checkpoint(path):
        theirs = reference.read_weights(path)
        with blame(path, RuntimeError, LookupError):
            return _Contents(detector_weights(theirs) | relation_weights(theirs), fixed_widths(theirs))
    saved = saved or Checkpoint.load(path)
    trained_as = _config_in(path, saved.settings)
    widths = settings_under(trained_as, "CAME.GATE_WIDTH") if trained_as.CAME.ENABLED else {}
    return _Contents(dict(saved.weights), widths, saved, trained_as)


def _config_in(path: Path, settings: Mapping[str, object]) -> Config:
    """A whole model whose plug-in is missing is named first, since that explains why its keys are unknown."""
    with blame(path):
        key = "MODEL.META_ARCHITECTURE"
        SCHEMA[key].check(key, settings.get(key, shared.TWO_HALVES))
        return load_config(None, base=settings)


def _read(
    path: Path, vocabulary: Vocabulary, cfg: Config, keys: Iterable[str], saved: Checkpoint | None = None
) -> tuple[Weights, Config, Config | None]:
    """The tensors under our names, `cfg` with what they dictate, and their own config if the file has one.

    Those of `keys` that bind must have the values that it was trained with.
    """
    file = _open(path, saved)
    with blame(path):
        cfg = changed(cfg, file.widths) if file.widths else cfg
        if file.ours and file.trained_as:
            file.ours.vocabulary.require_same(vocabulary)
            if cfg.MODEL.RESNETS.STRIDE_IN_1X1:  # the default, which a detector from timm's weights overrules
                cfg = changed(cfg, settings_under(file.trained_as, shared.STRIDE_IN_1X1))
            for key, value in settings_under(cfg, *(key for key in keys if SCHEMA[key].binds)).items():
                if file.ours.settings.get(key, value) != value:
                    raise UserError(f"it was trained with {key} {file.ours.settings[key]!r}, not {value!r}")
    return file.weights, cfg, file.trained_as
