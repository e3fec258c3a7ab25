"""Builds the whole model that a config names, and refuses what only a model of two halves can have."""

from torch.nn.parameter import is_lazy

from nicest.build.relation import task_of
from nicest.config import HEAD, Config
from nicest.config.settings import is_whole
from nicest.registry import MODELS
from sgg.config.node import values_of
from sgg.config.schema import SCHEMA, is_under
from sgg.data.annotations import Vocabulary
from sgg.engine.whole.model import WholeModel
from sgg.errors import UserError
from sgg.registry import usage_recorded
from sgg.tasks import Task

# These choose a method. A run that passed over one of them would report results under a name that is not true.
_OF_TWO_HALVES = (
    *(f"{HEAD}.{key}" for key in ("PREDICTOR", "HEAD", "CAUSAL.EFFECT_TYPE", "LABEL_SMOOTHING_LOSS")),
    *("CAME.ENABLED", "LOSS.NAME", "LOSS.SCALE", "NICE.LOSS", "DATALOADER.SAMPLER", "DATASETS.DETECTIONS"),
    "TEST.RELATION.LATER_NMS_PREDICTION_THRES",
)
_SETTINGS_OF_TASKS = {
    Task.PREDCLS: f"{HEAD}.USE_GT_BOX and USE_GT_OBJECT_LABEL True",
    Task.SGCLS: f"{HEAD}.USE_GT_BOX True and USE_GT_OBJECT_LABEL False",
    Task.SGDET: f"{HEAD}.USE_GT_BOX and USE_GT_OBJECT_LABEL False",
}


def tasks_served(cfg: Config) -> list[Task]:
    """Those that the config's whole model was registered for."""
    name = cfg.MODEL.META_ARCHITECTURE
    tasks = MODELS[name].traits.get("tasks", [Task.SGDET])
    if not tasks or any(task not in list(Task) for task in tasks):
        raise UserError(f"the tasks of {name} must be a list of some of {', '.join(Task)}, not {tasks!r}")
    return list(map(Task, tasks))


def build_whole_model(cfg: Config, vocabulary: Vocabulary) -> WholeModel:
    name, task, served = cfg.MODEL.META_ARCHITECTURE, task_of(cfg), tasks_served(cfg)
    if task not in served:
        raise UserError(f"{name} does not serve {task}; for {served[-1]}, set {_SETTINGS_OF_TASKS[served[-1]]}")
    model = MODELS.build(name, cfg, vocabulary, task=task)
    if not isinstance(model, WholeModel):
        raise UserError(f"{name} must be a nicest.WholeModel; see docs/whole-models.md")
    if any(map(is_lazy, model.parameters())):
        raise UserError(f"{name} has lazy layers, which no checkpoint could fill; give each its input width")
    return model


def refuse_other_methods(cfg: Config, read: set[str]) -> None:
    """`read` are the config keys and sections that the whole model's builder has read."""
    values = values_of(cfg)
    for key in _OF_TWO_HALVES:
        if not is_under(key, *read) and values[key] != SCHEMA[key].default:
            require_two_halves(cfg, f"{key} {values[key]}")


@usage_recorded()  # what this reads is not read by the part that calls it
def require_two_halves(cfg: Config, wanted: str) -> None:
    """Refuse what is `wanted` of the config's model, if that is a whole one."""
    if is_whole(cfg):
        raise UserError(
            f"{cfg.MODEL.META_ARCHITECTURE} is a whole model, with its own layers, pairs and losses, so it cannot have "
            f"{wanted}; leave that out"
        )
