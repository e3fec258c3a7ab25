_BASE_: baseline.yaml
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: vtranse
SOLVER:
  BASE_LR: 0.016
