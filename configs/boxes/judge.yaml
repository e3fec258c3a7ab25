# The judge's own proposals, and a model that is trained on those that are exported, so by default on no addition.
# clean_labels uses this unless it is given a config.
_BASE_: baseline.yaml
PIPELINE:
  STAGES: [baseline, nice]
CLEANING:
  METHOD: judge
