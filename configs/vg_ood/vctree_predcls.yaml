_BASE_: ../vg/vctree_predcls.yaml
DATASETS: {DIR: datasets/vg_ood}
