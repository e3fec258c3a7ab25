_BASE_: ../vg/transformer_sgcls.yaml
DATASETS: {DIR: datasets/gqa}
GROUPS: {HEAD: [], TAIL: []}
