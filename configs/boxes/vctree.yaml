_BASE_: baseline.yaml
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: VCTreePredictor
SOLVER:
  BASE_LR: 0.003
