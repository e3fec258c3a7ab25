_BASE_: ../vg/vctree_tde_sgcls.yaml
DATASETS: {DIR: datasets/vg_ood}
