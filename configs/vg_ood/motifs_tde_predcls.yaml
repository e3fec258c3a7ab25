_BASE_: ../vg/motifs_tde_predcls.yaml
DATASETS: {DIR: datasets/vg_ood}
