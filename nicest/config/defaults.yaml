# Every key, with its default. A value given elsewhere is converted to the type of the one here.
# Keys shared with Scene-Graph-Benchmark keep its defaults; the recipes in configs/ set better ones.

OUTPUT_DIR: output
CACHE_DIR: ""  # finished stages and feature stores; OUTPUT_DIR/cache if empty
SEED: 0
DTYPE: float32  # or bfloat16 or float16, for mixed precision

PIPELINE:
  STAGES: [baseline]  # any of baseline, nice and nist

DATASETS:
  DIR: ""
  NUM_VAL_IMAGES: -1  # carved from train when there is no validation split; -1 takes a tenth, at most 5,000

DATALOADER:
  NUM_WORKERS: 4

INPUT:
  FLIP: true  # mirror half of the training images

GROUPS:  # head, body and tail predicates: by share of the training pairs, or by name if either list is given
  HEAD_SHARE: 0.0336
  TAIL_SHARE: 0.00168
  HEAD: []
  TAIL: []

FEATURES:
  MODE: none  # none (classes and boxes) or cached (stored vectors of a frozen backbone)
  BACKBONE: ""  # a timm model
  IMAGE_SIZE: 0  # the side of the square that the timm model sees; 0 takes the model's own
  DROPOUT: 0.0  # in the region encoder

MODEL:
  DEVICE: ""  # the best there is, if empty
  WEIGHT: ""  # the checkpoint to test, or to start training from
  ROI_BOX_HEAD:
    MLP_HEAD_DIM: 2048  # width of the region encoder's object and pair vectors
  ROI_RELATION_HEAD:
    PREDICTOR: MotifPredictor
    USE_GT_BOX: true
    USE_GT_OBJECT_LABEL: false
    EMBED_DIM: 200
    CONTEXT_HIDDEN_DIM: 512
    CONTEXT_POOLING_DIM: 4096  # width of the pair feature
    CONTEXT_OBJ_LAYER: 1
    CONTEXT_REL_LAYER: 1
    CONTEXT_DROPOUT_RATE: 0.2
    PREDICT_USE_BIAS: true  # add the frequency bias to the logits
    BATCH_SIZE_PER_IMAGE: 64  # most training pairs from one image
    POSITIVE_FRACTION: 0.25  # most of those that may be labelled

SOLVER:
  OPTIMIZER: SGD  # or AdamW
  IMS_PER_BATCH: 16
  MAX_ITER: 40000
  MAX_EPOCHS: 0.0  # ends training before MAX_ITER on a small data set; 0 for no such limit
  BASE_LR: 0.002  # SGD multiplies it by IMS_PER_BATCH
  BIAS_LR_FACTOR: 2.0  # for parameters with "bias" in their name, the frequency bias among them
  MOMENTUM: 0.9  # AdamW's first beta
  WEIGHT_DECAY: 0.0005
  WEIGHT_DECAY_BIAS: 0.0
  GRAD_NORM_CLIP: 5.0  # 0 for none
  WARMUP_ITERS: 500
  WARMUP_FACTOR: 0.3333333333333333
  STEPS: [30000]  # WarmupMultiStepLR multiplies the rate by GAMMA at each
  GAMMA: 0.1
  SCHEDULE:
    TYPE: WarmupMultiStepLR  # or WarmupCosineLR, or WarmupReduceLROnPlateau, which reads the keys below
    FACTOR: 0.5
    PATIENCE: 2
    THRESHOLD: 0.0001  # in validation R@100, as a fraction
    COOLDOWN: 1
    MAX_DECAY_STEP: 7  # training ends at this decay
  TO_VAL: true
  VAL_PERIOD: 2500
  CHECKPOINT_PERIOD: 2500

TEST:
  IMS_PER_BATCH: 8
  SAVE_PREDICTIONS: false  # test_net writes predictions.npz
  RELATION:
    IOU_THRESHOLD: 0.5

NICE:
  NEG_NSD:
    ENABLED: true
    GROUPS: [tail]  # whose predicates are mined
    THRESHOLDS: [0.95, 0.9, 0.6]  # least confidence for head, body and tail
    MAX_MINED_SHARE: 0.3  # of the annotated pairs, keeping the most confident; -1 for no cap
    LR_FACTOR: 1.0  # times SOLVER.BASE_LR, for the confidence model
  POS_NSD:
    ENABLED: true
    QUANTILES: [0.125, 0.25, 0.5]  # rank of the cutoff distance for head, body and tail
    MODEL: ""  # the checkpoint whose pair features are compared; a PredCls Motifs baseline if empty
  NSC:
    ENABLED: true  # if not, noisy pairs are left out of the loss
    SOFT_LABELS: true  # false gives NICE-v1
    K: 3
    KERNEL: exponential  # exp(-d / 2C²), or gaussian for A exp(-(d - B)² / 2C²)
    A: 1.0
    B: 0.0
    C: 10.0
  LOSS: cross_entropy  # or binary_cross_entropy, the paper's Eq. 9
  BIAS_FROM: cleaned  # or original: the labels that the frequency bias is counted on

NIST:
  HEAD_TEACHER: baseline  # a stage or a checkpoint
  TAIL_TEACHER: nice
  WEIGHTING: group  # or fixed or adapt
  OFFLINE: false  # store the teachers' outputs once, instead of running them at every step

DEMO:  # scenes that are drawn when DATASETS.DIR is empty
  IMAGES: [0, 0, 0]  # train, val and test
  SEED: 0
  MISSING_RATE: 0.0  # of the fine-grained relations, left unlabelled in train
  COARSE_RATE: 0.0  # of the fine-grained relations, given their coarse predicate
  WRONG_RATE: 0.0  # of all relations, given an unrelated predicate
