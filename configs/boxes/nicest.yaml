# The baseline, NICE and NIST. Each stage is a fresh model, and takes as many steps as the others.
_BASE_: baseline.yaml
PIPELINE:
  STAGES: [baseline, nice, nist]
