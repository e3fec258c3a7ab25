_BASE_: ../vg/transformer_sgdet.yaml
DATASETS: {DIR: datasets/gqa}
GROUPS: {HEAD: [], TAIL: []}
