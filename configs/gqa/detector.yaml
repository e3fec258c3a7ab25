_BASE_: ../vg/detector.yaml
DATASETS: {DIR: datasets/gqa}
