# The total direct effect. See docs/methods.md.
_BASE_: baseline.yaml
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: CausalAnalysisPredictor
    CAUSAL:
      EFFECT_TYPE: TDE
      EFFECT_STRENGTH: 0.5  # a light model's counterfactual holds the log prior about twice
      SPATIAL_FOR_VISION: false
