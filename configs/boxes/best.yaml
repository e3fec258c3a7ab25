# The best Mean that we found: the mean of four small MLPs on classes and boxes, decoded for recall and mean recall alike.
_BASE_: baseline.yaml
FEATURES:
  DROPOUT: 0.3
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: PairMLPPredictor
    EMBED_DIM: 48
    CONTEXT_POOLING_DIM: 192
    BATCH_SIZE_PER_IMAGE: 20
CAME:  # with neither weighting, its experts are a plain ensemble
  ENABLED: true
  EXPERTS: 4
  EXPERT_WEIGHTING: false
  PREDICATE_WEIGHTING: false
DATALOADER:
  ALL_LABELS: true
SOLVER:
  IMS_PER_BATCH: -1  # it grows with the data, so that the rate and the weight decay suit any size
  MAX_EPOCHS: 16
  MORE_EPOCHS_BELOW: 300
  BASE_LR: 0.015
  WEIGHT_DECAY: 0.32
  WARMUP_ITERS: 75
  MAX_WARMUP_SHARE: 0.1
TEST:
  TRADE_OFF: 0.5
