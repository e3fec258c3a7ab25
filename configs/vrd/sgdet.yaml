# Relationship detection on VRD (Lu et al., 2016), under its own protocol. It needs the test photos alone.
_BASE_: ../sgdet/baseline.yaml
DATASETS:
  DIR: datasets/vrd
DETECTOR:
  NAME: google/owlvit-base-patch32@cbc355fb364588351c5d51c7f74465e8e7ec6f72
SOLVER:
  IMS_PER_BATCH: 32
  LARGER_BATCH_ABOVE: 4160
  BASE_LR: 0.01
TEST:
  PROTOCOL: vrd
