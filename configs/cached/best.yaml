# The baseline, decoded for recall and mean recall alike.
_BASE_: baseline.yaml
TEST:
  TRADE_OFF: 0.5
