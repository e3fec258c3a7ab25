_BASE_: base.yaml
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: FrequencyPredictor
    USE_GT_OBJECT_LABEL: true
