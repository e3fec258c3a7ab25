# The cognition tree loss. See docs/debiasing.md.
_BASE_: baseline.yaml
LOSS:
  NAME: cogtree
COGTREE:
  BETA: 0.98
