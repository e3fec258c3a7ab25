# Motifs on the stored features of a pretrained timm model, for any data set with images.
_BASE_: ../boxes/baseline.yaml
FEATURES:
  MODE: cached
  BACKBONE: vit_small_patch14_dinov2.lvd142m
  IMAGE_SIZE: 336
SOLVER:
  IMS_PER_BATCH: 8
  MAX_EPOCHS: 16
