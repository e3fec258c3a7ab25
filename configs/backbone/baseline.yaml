# Motifs on a pretrained timm model that trains with it, for any data set with images.
_BASE_: ../cached/baseline.yaml
FEATURES:
  MODE: backbone
  BACKBONE: resnet18.a1_in1k
  IMAGE_SIZE: 224
  LR_FACTOR: 0.02
  FROZEN_STAGES: 2
  DROPOUT: 0.1
SOLVER:
  MAX_EPOCHS: 8
  MORE_EPOCHS_BELOW: 300
  IMS_PER_PASS: 16  # the batch grows with the data, and the memory must not
DATALOADER:
  NUM_WORKERS: 2
