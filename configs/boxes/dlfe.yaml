# Dynamic label frequency estimation. See docs/debiasing.md.
_BASE_: baseline.yaml
MODEL:
  ROI_RELATION_HEAD:
    HEAD: dlfe
DLFE:
  POWER: 0.5  # the paper has 1, which costs a light model 10 points of recall
