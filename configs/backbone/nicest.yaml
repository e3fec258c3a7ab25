_BASE_: baseline.yaml
PIPELINE:
  STAGES: [baseline, nice, nist]
