_BASE_: ../vg/motifs_sgcls.yaml
DATASETS: {DIR: datasets/vg_ood}
