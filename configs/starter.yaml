# The model that `nicest predict` takes when it is given no checkpoint. `nicest train_starter` runs this recipe.
_BASE_: boxes/baseline.yaml
TEXT_ENCODER: sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41
FEATURES:
  DROPOUT: 0.1
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: OpenVocabularyPredictor
    EMBED_DIM: 384  # the text encoder's own width
    CONTEXT_HIDDEN_DIM: 128
    BATCH_SIZE_PER_IMAGE: 64
    POSITIVE_FRACTION: 0.5
DATALOADER:
  ALL_LABELS: true
SOLVER:
  IMS_PER_BATCH: 32
  MAX_EPOCHS: 12
  BASE_LR: 0.005
  WEIGHT_DECAY: 0.1
  VAL_PERIOD: 5000
