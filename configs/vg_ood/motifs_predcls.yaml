_BASE_: ../vg/motifs_predcls.yaml
DATASETS: {DIR: datasets/vg_ood}
