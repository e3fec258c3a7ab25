# Resistance training with a prior bias. See docs/debiasing.md.
_BASE_: baseline.yaml
LOSS:
  NAME: rtpb
RTPB:
  POWER: 0.5
