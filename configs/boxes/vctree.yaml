_BASE_: baseline.yaml
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: VCTreePredictor
