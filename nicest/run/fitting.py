"""What training a detector and training a relation model have in common."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import TypeVar

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from nicest.build.inputs import parts_inputs, shared_settings
from nicest.build.solver import build_optimizer, build_schedule
from nicest.config import Config, Work
from nicest.config.settings import PLATEAU, WATCHED, WATCHED_OF_A_DETECTOR
from nicest.dependencies.artifact import Artifact, Cost, Inputs
from nicest.model.checkpoints import checkpoint_digest, named_checkpoint
from nicest.model.models import Model, SceneGraphModel
from nicest.run.curves import curves_name, training_events
from nicest.run.file_names import BEST_STEP_FILE, CURVES_FOLDER, MODEL_FILE
from nicest.run.own_share import fit_own_share, has_own_mlp
from nicest.run.records import scratch_folder
from nicest.run.residual import add_pixels, has_residual
from nicest.run.scoring import validation_inputs, validation_metrics
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.engine.checkpoint import Checkpoint, Effort
from sgg.engine.hooks import Hook, WithHooks
from sgg.engine.trainer import Step, Trainer, TrainingModule, Validation
from sgg.errors import UserError
from sgg.files import write_bytes, write_json
from sgg.registry import HOOKS, Usage

Item = TypeVar("Item")
_RESUME_FILE = "training_state.pt"


def splits_read(workspace: Workspace, cfg: Config) -> list[str]:
    """Train, and val if the run validates."""
    val = workspace.data.val
    validates = cfg.SOLVER.TO_VAL and len(val.relations if cfg.MODEL.RELATION_ON else val.labels)
    if _validation_steers(cfg) and not validates:
        setting = "SOLVER.KEEP_BEST" if cfg.SOLVER.KEEP_BEST else PLATEAU
        raise UserError(f"{setting} needs SOLVER.TO_VAL True and a validation split with labels")
    if cfg.SOLVER.KEEP_BEST not in ("", *_watched(cfg)):
        raise UserError(f"SOLVER.KEEP_BEST must be one of {', '.join(_watched(cfg))} for this model")
    return ["train", "val"] if validates else ["train"]


def splits_learnt_from(cfg: Config) -> list[str]:
    return ["train", "val"] if _validation_steers(cfg) or has_residual(cfg) or has_own_mlp(cfg) else ["train"]


def _validation_steers(cfg: Config) -> bool:
    return cfg.SOLVER.SCHEDULE.TYPE == PLATEAU or bool(cfg.SOLVER.KEEP_BEST)


def _watched(cfg: Config) -> tuple[str, ...]:
    return WATCHED if cfg.MODEL.RELATION_ON else WATCHED_OF_A_DETECTOR


def training_inputs(workspace: Workspace, cfg: Config, usage: Usage, work: Work) -> Inputs:
    """What the weights of a model of these parts depend on, beside its regions and its method."""
    if sorted(cfg.SOLVER.STEPS) != cfg.SOLVER.STEPS:
        raise UserError(f"SOLVER.STEPS {cfg.SOLVER.STEPS} must rise; write each number without commas")
    work |= Work.TRAINING
    inputs = shared_settings(cfg, work) | parts_inputs(cfg, usage, work)
    inputs |= {f"{split} labels": workspace.data[split].fingerprint for split in splits_learnt_from(cfg)}
    if _validation_steers(cfg):
        inputs |= validation_inputs(workspace, cfg, usage)
    if hooks := cfg.SOLVER.HOOKS:  # they are built only with the model, so their settings are those that they spell out
        inputs |= {"SOLVER.HOOKS": hooks} | parts_inputs(cfg, Usage({HOOKS[name]: set() for name in hooks}), work)
    if cfg.MODEL.WEIGHT:
        inputs["initial weights"] = checkpoint_digest(named_checkpoint(cfg))
    return inputs


def training_cost(model: Model, trained: nn.Module, steps: int) -> Cost:
    """`trained` is the part of `model` that trains. They may lie on the meta device."""
    solver = model.cfg.SOLVER
    # A saved state has the weights, the optimizer's moments and any best weights. It stays until the next is whole.
    copies = 1 + (1 if solver.OPTIMIZER == "SGD" else 2) + bool(solver.KEEP_BEST)
    state = copies * _bytes_of(trained) if steps else 0
    return Cost(steps, solver.SCHEDULE.TYPE == PLATEAU, _bytes_of(model), scratch_bytes=2 * state)


def steps_saved(unfinished: Path) -> int:
    """Those that an interrupted training in this cache entry need not take again."""
    with suppress(OSError, RuntimeError, UnpicklingError, KeyError):
        state = torch.load(scratch_folder(unfinished) / _RESUME_FILE, "meta", weights_only=True, mmap=True)
        return int(state["step"])
    return 0


def _bytes_of(module: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in module.state_dict().values() if not is_lazy(tensor))


def train_and_save(
    name: str,
    folder: Path,
    workspace: Workspace,
    model: Model,
    losses: TrainingModule,
    batches: Callable[[Sequence[int]], Iterable[Step[Item]]],
    steps: int,
    start: Artifact | None = None,
) -> None:
    """`losses` holds the part of `model` that trains, and `start` is the run's model whose weights it has taken."""
    cfg, watched = model.cfg, _watched(model.cfg)

    def validate() -> dict[str, float]:
        metrics = validation_metrics(workspace, model)
        return {metric: metrics[metric] for metric in watched}

    validation = Validation(validate, watched[0], cfg.SOLVER.VAL_PERIOD, cfg.SOLVER.KEEP_BEST)
    losses = _with_hooks(losses.to(workspace.runtime.device), model, name, steps).to(workspace.runtime.device)
    trainer = Trainer(
        name=name,
        module=losses,
        batches=batches,
        optimizer=build_optimizer(cfg, losses),
        schedule=build_schedule(cfg, steps),
        validation=validation if "val" in splits_read(workspace, cfg) else None,
        clip_norm=cfg.SOLVER.GRAD_NORM_CLIP if cfg.MODEL.RELATION_ON else cfg.SOLVER.DETECTOR_GRAD_NORM_CLIP,
        checkpoint_period=cfg.SOLVER.CHECKPOINT_PERIOD,
        seed=cfg.SEED,
        runtime=workspace.runtime,
    )
    curves = Path(CURVES_FOLDER, curves_name(name, folder.stem))
    try:
        taken = trainer.run(scratch_folder(folder) / _RESUME_FILE, workspace.output / curves)
    except torch.OutOfMemoryError as error:
        raise UserError(f"{name} ran out of GPU memory; lower SOLVER.IMS_PER_PASS or TEST.IMS_PER_BATCH") from error
    if has_own_mlp(cfg) and isinstance(model, SceneGraphModel):
        fit_own_share(name, workspace, model)
    if has_residual(cfg) and isinstance(model, SceneGraphModel):
        add_pixels(name, workspace, model)
    before = Checkpoint.load(workspace.cache.run(start) / MODEL_FILE).effort.steps if start else 0
    parameters = sum(weight.numel() for weight in _trained_weights(losses, model).values()) if steps else 0
    model.effort = Effort(None if before is None else before + taken, parameters)
    if distributed.is_main():
        model.save(folder / MODEL_FILE)
        if trainer.best:
            step, score = trainer.best
            write_json(folder / BEST_STEP_FILE, {"step": step, "metric": cfg.SOLVER.KEEP_BEST, "score": score})
        # The curves are written where they can be watched. This copy is for the runs that find the stage finished.
        for events in training_events(workspace.output / curves):
            write_bytes(folder / curves / events.name, events.read_bytes())


def _trained_weights(losses: TrainingModule, model: Model) -> dict[str, torch.nn.Parameter]:
    """The model's, by name, without those of an objective or a hook."""
    trained = {weight for weight in losses.parameters() if weight.requires_grad}
    return {name: weight for name, weight in model.named_parameters() if weight in trained}


def _with_hooks(losses: TrainingModule, model: Model, stage: str, steps: int) -> TrainingModule:
    weights, hooks = _trained_weights(losses, model), []
    for name in model.cfg.SOLVER.HOOKS:
        hooks.append(HOOKS.build(name, model.cfg, model, weights=weights, stage=stage, steps=steps))
        if not (isinstance(hooks[-1], Hook) and hasattr(hooks[-1], "model")):
            raise UserError(f"{name} must be a nicest.Hook that calls super().__init__(cfg, model); see docs/python.md")
    return WithHooks(losses, model, hooks) if hooks else losses
