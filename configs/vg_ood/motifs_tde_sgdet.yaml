_BASE_: ../vg/motifs_tde_sgdet.yaml
DATASETS: {DIR: datasets/vg_ood}
