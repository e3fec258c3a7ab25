"""CAME's mixture of experts. CAME.ENABLED makes each expert a copy of the head that would otherwise be used."""

from collections.abc import Callable

import nicest
from nicest.config import Config, Setting, section
from nicest.config.schema import NOT_NEGATIVE
from sgg.errors import UserError
from sgg.models.context import Context
from sgg.models.experts import ExpertsHead
from sgg.models.heads import Head
from sgg.models.layers import FrequencyBias

SETTINGS = section(
    "CAME",
    EXPERTS=Setting(3, "how many experts there are", (2, 4)),
    EXPERT_WEIGHTING=Setting(True, "each image weighs the experts (EW)"),
    GATE_WIDTH=Setting(1024, "width of the first layer of EW's MLP; the second is half as wide", (2, 2**16)),
    BALANCE=Setting(0.0, "weight of a loss that keeps EW from collapsing onto one expert", NOT_NEGATIVE),
    PREDICATE_WEIGHTING=Setting(True, "each pair weighs the experts (PW)"),
    GAMMA=Setting(0.25, "sharpness of PW's weights", NOT_NEGATIVE, binds=True),
)


@nicest.register_head("came", SETTINGS)
def build(
    cfg: Config,
    context: Context,
    outputs: int,
    bias: FrequencyBias | None,
    make_expert: Callable[[], Head] | None = None,
) -> Head:
    if not make_expert:
        raise UserError("CAME.ENABLED True chooses the mixture of experts, and HEAD then names its experts")
    return ExpertsHead(
        context,
        make_expert,
        experts=cfg.CAME.EXPERTS,
        outputs=outputs,
        bias=bias,
        expert_weighting=cfg.CAME.EXPERT_WEIGHTING,
        predicate_weighting=cfg.CAME.PREDICATE_WEIGHTING,
        gamma=cfg.CAME.GAMMA,
        gate_width=cfg.CAME.GATE_WIDTH,
        balance=cfg.CAME.BALANCE,
    )
