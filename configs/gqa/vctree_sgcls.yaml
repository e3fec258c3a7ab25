_BASE_: ../vg/vctree_sgcls.yaml
DATASETS: {DIR: datasets/gqa}
GROUPS: {HEAD: [], TAIL: []}
