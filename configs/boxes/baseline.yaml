# Motifs on classes and box geometry alone, for any data set. It reads no pixels.
FEATURES:
  MODE: none
  DROPOUT: 0
MODEL:
  ROI_BOX_HEAD:
    MLP_HEAD_DIM: 128
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: true
    PREDICT_USE_BIAS: false  # with a few thousand images the table memorises its own counts
    EMBED_DIM: 64
    CONTEXT_HIDDEN_DIM: 64
    CONTEXT_POOLING_DIM: 128
    BATCH_SIZE_PER_IMAGE: 40
    POSITIVE_FRACTION: 0.75
    REQUIRE_BOX_OVERLAP: false
    CAUSAL: {EFFECT_ANALYSIS: true, SPATIAL_FOR_VISION: true}
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 40
  LARGER_BATCH_ABOVE: 5200  # images; see "The schedule follows the data" in docs/training.md
  MAX_EPOCHS: 6
  MORE_EPOCHS_BELOW: 3000
  BASE_LR: 0.008
  BIAS_LR_FACTOR: 1
  WEIGHT_DECAY: 0.05
  WARMUP_ITERS: 50
  MAX_WARMUP_SHARE: 0.1
  WARMUP_FACTOR: 0.1
  SCHEDULE:
    TYPE: WarmupCosineLR
  VAL_PERIOD: 500
  CHECKPOINT_PERIOD: 500
TEST:
  IMS_PER_BATCH: 32
  RELATION:
    REQUIRE_OVERLAP: false
DATALOADER:
  NUM_WORKERS: 0
NICE:
  NEG_NSD:
    # With a handful of samples each, most tail predicates never reach the paper's confidence of 0.6.
    THRESHOLDS: [0.95, 0.9, 0.3]
