"""The kinds of part that take part in a run. sgg.registry has those of models, data and metrics."""

from sgg.registry import Registry

STAGES = Registry("stages", "nicest.run.stages")
CLEANERS = Registry("cleaners", "nicest.run.cleaners", "nicest.run.stages")
FROZEN_HALVES = Registry("frozen halves", "nicest.model.frozen_halves")
MODELS = Registry("whole models", traits=("tasks",))

register_stage = STAGES.register
register_cleaner = CLEANERS.register
register_frozen_half = FROZEN_HALVES.register
register_model = MODELS.register
