# Motifs on the stored features of a pretrained timm model, for any data set with images.
_BASE_: ../boxes/baseline.yaml
FEATURES:
  MODE: cached
  BACKBONE: vit_small_patch14_dinov2.lvd142m
  IMAGE_SIZE: 336
  DROPOUT: 0.5  # with less, it learns its few hundred photos by heart
MODEL:
  ROI_RELATION_HEAD:
    BATCH_SIZE_PER_IMAGE: 128
    POSITIVE_FRACTION: 0.25
SOLVER:
  IMS_PER_BATCH: 8
  LARGER_BATCH_ABOVE: 1040
  MAX_EPOCHS: 16
  MORE_EPOCHS_BELOW: 300
  BASE_LR: 0.005
