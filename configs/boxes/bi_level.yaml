# Bi-level resampling. See docs/debiasing.md.
_BASE_: baseline.yaml
DATALOADER:
  SAMPLER: bi_level
SOLVER:
  MAX_EPOCHS: 1.6  # repeats make an epoch nearly four times as long on GQA and VRD, so this takes about as many steps
