_BASE_: motifs_predcls.yaml
CAME:
  ENABLED: true
LOSS:
  NAME: class_balanced_ldam
