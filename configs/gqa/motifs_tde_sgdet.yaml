_BASE_: ../vg/motifs_tde_sgdet.yaml
DATASETS: {DIR: datasets/gqa}
GROUPS: {HEAD: [], TAIL: []}
