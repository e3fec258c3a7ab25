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
    OPEN_VOCABULARY: {NAME_NOISE: 2.0, BOX_NOISE: 0.3, OWN_RATE: 50.0}
SOLVER:  # the schedule of boxes/best.yaml, whose rate the layers that start from nothing get
  IMS_PER_BATCH: -1
  MAX_EPOCHS: 16
  MORE_EPOCHS_BELOW: 300
  BASE_LR: 0.0003
  WEIGHT_DECAY: 0.32
  WARMUP_ITERS: 75
  MAX_WARMUP_SHARE: 0.1
TEST:
  TRADE_OFF: 0.5
NICE:
  BASE_LR: 0.008  # its own models start from nothing, so they take the rate of boxes/baseline.yaml
