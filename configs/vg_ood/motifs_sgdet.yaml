_BASE_: ../vg/motifs_sgdet.yaml
DATASETS: {DIR: datasets/vg_ood}
