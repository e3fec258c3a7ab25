_BASE_: base.yaml
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: TransformerPredictor
    USE_GT_OBJECT_LABEL: true
SOLVER:
  BASE_LR: 0.001
