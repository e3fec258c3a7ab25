# Bi-level resampling. See docs/debiasing.md.
_BASE_: baseline.yaml
DATALOADER:
  SAMPLER: bi_level
BI_LEVEL:
  DROP_RATE: 0.7
