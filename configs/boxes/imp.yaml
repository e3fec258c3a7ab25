_BASE_: baseline.yaml
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: IMPPredictor
    CONTEXT_HIDDEN_DIM: 128  # it classifies the GRU's state, so this is the width of the other models' pair features
SOLVER:
  BASE_LR: 0.016
