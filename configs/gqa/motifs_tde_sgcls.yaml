_BASE_: ../vg/motifs_tde_sgcls.yaml
DATASETS: {DIR: datasets/gqa}
GROUPS: {HEAD: [], TAIL: []}
