_BASE_: ../vg/vctree_tde_sgdet.yaml
DATASETS: {DIR: datasets/gqa}
GROUPS: {HEAD: [], TAIL: []}
