"""Hooks: a user's own code around each step of a training."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from sgg.config import Config
from sgg.engine.hook_state import Attributes
from sgg.engine.trainer import TrainingModule
from sgg.errors import UserError

logger = logging.getLogger(__name__)


class Hook(nn.Module):
    """Act around each step of a training, with the whole model at hand. Write any of the four methods below.

    Each stage builds its own hooks. A hook's state is saved with the training and resumed: its layers, its buffers and
    its other attributes, as docs/python.md lists them. Its parameters train with the model unless they are frozen, and
    its layers stay in the mode that it puts them in. The finished checkpoint holds none of that. Every rank runs it.

    Attributes:
        cfg: The config of the model.
        model: The whole model. `model.relation(batch.regions, batch.pairs)` runs the trained half of a relation model.
            If you have registered a `WholeModel`, `model.relation` is that.
    """

    def __init__(self, cfg: Config, model: nn.Module) -> None:
        super().__init__()
        self.cfg, self.model = cfg, model

    def before_step(self, step: int) -> None:
        """Act before the forward pass of a step, which is counted from 1."""

    def losses(self, outputs: Any, batch: Any) -> dict[str, Tensor]:
        """Give named losses, which add to the model's.

        Args:
            outputs: What `model.relation` gave for the batch, such as `Outputs`. Of a `WholeModel` it is the last
                result of its `forward`. It is None if there is none, as in a detector's training.
            batch: One microbatch of the step: a `Batch`, or a whole model's `images, targets`.
        """
        return {}

    def after_step(self, step: int, losses: Mapping[str, Any]) -> None:
        """Act after the optimizer's step, without gradients. `losses` are the whole step's, the same on every rank."""

    def weights_to_score(self) -> Mapping[str, Tensor]:
        """Give tensors for validation and the finished model to take, by their names in `model.state_dict()`."""
        return {}

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "model":  # as a submodule it would be saved again with the hook, and its frozen half would train
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)


class WithHooks(TrainingModule):
    """Another module's training, with hooks around it."""

    _model: nn.Module

    def __init__(self, inner: TrainingModule, model: nn.Module, hooks: Sequence[Hook]) -> None:
        super().__init__()
        self.inner, self.hooks, self._step = inner, nn.ModuleList(hooks), 0
        self._hooks = list(hooks)
        vars(self)["_model"] = model  # as in a Hook, it is no submodule
        self._attributes, self._warned = [Attributes(hook, hook.cfg, model) for hook in hooks], False

    def train(self, mode: bool = True) -> Self:
        """A hook's layers keep their mode, or a teacher in `eval` would start to drop out."""
        self.inner.train(mode)
        return self

    def get_extra_state(self) -> list[dict[str, Any]]:
        states = [attributes.state() for attributes in self._attributes]
        if (loss := self._loss_in(states)) and not self._warned:
            logger.warning("this training cannot be resumed if it stops: %s", loss)
            self._warned = True
        return states

    def set_extra_state(self, state: list[dict[str, Any]]) -> None:
        if loss := self._loss_in(state):
            raise UserError(f"{loss}. Delete that file to start this training again")
        for attributes, saved in zip(self._attributes, state, strict=True):
            attributes.restore(saved)

    def _loss_in(self, states: list[dict[str, Any]]) -> str:
        hooks = zip(self._hooks, states, strict=True)
        lost = ", ".join(f"{type(hook).__name__}.{name}" for hook, state in hooks for name in state["lost"])
        return lost and f"{lost} has changed and cannot be saved; docs/python.md says what a hook can keep"

    def forward(self, batch: Any) -> dict[str, Tensor]:
        outputs, relation = [None], getattr(self._model, "relation", None)
        with relation.register_forward_hook(lambda *call: outputs.append(call[-1])) if relation else nullcontext():
            losses = dict(self.inner(batch))
        for hook in self._hooks:
            for name, loss in hook.losses(outputs[-1], batch).items():
                losses[name] = losses[name] + loss if name in losses else loss
        return losses

    def before_step(self, step: int) -> None:
        self._step = step
        self.inner.before_step(step)
        for hook in self._hooks:
            hook.before_step(step)

    @torch.no_grad()
    def after_step(self, losses: dict[str, Any]) -> None:
        self.inner.after_step(losses)
        for hook in self._hooks:
            hook.after_step(self._step, losses)

    def state_to_keep(self) -> dict[str, Tensor]:
        return {f"inner.{name}": tensor for name, tensor in self.inner.state_to_keep().items()}

    def take_weights_to_score(self) -> Callable[[], object]:
        scored = {name: tensor for hook in self._hooks for name, tensor in hook.weights_to_score().items()}
        own = self._model.state_dict()
        if unknown := scored.keys() - own.keys():
            raise UserError(f"a hook's weights_to_score gives {min(unknown)}, which is not in model.state_dict()")
        trained = {name: own[name].clone() for name in scored}
        self._model.load_state_dict(scored, strict=False)
        return partial(self._model.load_state_dict, trained, strict=False)
