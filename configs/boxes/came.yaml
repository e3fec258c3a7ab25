_BASE_: baseline.yaml
CAME:
  ENABLED: true
LOSS:
  NAME: class_balanced
