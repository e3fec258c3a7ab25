# The model that `nicest predict` takes when it is given no checkpoint. `nicest train_starter` runs this recipe.
_BASE_: boxes/baseline.yaml
TEXT_ENCODER: sentence-transformers/all-MiniLM-L6-v2
FEATURES:
  DROPOUT: 0.1
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: ClassNamePredictor
    EMBED_DIM: 384  # the text encoder's own width
    CONTEXT_HIDDEN_DIM: 128
    BATCH_SIZE_PER_IMAGE: 1024  # nearly all pairs
    POSITIVE_FRACTION: 0.25
SOLVER:
  IMS_PER_BATCH: 32
  MAX_EPOCHS: 10
  BASE_LR: 0.005
  WEIGHT_DECAY: 0.1
  VAL_PERIOD: 1000
