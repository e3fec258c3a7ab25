# Relationship detection on VRD (Lu et al., 2016), under its own protocol: the starter, fine-tuned on VRD's annotations,
# relates what OWL-ViT finds. It needs the test photos alone. The detector's settings are those of sgdet/baseline.yaml.
_BASE_: ../finetune.yaml
DATASETS:
  DIR: datasets/vrd
FEATURES:
  MODE: transformers
DETECTOR:
  NAME: google/owlvit-base-patch32@cbc355fb364588351c5d51c7f74465e8e7ec6f72
  IMAGE_SIZE: 544
  MERGE_IOU: 1.0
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
TEST:
  PROTOCOL: vrd
  TRADE_OFF: 0  # VRD reports recall alone
