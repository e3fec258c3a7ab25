# Bi-level resampling. See docs/debiasing.md.
_BASE_: baseline.yaml
DATALOADER:
  SAMPLER: bi_level
BI_LEVEL:
  DROP_RATE: 0.7
SOLVER:
  MAX_EPOCHS: 1.6  # repeats make an epoch nearly four times as long on GQA and VRD, so this takes about as many steps
