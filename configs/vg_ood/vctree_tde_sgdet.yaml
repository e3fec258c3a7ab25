_BASE_: ../vg/vctree_tde_sgdet.yaml
DATASETS: {DIR: datasets/vg_ood}
