# For a data set of your own, from a few images up: the starter, trained further on your classes and predicates.
_BASE_: starter.yaml
FEATURES:  # FEATURES.MODE cached adds the pixels
  DROPOUT: 0.2
  RESIDUAL: true
  BACKBONE: vit_small_patch14_dinov2.lvd142m
  IMAGE_SIZE: 336
MODEL:
  WEIGHT: starter
  ROI_RELATION_HEAD:
    BATCH_SIZE_PER_IMAGE: 20
    POSITIVE_FRACTION: 0.75
    OPEN_VOCABULARY: {NAME_NOISE: 2.0, BOX_NOISE: 0.3, OWN_RATE: 10.0}
SOLVER:
  IMS_PER_BATCH: 8
  LARGER_BATCH_ABOVE: 1000
  MAX_EPOCHS: 8
  MORE_EPOCHS_BELOW: 400
  BASE_LR: 0.001
TEST:
  TRADE_OFF: 0.5
