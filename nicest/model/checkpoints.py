"""Loading models from our checkpoints and the reference's. Every tensor is filled, or the file is refused by name."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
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
from sgg.files import file_fingerprint, read_header
from sgg.models import open_vocabulary
from sgg.models.layers.reference import Weights
from sgg.pretrained.text_encoder import TextEncoder

STARTER = Path(__file__).parents[1] / "predicting/starter/model.safetensors"
PIXELS = "relation.pixels."  # how the names of the pixel residual's tensors begin
_OWN_RATE = f"{HEAD}.OPEN_VOCABULARY.OWN_RATE"


def named_checkpoint(cfg: Config) -> Path:
    """The file that MODEL.WEIGHT names. The word `starter` is the one in the package, unless a file has that name."""
    path = Path(cfg.MODEL.WEIGHT)
    return STARTER if cfg.MODEL.WEIGHT == "starter" and not path.is_file() else path


def reads_names(path: Path) -> bool:
    """Whether a checkpoint is of the starter's kind, which serves any classes and predicates."""
    with suppress(UserError, KeyError, TypeError):  # the reference's files have no header
        return bool(read_header(path)["settings"][f"{HEAD}.PREDICTOR"] == open_vocabulary.NAME)
    return False


def renamed_weights(saved: Checkpoint, vocabulary: Vocabulary, cfg: Config) -> Weights:
    """Those of a checkpoint that `reads_names`, for this vocabulary. Only a new name loads the text encoder."""
    encoder = cache(partial(TextEncoder, cfg.TEXT_ENCODER or saved.settings["TEXT_ENCODER"]))
    return open_vocabulary.renamed(saved.weights, saved.vocabulary, vocabulary, lambda *names: encoder()(*names))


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
    weights = file.weights
    with blame(path):
        cfg = changed(cfg, file.widths) if file.widths else cfg
        if file.ours and file.trained_as:
            if _can_be_renamed(path, file.ours, vocabulary):
                weights = renamed_weights(file.ours, vocabulary, cfg)
            else:
                file.ours.vocabulary.require_same(vocabulary)
            if _OWN_RATE in file.ours.settings:  # it says which layers there are, and the starter has none of them
                cfg = changed(cfg, settings_under(file.trained_as, _OWN_RATE))
            if cfg.MODEL.RESNETS.STRIDE_IN_1X1:  # the default, which a detector from timm's weights overrules
                cfg = changed(cfg, settings_under(file.trained_as, shared.STRIDE_IN_1X1))
            for key, value in settings_under(cfg, *(key for key in keys if SCHEMA[key].binds)).items():
                if file.ours.settings.get(key, value) != value:
                    raise UserError(f"it was trained with {key} {file.ours.settings[key]!r}, not {value!r}")
    return weights, cfg, file.trained_as


def _can_be_renamed(path: Path, saved: Checkpoint, vocabulary: Vocabulary) -> bool:
    """A detector knows only the classes that it was trained on, and a pixel residual only the predicates."""
    has_fixed_classes = any(name.startswith(DETECTOR) for name in saved.weights) or not vocabulary.predicates
    has_fixed_predicates = any(name.startswith(PIXELS) for name in saved.weights)
    return (
        reads_names(path)
        and not has_fixed_classes
        and not (has_fixed_predicates and vocabulary.predicates != saved.vocabulary.predicates)
    )
