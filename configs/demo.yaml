# All three stages on drawn scenes, whose training labels have errors put in at the rates below.
_BASE_: boxes/baseline.yaml
OUTPUT_DIR: output/demo
PIPELINE:
  STAGES: [baseline, nice, nist]
DEMO:
  IMAGES: [2000, 200, 1000]
  MISSING_RATE: 0.25
  COARSE_RATE: 0.4
  WRONG_RATE: 0.05
SOLVER:
  MORE_EPOCHS_BELOW: 2000  # these scenes are easy, and 300 steps learn them
NICE:
  NEG_NSD:
    THRESHOLDS: [0.95, 0.9, 0.6]
    MAX_MINED_SHARE: 0.1
    STEPS_FACTOR: 0.5
  POS_NSD:
    QUANTILES: [0.25, 0.25, 0.5]  # with the paper's 0.125 for the head, twice as many good labels are changed
GROUPS:
  HEAD_SHARE: 0.05
  TAIL_SHARE: 0.02
