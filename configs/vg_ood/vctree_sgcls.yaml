_BASE_: ../vg/vctree_sgcls.yaml
DATASETS: {DIR: datasets/vg_ood}
