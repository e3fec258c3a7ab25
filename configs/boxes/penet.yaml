_BASE_: baseline.yaml
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: PrototypeEmbeddingNetwork
    CONTEXT_DROPOUT_RATE: 0
PENET:
  WIDTH: 64
  EMBED_DIM: 64
