_BASE_: baseline.yaml
CAME:
  ENABLED: true
  GATE_WIDTH: 32
  BALANCE: 0.1
LOSS:
  NAME: class_balanced
