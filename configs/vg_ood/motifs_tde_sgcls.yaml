_BASE_: ../vg/motifs_tde_sgcls.yaml
DATASETS: {DIR: datasets/vg_ood}
