# SGDet for any data set with no detector to train: Motifs on the boxes and classes that OWL-ViT finds.
# Only testing reads photos.
_BASE_: ../boxes/baseline.yaml
FEATURES:
  MODE: transformers
  DROPOUT: 0.3
DETECTOR:
  NAME: google/owlvit-base-patch32
  IMAGE_SIZE: 544
  MERGE_IOU: 1.0  # recall counts a coat that was annotated as a jacket as missed, so a box may have several names
  SIZE_PRIOR: 0.15
  CLASS_PRIOR: 0.2
  SCORE_POWER: 1.5
MODEL:
  ROI_HEADS:
    DETECTIONS_PER_IMG: 50
    NMS: 0.5
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
    BATCH_SIZE_PER_IMAGE: 128
    POSITIVE_FRACTION: 0.25
SOLVER:
  IMS_PER_BATCH: 8
  LARGER_BATCH_ABOVE: 1040
  MAX_EPOCHS: 16
  MORE_EPOCHS_BELOW: 300
  BASE_LR: 0.005
  WEIGHT_DECAY: 0.2
  VAL_PERIOD: 2000
