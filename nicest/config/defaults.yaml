# Every key, with its default. A value given elsewhere is converted to the type of the one here.
# Keys shared with Scene-Graph-Benchmark keep its defaults; the recipes in configs/ set better ones.

OUTPUT_DIR: output
CACHE_DIR: ""  # finished stages and feature stores; OUTPUT_DIR/cache if empty
SEED: 0
GLOVE_DIR: ""  # has glove.6B.<EMBED_DIM>d.txt, to start the class embeddings from
DTYPE: float32  # or bfloat16 or float16, for mixed precision

REPORT: true  # train_net and clean_labels write report.html

PIPELINE:
  STAGES: [baseline]  # any of baseline, nice and nist

DATASETS:
  DIR: ""
  READER: ""  # a plug-in that reads DIR; the files tell the form if empty
  NUM_VAL_IMAGES: -1  # carved from train when there is no validation split; -1 takes a tenth, at most 5,000
  DETECTIONS: ""  # a COCO results file, for SGDet without the detector; {split} in it stands for train, val or test
  TRAIN: []  # Scene-Graph-Benchmark's data set names, which stand for a folder in datasets/ if DIR is empty
  VAL: []
  TEST: []
  TO_TEST: ""  # val to score on the validation split

DATALOADER:
  NUM_WORKERS: 4
  SIZE_DIVISIBILITY: 32  # the detector's images are padded to a multiple of it

INPUT:
  FLIP: true  # mirror half of the training images
  # The rest is for the detector.
  MIN_SIZE_TRAIN: [800]
  MAX_SIZE_TRAIN: 1333
  MIN_SIZE_TEST: 800
  MAX_SIZE_TEST: 1333
  PIXEL_MEAN: [102.9801, 115.9465, 122.7717]
  PIXEL_STD: [1.0, 1.0, 1.0]
  TO_BGR255: true

GROUPS:  # head, body and tail predicates: by share of the training pairs, or by name if either list is given
  HEAD_SHARE: 0.0336
  TAIL_SHARE: 0.00168
  HEAD: []
  TAIL: []
  NAMES_OPTIONAL: false  # on data that lacks a listed name, go by share instead of refusing

FEATURES:
  MODE: online  # online (the detector at every step), cached (stored vectors) or none (classes and boxes)
  BACKBONE: ""  # the timm model whose vectors are cached; the detector's fc7 if empty
  IMAGE_SIZE: 0  # the side of the square that the timm model sees; 0 takes the model's own
  DROPOUT: 0.0  # in the region encoder of cached and none

MODEL:
  DEVICE: ""  # cuda if there is one and else cpu, if empty
  WEIGHT: ""  # the checkpoint to test, or to start training from
  RELATION_ON: true  # false trains or tests the detector
  PRETRAINED_DETECTOR_CKPT: ""  # the checkpoint whose detector a relation model is trained on
  CLS_AGNOSTIC_BBOX_REG: false
  BACKBONE:
    CONV_BODY: R-50-FPN  # or R-101-FPN or R-152-FPN
    PRETRAINED: true  # detector training starts from timm's ImageNet weights, where the widths fit
    FREEZE_CONV_BODY_AT: 2  # how many of the stem and the stages keep their pretrained weights
  RESNETS:
    NUM_GROUPS: 1
    WIDTH_PER_GROUP: 64
    STRIDE_IN_1X1: true
    STEM_OUT_CHANNELS: 64
    RES2_OUT_CHANNELS: 256
    BACKBONE_OUT_CHANNELS: 256
  RPN:
    RPN_MID_CHANNEL: 256
    ANCHOR_SIZES: [32, 64, 128, 256, 512]
    ANCHOR_STRIDE: [4, 8, 16, 32, 64]
    ASPECT_RATIOS: [0.5, 1.0, 2.0]
    STRADDLE_THRESH: 0  # pixels that a training anchor may reach past its image; -1 for any
    FG_IOU_THRESHOLD: 0.7
    BG_IOU_THRESHOLD: 0.3
    BATCH_SIZE_PER_IMAGE: 256
    POSITIVE_FRACTION: 0.5
    NMS_THRESH: 0.7
    MIN_SIZE: 0
    PRE_NMS_TOP_N_TRAIN: 12000
    PRE_NMS_TOP_N_TEST: 6000
    POST_NMS_TOP_N_TRAIN: 2000
    POST_NMS_TOP_N_TEST: 1000
    FPN_POST_NMS_TOP_N_TRAIN: 2000
    FPN_POST_NMS_TOP_N_TEST: 2000
  ROI_HEADS:
    FG_IOU_THRESHOLD: 0.5
    BG_IOU_THRESHOLD: 0.3
    BBOX_REG_WEIGHTS: [10.0, 10.0, 5.0, 5.0]
    BATCH_SIZE_PER_IMAGE: 256
    POSITIVE_FRACTION: 0.25
    SCORE_THRESH: 0.01  # also for DATASETS.DETECTIONS
    DETECTIONS_PER_IMG: 256  # also for DATASETS.DETECTIONS
    NMS: 0.3
    POST_NMS_PER_CLS_TOPN: 300
    NMS_FILTER_DUPLICATES: false  # keep only each proposal's best class
  ROI_BOX_HEAD:
    MLP_HEAD_DIM: 2048  # width of fc7, and of the region encoder's object and pair vectors
    POOLER_RESOLUTION: 7
    POOLER_SCALES: [0.25, 0.125, 0.0625, 0.03125]
    POOLER_SAMPLING_RATIO: 2
  ROI_RELATION_HEAD:
    PREDICTOR: MotifPredictor  # or VCTreePredictor, TransformerPredictor, CausalAnalysisPredictor or FrequencyPredictor
    HEAD: ""  # a plug-in to take the plain head's place
    USE_GT_BOX: true  # false for SGDet
    USE_GT_OBJECT_LABEL: false  # true for PredCls
    EMBED_DIM: 200
    CONTEXT_HIDDEN_DIM: 512
    CONTEXT_POOLING_DIM: 4096  # width of the pair feature
    CONTEXT_OBJ_LAYER: 1
    CONTEXT_REL_LAYER: 1
    CONTEXT_DROPOUT_RATE: 0.2
    POOLING_ALL_LEVELS: true  # online pools a union box from every level
    PREDICT_USE_BIAS: true  # add the frequency bias to the logits
    PREDICT_USE_VISION: true  # the plain head reads the region encoder's pair vectors
    BATCH_SIZE_PER_IMAGE: 64  # most training pairs from one image
    POSITIVE_FRACTION: 0.25  # most of those that may be labelled
    LABEL_SMOOTHING_LOSS: false  # by 0.01, for classes and predicates
    NUM_SAMPLE_PER_GT_REL: 4  # SGDet trains on at most so many pairs of detections for one relation
    REQUIRE_BOX_OVERLAP: true  # SGDet trains on overlapping pairs alone
    ADD_GTBOX_TO_PROPOSAL_IN_TRAIN: false  # for the detector's training and SGDet's
    CAUSAL:
      CONTEXT_LAYER: motifs  # or vctree
      EFFECT_TYPE: none  # or TDE, NIE or TE; it changes testing alone
      FUSION_TYPE: sum  # or gate
      EFFECT_ANALYSIS: false  # keep the mean inputs that an effect needs
      SPATIAL_FOR_VISION: false  # the pair's boxes gate its context
      SEPARATE_SPATIAL: false  # online's box masks gate the context, instead of joining the union's features
    TRANSFORMER:
      OBJ_LAYER: 4
      REL_LAYER: 2
      NUM_HEAD: 8
      KEY_DIM: 64
      VAL_DIM: 64
      INNER_DIM: 2048
      DROPOUT_RATE: 0.1

CAME:  # a mixture of experts in place of the plain head
  ENABLED: false
  EXPERTS: 3
  EXPERT_WEIGHTING: true
  PREDICATE_WEIGHTING: true
  GAMMA: 0.25

LOSS:  # of the baseline and nice stages
  NAME: cross_entropy  # or label_smoothing, focal, ldam, class_balanced, class_balanced_ldam or self_correction
  SMOOTHING: 0.1
  FOCAL_GAMMA: 2.0
  LDAM_MARGIN: 15.0  # of the rarest predicate, in logits: 0.5 at a scale of 30
  BETA: 0.0  # of the class-balanced weights; 0 takes 1 - 30 / labelled pairs

SOLVER:
  OPTIMIZER: SGD  # or AdamW
  IMS_PER_BATCH: 16  # over all ranks
  IMS_PER_PASS: 0  # the most that one device takes at once, before gradients are accumulated; 0 for no limit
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
  IMS_PER_BATCH: 8  # the detector sees one image at a time, since padding to a batch would move its features
  SAVE_PREDICTIONS: false  # test_net writes predictions.npz
  TRADE_OFF: 0.0  # t of expected-recall decoding, from 0 for recall to 1 for mean recall
  LOGIT_ADJUSTMENT: 0.0  # the power of the training share that probabilities are divided by
  RELATION:
    IOU_THRESHOLD: 0.5
    LATER_NMS_PREDICTION_THRES: 0.3  # SGDet gives one class to no two boxes that overlap so much
    REQUIRE_OVERLAP: true  # SGDet scores overlapping pairs alone

NICE:
  LABELS: ""  # the labels.safetensors of an earlier run, to train on in place of cleaning again
  BASE_LR: 0.0  # for NICE's own two Motifs models; 0 takes SOLVER.BASE_LR
  NEG_NSD:
    ENABLED: true
    GROUPS: [tail]  # whose predicates are mined
    THRESHOLDS: [0.95, 0.9, 0.6]  # least confidence for head, body and tail
    MAX_MINED_SHARE: 0.3  # of the annotated pairs, keeping the most confident; -1 for no cap
    IN_TURNS: false  # predicates take turns to fill that cap, so that a few confident ones cannot take it all
    LR_FACTOR: 1.0  # times that rate, for the confidence model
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
  LOSS: cross_entropy  # or binary_cross_entropy, the paper's Eq. 9; another LOSS.NAME takes its place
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
