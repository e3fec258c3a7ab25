# Every key, with its default. A value given elsewhere is converted to the type of the one here.
# Keys shared with Scene-Graph-Benchmark keep its defaults; the recipes in configs/ set better ones.

OUTPUT_DIR: output  # where results, models, logs and the report go
CACHE_DIR: ""  # finished stages and feature stores; OUTPUT_DIR/cache if empty
SEED: 0  # of the weights, the order of images and every other draw
GLOVE_DIR: ""  # has glove.6B.<EMBED_DIM>d.txt, to start the class embeddings from
DTYPE: float32  # or bfloat16 or float16, for mixed precision

REPORT: true  # train_net and clean_labels write report.html

PIPELINE:
  STAGES: [baseline]  # any of baseline, nice and nist

DATASETS:
  DIR: ""  # the data set's folder
  READER: ""  # a plug-in that reads DIR; the files tell the form if empty
  NUM_VAL_IMAGES: -1  # carved from train when there is no validation split; -1 takes a tenth, at most 5,000
  DETECTIONS: ""  # a COCO results file, for SGDet without the detector; {split} in it stands for train, val or test
  TRAIN: []  # Scene-Graph-Benchmark's data set names, which stand for a folder in datasets/ if DIR is empty
  VAL: []  # as TRAIN
  TEST: []  # as TRAIN
  TO_TEST: ""  # val to score on the validation split

DATALOADER:
  NUM_WORKERS: 4  # threads that read ahead; they change no result
  SIZE_DIVISIBILITY: 32  # the detector's images are padded to a multiple of it

INPUT:
  FLIP: true  # mirror half of the training images
  # The rest is for the detector.
  MIN_SIZE_TRAIN: [800]  # the shorter side of the detector's images
  MAX_SIZE_TRAIN: 1333  # the most that the longer side may be
  MIN_SIZE_TEST: 800  # as in training
  MAX_SIZE_TEST: 1333  # as in training
  PIXEL_MEAN: [102.9801, 115.9465, 122.7717]  # subtracted from each channel
  PIXEL_STD: [1.0, 1.0, 1.0]  # then divides it
  TO_BGR255: true  # BGR from 0 to 255, or else RGB from 0 to 1

GROUPS:  # head, body and tail predicates: by share of the training pairs, or by name if either list is given
  HEAD_SHARE: 0.0336  # head predicates have more
  TAIL_SHARE: 0.00168  # tail predicates have less
  HEAD: []  # names of the head predicates
  TAIL: []  # names of the tail predicates
  NAMES_OPTIONAL: false  # on data that lacks a listed name, go by share instead of refusing

FEATURES:
  MODE: online  # online (the detector at every step), cached (stored vectors) or none (classes and boxes)
  BACKBONE: ""  # the timm model whose vectors are cached; the detector's fc7 if empty
  IMAGE_SIZE: 0  # the side of the square that the timm model sees; 0 takes the model's own
  WIDTH: 0  # of the region encoder of cached and none; 0 takes MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM
  DROPOUT: 0.0  # in the region encoder of cached and none

MODEL:
  DEVICE: ""  # cuda if there is one and else cpu, if empty
  WEIGHT: ""  # the checkpoint to test, or to start training from
  RELATION_ON: true  # false trains or tests the detector
  PRETRAINED_DETECTOR_CKPT: ""  # the checkpoint whose detector a relation model is trained on
  CLS_AGNOSTIC_BBOX_REG: false  # the detector moves a box alike for every class
  BACKBONE:
    CONV_BODY: R-50-FPN  # or R-101-FPN or R-152-FPN
    PRETRAINED: true  # detector training starts from timm's ImageNet weights, where the widths fit
    FREEZE_CONV_BODY_AT: 2  # how many of the stem and the stages keep their pretrained weights
  RESNETS:
    NUM_GROUPS: 1  # 32 for ResNeXt-32x8d
    WIDTH_PER_GROUP: 64  # 8 for ResNeXt-32x8d
    STRIDE_IN_1X1: true  # a block strides in its first convolution, and not its second
    STEM_OUT_CHANNELS: 64  # width of the stem
    RES2_OUT_CHANNELS: 256  # width of the first stage
    BACKBONE_OUT_CHANNELS: 256  # width of the pyramid
  RPN:
    RPN_MID_CHANNEL: 256  # width of its hidden layer
    ANCHOR_SIZES: [32, 64, 128, 256, 512]  # in pixels, for each level
    ANCHOR_STRIDE: [4, 8, 16, 32, 64]  # of each level
    ASPECT_RATIOS: [0.5, 1.0, 2.0]  # heights over widths
    STRADDLE_THRESH: 0  # pixels that a training anchor may reach past its image; -1 for any
    FG_IOU_THRESHOLD: 0.7  # an anchor is an object from here
    BG_IOU_THRESHOLD: 0.3  # and background below this
    BATCH_SIZE_PER_IMAGE: 256  # training anchors from one image
    POSITIVE_FRACTION: 0.5  # most of those that may be objects
    NMS_THRESH: 0.7  # IoU at which a proposal suppresses another
    MIN_SIZE: 0  # least side of a proposal
    PRE_NMS_TOP_N_TRAIN: 12000  # proposals of each level before NMS
    PRE_NMS_TOP_N_TEST: 6000  # as in training
    POST_NMS_TOP_N_TRAIN: 2000  # proposals of each level after NMS
    POST_NMS_TOP_N_TEST: 1000  # as in training
    FPN_POST_NMS_TOP_N_TRAIN: 2000  # proposals of each image
    FPN_POST_NMS_TOP_N_TEST: 2000  # as in training
  ROI_HEADS:
    FG_IOU_THRESHOLD: 0.5  # a proposal or detection matches a true box from here
    BG_IOU_THRESHOLD: 0.3  # and is background below this
    BBOX_REG_WEIGHTS: [10.0, 10.0, 5.0, 5.0]  # scales of the shift and the growth of a box
    BATCH_SIZE_PER_IMAGE: 256  # training proposals from one image
    POSITIVE_FRACTION: 0.25  # most of those that may be objects
    SCORE_THRESH: 0.01  # least score of a detection; also for DATASETS.DETECTIONS
    DETECTIONS_PER_IMG: 256  # most of them; also for DATASETS.DETECTIONS
    NMS: 0.3  # IoU at which a detection suppresses another of its class
    POST_NMS_PER_CLS_TOPN: 300  # most detections of one class
    NMS_FILTER_DUPLICATES: false  # keep only each proposal's best class
  ROI_BOX_HEAD:
    MLP_HEAD_DIM: 2048  # width of fc7, and of the region encoder's object and pair vectors
    POOLER_RESOLUTION: 7  # side of RoIAlign's output
    POOLER_SCALES: [0.25, 0.125, 0.0625, 0.03125]  # of the levels that it reads
    POOLER_SAMPLING_RATIO: 2  # samples along each side of a cell
  ROI_RELATION_HEAD:
    PREDICTOR: MotifPredictor  # or VCTreePredictor, TransformerPredictor, CausalAnalysisPredictor, FrequencyPredictor or a plug-in
    HEAD: ""  # a plug-in to take the plain head's place
    USE_GT_BOX: true  # false for SGDet
    USE_GT_OBJECT_LABEL: false  # true for PredCls
    EMBED_DIM: 200  # width of the class embeddings
    CONTEXT_HIDDEN_DIM: 512  # width of the context
    CONTEXT_POOLING_DIM: 4096  # width of the pair feature
    CONTEXT_OBJ_LAYER: 1  # LSTM layers of the object context
    CONTEXT_REL_LAYER: 1  # LSTM layers of the edge context
    CONTEXT_DROPOUT_RATE: 0.2  # between those layers, and in the class decoder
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
      OBJ_LAYER: 4  # layers of the object context
      REL_LAYER: 2  # layers of the edge context
      NUM_HEAD: 8  # attention heads
      KEY_DIM: 64  # of each head
      VAL_DIM: 64  # of each head
      INNER_DIM: 2048  # of the feed-forward layers
      DROPOUT_RATE: 0.1  # in every layer

CAME:  # a mixture of experts in place of the plain head
  ENABLED: false  # the mixture of experts (ME)
  EXPERTS: 3  # from 2 to 4
  EXPERT_WEIGHTING: true  # each image weighs the experts (EW)
  PREDICATE_WEIGHTING: true  # each pair weighs the experts (PW)
  GAMMA: 0.25  # sharpness of PW's weights

LOSS:  # of the baseline and nice stages
  NAME: cross_entropy  # or label_smoothing, focal, ldam, class_balanced, class_balanced_ldam, self_correction or a plug-in
  SMOOTHING: 0.1  # of label_smoothing
  FOCAL_GAMMA: 2.0  # of focal
  LDAM_MARGIN: 15.0  # of the rarest predicate, in logits: 0.5 at a scale of 30
  BETA: 0.0  # of the class-balanced weights; 0 takes 1 - 30 / labelled pairs

SOLVER:
  OPTIMIZER: SGD  # or AdamW
  IMS_PER_BATCH: 16  # over all ranks
  IMS_PER_PASS: 0  # the most that one device takes at once, before gradients are accumulated; 0 for no limit
  MAX_ITER: 40000  # most steps
  MAX_EPOCHS: 0.0  # ends training before MAX_ITER on a small data set; 0 for no such limit
  BASE_LR: 0.002  # SGD multiplies it by IMS_PER_BATCH
  BIAS_LR_FACTOR: 2.0  # for parameters with "bias" in their name, the frequency bias among them
  MOMENTUM: 0.9  # AdamW's first beta
  WEIGHT_DECAY: 0.0005  # of the parameters without "bias" in their name
  WEIGHT_DECAY_BIAS: 0.0  # of those with it
  GRAD_NORM_CLIP: 5.0  # 0 for none
  WARMUP_ITERS: 500  # steps of linear warm-up
  WARMUP_FACTOR: 0.3333333333333333  # share of the rate that it starts at
  STEPS: [30000]  # WarmupMultiStepLR multiplies the rate by GAMMA at each
  GAMMA: 0.1  # see STEPS
  SCHEDULE:
    TYPE: WarmupMultiStepLR  # or WarmupCosineLR, or WarmupReduceLROnPlateau, which reads the keys below
    FACTOR: 0.5  # of each decay
    PATIENCE: 2  # validations without gain before a decay
    THRESHOLD: 0.0001  # in validation R@100, as a fraction
    COOLDOWN: 1  # validations after a decay that do not count
    MAX_DECAY_STEP: 7  # training ends at this decay
  TO_VAL: true  # validate during training
  VAL_PERIOD: 2500  # steps between validations
  CHECKPOINT_PERIOD: 2500  # steps between saves of the training state

TEST:
  IMS_PER_BATCH: 8  # the detector sees one image at a time, since padding to a batch would move its features
  SAVE_PREDICTIONS: false  # test_net writes predictions.npz
  TRADE_OFF: 0.0  # t of expected-recall decoding, from 0 for recall to 1 for mean recall
  LOGIT_ADJUSTMENT: 0.0  # the power of the training share that probabilities are divided by
  RELATION:
    IOU_THRESHOLD: 0.5  # at which both boxes of a triplet match
    LATER_NMS_PREDICTION_THRES: 0.3  # SGDet gives one class to no two boxes that overlap so much
    REQUIRE_OVERLAP: true  # SGDet scores overlapping pairs alone

NICE:
  LABELS: ""  # the labels.safetensors of an earlier run, to train on in place of cleaning again
  BASE_LR: 0.0  # for NICE's own two Motifs models; 0 takes SOLVER.BASE_LR
  NEG_NSD:
    ENABLED: true  # mine unannotated pairs
    GROUPS: [tail]  # whose predicates are mined
    THRESHOLDS: [0.95, 0.9, 0.6]  # least confidence for head, body and tail
    MAX_MINED_SHARE: 0.3  # of the annotated pairs, keeping the most confident; -1 for no cap
    IN_TURNS: false  # predicates take turns to fill that cap, so that a few confident ones cannot take it all
    LR_FACTOR: 1.0  # times that rate, for the confidence model
  POS_NSD:
    ENABLED: true  # look for noisy labels
    QUANTILES: [0.125, 0.25, 0.5]  # rank of the cutoff distance for head, body and tail
    MODEL: ""  # the checkpoint whose pair features are compared; a PredCls Motifs baseline if empty
  NSC:
    ENABLED: true  # if not, noisy pairs are left out of the loss
    SOFT_LABELS: true  # false gives NICE-v1
    K: 3  # neighbours that vote
    KERNEL: exponential  # exp(-d / 2C²), or gaussian for A exp(-(d - B)² / 2C²)
    A: 1.0  # see KERNEL
    B: 0.0  # see KERNEL
    C: 10.0  # see KERNEL
  LOSS: cross_entropy  # or binary_cross_entropy, the paper's Eq. 9; another LOSS.NAME takes its place
  BIAS_FROM: cleaned  # or original: the labels that the frequency bias is counted on

NIST:
  HEAD_TEACHER: baseline  # a stage or a checkpoint
  TAIL_TEACHER: nice  # a stage or a checkpoint
  WEIGHTING: group  # or fixed or adapt
  OFFLINE: false  # store the teachers' outputs once, instead of running them at every step

DEMO:  # scenes that are drawn when DATASETS.DIR is empty
  IMAGES: [0, 0, 0]  # train, val and test
  SEED: 0  # of the scenes
  MISSING_RATE: 0.0  # of the fine-grained relations, left unlabelled in train
  COARSE_RATE: 0.0  # of the fine-grained relations, given their coarse predicate
  WRONG_RATE: 0.0  # of all relations, given an unrelated predicate
