_BASE_: base.yaml
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: CausalAnalysisPredictor
    CAUSAL: {CONTEXT_LAYER: motifs, EFFECT_TYPE: TDE, EFFECT_STRENGTH: 1.0}  # a table's TDE takes these in every mode
    USE_GT_OBJECT_LABEL: true
