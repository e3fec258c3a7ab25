_BASE_: ../vg/transformer_predcls.yaml
DATASETS: {DIR: datasets/gqa}
GROUPS: {HEAD: [], TAIL: []}
