# The baseline with more dropout and weight decay, decoded for recall and mean recall alike.
_BASE_: baseline.yaml
FEATURES:
  DROPOUT: 0.3
SOLVER:
  WEIGHT_DECAY: 0.2
TEST:
  TRADE_OFF: 0.5
