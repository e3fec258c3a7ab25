_BASE_: ../vg/vctree_tde_predcls.yaml
DATASETS: {DIR: datasets/vg_ood}
