"""A hook: an exponential moving average of the weights, which validation scores and the finished model keeps.

nicest train_net --plugin examples/ema.py --config-file configs/demo.yaml SOLVER.HOOKS ema EMA.DECAY 0.95
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

import nicest


@nicest.register_hook("ema", {"EMA.DECAY": nicest.Setting(0.99, "the average's own share at each step", within=(0, 1))})
class EMA(nicest.Hook):
    def __init__(self, cfg: nicest.Config, model: nn.Module, weights: Mapping[str, Tensor]) -> None:
        super().__init__(cfg, model)
        self.average = {name: weight.detach().clone() for name, weight in weights.items()}

    def after_step(self, step: int, losses: Mapping[str, Any]) -> None:
        decay = min(self.cfg.EMA.DECAY, step / (step + 9))  # at first it soon forgets the random start
        for name, average in self.average.items():
            average.lerp_(self.model.get_parameter(name), 1 - decay)
        nicest.log_scalar("ema_decay", decay)

    def weights_to_score(self) -> Mapping[str, Tensor]:
        return self.average
