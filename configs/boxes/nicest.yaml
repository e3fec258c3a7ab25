# The baseline, NICE and NIST, in under half the time of the papers' way, which trains every model afresh and in full.
_BASE_: baseline.yaml
PIPELINE:
  STAGES: [baseline, nice, nist]
  WARM_START: 0.33
NICE:
  NEG_NSD:
    STEPS_FACTOR: 0.5
