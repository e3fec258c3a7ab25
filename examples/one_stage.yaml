# The whole model of one_stage.py under SGDet, on the demo's drawn scenes. DATASETS.DIR names other data.
_BASE_: configs/boxes/baseline.yaml  # for the solver, and for the small models that NICE cleans with
OUTPUT_DIR: output/one_stage
DEMO:
  IMAGES: [2000, 200, 1000]
GROUPS:
  HEAD_SHARE: 0.05
  TAIL_SHARE: 0.02
MODEL:
  META_ARCHITECTURE: OneStage
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
INPUT:
  MIN_SIZE_TRAIN: [128]
  MAX_SIZE_TRAIN: 192
  MIN_SIZE_TEST: 128
  MAX_SIZE_TEST: 192
DATALOADER:
  SIZE_DIVISIBILITY: 8
SOLVER:
  IMS_PER_BATCH: 8
  MAX_EPOCHS: 4
  BASE_LR: 0.004
  VAL_PERIOD: 250
  CHECKPOINT_PERIOD: 250
