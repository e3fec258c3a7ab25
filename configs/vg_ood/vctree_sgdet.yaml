_BASE_: ../vg/vctree_sgdet.yaml
DATASETS: {DIR: datasets/vg_ood}
