# The baseline, NICE and NIST. Each stage is a fresh model, and takes as many steps as the others.
_BASE_: baseline.yaml
PIPELINE:
  STAGES: [baseline, nice, nist]
NICE:
  NEG_NSD:
    THRESHOLDS: [0.95, 0.9, 0]  # NICE.PLAUSIBLE_ONLY and the cap limit the mining, so the rarest predicates get some too
    STEPS_FACTOR: 0.5
  # The student lands between its teachers, so it gains only from one that leans further to rare predicates than
  # cleaning alone takes it. This loss is not in the paper. See docs/methods.md.
  LOSS: class_balanced
LOSS:
  BETA_GAP: 100
NIST:
  WEIGHTING: fixed
