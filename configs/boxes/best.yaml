# The best Mean that we found: a longer, more regularised baseline, decoded for recall and mean recall alike.
_BASE_: baseline.yaml
FEATURES:
  DROPOUT: 0.3
SOLVER:
  MAX_EPOCHS: 16
  BASE_LR: 0.01
  WEIGHT_DECAY: 0.2
TEST:
  TRADE_OFF: 0.5
