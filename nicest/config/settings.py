"""The settings that belong to no single part. Most that Scene-Graph-Benchmark has too keep its defaults."""

from nicest.registry import CLEANERS, FROZEN_HALVES, MODELS, STAGES
from sgg.config import Config
from sgg.config.schema import ABOVE_ZERO, HEAD, NOT_NEGATIVE, POSITIVE, SHARE, WIDTH, Setting, Work, section
from sgg.registry import CONTEXTS, HEADS, HOOKS, METRICS, OBJECTIVES, READERS, SAMPLERS

STRIDE_IN_1X1 = "MODEL.RESNETS.STRIDE_IN_1X1"
DETECTOR_STAGE = "detector"  # the only one of a run with MODEL.RELATION_ON False
ANNOTATOR_KEY = "annotator"
TWO_HALVES = "GeneralizedRCNN"  # the built-in kind of model: a frozen half under a trained one
PIXELS_ALONE = "pixels alone"  # the frozen half of every whole model, and so no FEATURES.MODE
STEP_DECAY, COSINE, PLATEAU = "WarmupMultiStepLR", "WarmupCosineLR", "WarmupReduceLROnPlateau"
# The rule by which each of these follows the data. Giving the setting anew turns its rule off.
RULE_OF = {
    "SOLVER.IMS_PER_BATCH": "SOLVER.LARGER_BATCH_ABOVE",
    "SOLVER.MAX_EPOCHS": "SOLVER.MORE_EPOCHS_BELOW",
    "SOLVER.WARMUP_ITERS": "SOLVER.MAX_WARMUP_SHARE",
}
_BOX_FORMATS = ("xywh", "xyxy", "cxcywh")

# What validation reports. A plateau schedule follows the first.
WATCHED, WATCHED_OF_A_DETECTOR = ("R@100", "mR@100", "F@100", "Mean"), ("mAP",)

GENERAL = {
    **section(
        "",
        OUTPUT_DIR=Setting("output", "where results, models, logs and the report go", read_by=Work.RUNNING),
        CACHE_DIR=Setting("", "where finished work is kept; OUTPUT_DIR/cache if empty", read_by=Work.RUNNING),
        REPORT=Setting(True, "train_net and clean_labels write report.html", read_by=Work.RUNNING),
        SEED=Setting(
            0,
            "the seed of the weights, the order of images and every other draw",
            (0, 2**32 - 1),
            read_by=Work.TRAINING | Work.CLEANING,
        ),
        DTYPE=Setting(
            "float32",
            "the precision; bfloat16 and float16 are mixed with float32",
            choices=("float32", "bfloat16", "float16"),
            read_by=Work.TRAINING | Work.FEATURES | Work.INFERENCE,
        ),
        GLOVE_DIR=Setting(
            "", "the folder of glove.6B.<width>d.txt, which starts name embeddings", read_by=Work.NAME_VECTORS
        ),
        TEXT_ENCODER=Setting("", "a Hugging Face text model that starts name embeddings", read_by=Work.NAME_VECTORS),
    ),
    "PIPELINE.WARM_START": Setting(
        0.0,
        "above 0, the nice and nist stages go on from the baseline, for this share of its steps; 0 is the papers' way",
        SHARE,
        read_by=Work.LATER_STAGES,
    ),
    "DATALOADER.NUM_WORKERS": Setting(4, "threads that read ahead", (0, 2**14), read_by=Work.RUNNING),
    "DATALOADER.ALL_LABELS": Setting(
        False, "a pair with several predicates trains on all at once, not on one that is drawn", read_by=Work.SAMPLING
    ),
    "INPUT.FLIP": Setting(True, "mirror half of the training images", read_by=Work.TRAINING),
    **section(
        "MODEL",
        DEVICE=Setting("", "such as cpu or cuda:1; if empty, a CUDA GPU if there is one", read_by=Work.RUNNING),
        WEIGHT=Setting(
            "",
            "the checkpoint to test, or to start training from; `starter` is the one in the package",
            read_by=Work.DATA,
        ),
        RELATION_ON=Setting(True, "false trains or tests the detector", read_by=Work.TRAINING | Work.DATA),
        PRETRAINED_DETECTOR_CKPT=Setting("", "the detector that a relation model is trained on", read_by=Work.DATA),
    ),
}

DATA = {
    **section(
        "DATASETS",
        Work.DATA,
        DIR=Setting("", "the data set's folder"),
        NUM_VAL_IMAGES=Setting(
            -1,
            "training images held out if there is no validation split; -1 for a tenth, up to 5,000",
            NOT_NEGATIVE,
            or_minus_one=True,
        ),
        VAL_FROM=Setting(
            "",
            "where in train they are taken from; if empty, start for VG150 and spread for other data",
            choices=("spread", "start"),
        ),
        DETECTIONS=Setting(
            "", "a COCO results file, for SGDet without a detector; {split} in it stands for train, val or test"
        ),
        BOX_FORMAT=Setting(
            "",
            "of each bbox in COCO-form annotations, in DETECTIONS and in predict's --boxes; xywh if empty",
            choices=_BOX_FORMATS,
        ),
        DETECTIONS_BOX_FORMAT=Setting("", "that of DETECTIONS, if it differs from BOX_FORMAT", choices=_BOX_FORMATS),
        TRAIN=Setting([], "Scene-Graph-Benchmark's data set names, for a folder in datasets/ if DIR is empty"),
        VAL=Setting([], "such names for the validation split"),
        TEST=Setting([], "such names for the test split"),
        TO_TEST=Setting("", "the split to score on; test if empty", choices=("train", "val", "test")),
        MAX_LEAKED_SHARE=Setting(
            0.1,
            "a split is not scored if the model was trained on more than this share of its images",
            SHARE,
            read_by=Work.RUNNING,
        ),
    ),
    **section(
        "GROUPS",
        Work.DATA,
        HEAD_SHARE=Setting(0.0336, "head predicates have more than this share of the training pairs", SHARE),
        TAIL_SHARE=Setting(0.00168, "tail predicates have less than this share", SHARE),
        HEAD=Setting([], "names of the head predicates; if either list is given, the shares are not used"),
        TAIL=Setting([], "names of the tail predicates"),
        NAMES_OPTIONAL=Setting(False, "on data that lacks a listed name, go by share instead of refusing"),
    ),
    **section(
        "DEMO",
        Work.DATA,
        IMAGES=Setting(
            [0, 0, 0], "scenes to draw for train, val and test, if DATASETS.DIR is empty", NOT_NEGATIVE, length=(3, 3)
        ),
        SEED=Setting(0, "the seed of the scenes", (0, 2**32 - 1)),
        MISSING_RATE=Setting(0.0, "the share of fine-grained relations left unlabelled in train", SHARE),
        COARSE_RATE=Setting(0.0, "the share of fine-grained relations given their coarse predicate", SHARE),
        WRONG_RATE=Setting(0.0, "the share of all relations given an unrelated predicate", SHARE),
    ),
}

RELATION_MODEL = {
    **section(
        "FEATURES",
        Work.MODEL,
        WIDTH=Setting(0, "the region encoder's width, except online; 0 takes the box head's MLP_HEAD_DIM", (0, 2**14)),
        DROPOUT=Setting(0.0, "the region encoder's dropout, except online", SHARE),
        RESIDUAL=Setting(False, "after training, add stored features to the logits as far as validation supports"),
    ),
    **section(
        HEAD,
        Work.MODEL,
        USE_GT_BOX=Setting(True, "the model is given the true boxes; false for SGDet"),
        USE_GT_OBJECT_LABEL=Setting(False, "the model is given the true classes; true for PredCls"),
        EMBED_DIM=Setting(200, "width of the class embeddings", WIDTH),
        CONTEXT_HIDDEN_DIM=Setting(512, "width of the context", WIDTH),
        CONTEXT_POOLING_DIM=Setting(4096, "width of the pair feature", WIDTH),
        CONTEXT_OBJ_LAYER=Setting(1, "LSTM layers of the object context", WIDTH),
        CONTEXT_REL_LAYER=Setting(1, "LSTM layers of the edge context", WIDTH),
        CONTEXT_DROPOUT_RATE=Setting(0.2, "dropout between the context's layers, and in the class decoder", SHARE),
        POOLING_ALL_LEVELS=Setting(True, "in the online mode, pool a union box from every level of the pyramid"),
        PREDICT_USE_BIAS=Setting(True, "add the frequency bias to the logits"),
        PREDICT_USE_VISION=Setting(True, "the plain head reads the region encoder's pair vectors", binds=True),
        LABEL_SMOOTHING_LOSS=Setting(False, "smooth the labels of classes and predicates by 0.01"),
    ),
    **section(
        HEAD,
        Work.SAMPLING,
        BATCH_SIZE_PER_IMAGE=Setting(64, "most training pairs from one image", POSITIVE),
        POSITIVE_FRACTION=Setting(0.25, "the largest share of labelled pairs among an image's training pairs", SHARE),
        NUM_SAMPLE_PER_GT_REL=Setting(4, "SGDet trains on at most so many detected pairs for one relation", POSITIVE),
        REQUIRE_BOX_OVERLAP=Setting(False, "SGDet trains on overlapping pairs alone"),
    ),
    "CAME.ENABLED": Setting(
        False, "a mixture of experts (ME), each a copy of the head", read_by=Work.MODEL, binds=True
    ),
}

SOLVER = {
    **section(
        "SOLVER",
        Work.TRAINING,
        OPTIMIZER=Setting("SGD", "the optimizer", choices=("SGD", "AdamW")),
        IMS_PER_BATCH=Setting(
            16,
            "images in one step, over all ranks; -1 takes an 80th of the training images, from 4 to 1,024",
            POSITIVE,
            or_minus_one=True,
        ),
        IMS_PER_PASS=Setting(
            0,
            "the largest microbatch, whose gradients are accumulated; 0 for no limit",
            NOT_NEGATIVE,
            read_by=Work.RUNNING,
        ),
        MAX_ITER=Setting(40000, "the most steps that training takes", NOT_NEGATIVE),
        MAX_EPOCHS=Setting(0.0, "ends training before MAX_ITER on a small data set; 0 for no limit", NOT_NEGATIVE),
        LARGER_BATCH_ABOVE=Setting(
            0,
            "on more training images, IMS_PER_BATCH grows in proportion, up to 1,024; 0 for never",
            NOT_NEGATIVE,
            read_by=Work.DATA,  # here and below: the numbers that they give count in the cache
        ),
        MORE_EPOCHS_BELOW=Setting(
            0,
            "on fewer training images, MAX_EPOCHS grows by the square root of the ratio; 0 for never",
            NOT_NEGATIVE,
            read_by=Work.DATA,
        ),
        MAX_WARMUP_SHARE=Setting(
            0.0, "WARMUP_ITERS is cut to this share of the steps; 0 for never", SHARE, read_by=Work.DATA
        ),
        BASE_LR=Setting(0.002, "the learning rate; SGD multiplies it by IMS_PER_BATCH", NOT_NEGATIVE),
        BIAS_LR_FACTOR=Setting(
            2.0, 'multiplies the rate of the biases: parameters with "bias" in their name', NOT_NEGATIVE
        ),
        MOMENTUM=Setting(0.9, "SGD's momentum, or AdamW's first beta", (0, 0.999999)),
        WEIGHT_DECAY=Setting(0.0005, "weight decay of all parameters but the biases", NOT_NEGATIVE),
        WEIGHT_DECAY_BIAS=Setting(0.0, "weight decay of the biases", NOT_NEGATIVE),
        GRAD_NORM_CLIP=Setting(5.0, "a relation model's gradient is clipped to this norm; 0 for never", NOT_NEGATIVE),
        DETECTOR_GRAD_NORM_CLIP=Setting(
            0.0,
            "a detector's gradient is clipped to this norm; 0 for never",
            NOT_NEGATIVE,
            read_by=Work.DETECTOR_TRAINING,
        ),
        WARMUP_ITERS=Setting(500, "steps of linear warm-up", NOT_NEGATIVE),
        WARMUP_FACTOR=Setting(1 / 3, "the share of the rate that warm-up starts at", NOT_NEGATIVE),
        STEPS=Setting([30000], f"the steps at which {STEP_DECAY} multiplies the rate by GAMMA", NOT_NEGATIVE),
        GAMMA=Setting(0.1, "what the rate is multiplied by at each of STEPS", NOT_NEGATIVE),
        TO_VAL=Setting(True, "validate during training", read_by=Work.VALIDATION),
        KEEP_BEST=Setting(
            "",
            "the validation metric that chooses which step's model is kept; the last step's if empty",
            choices=(*WATCHED, *WATCHED_OF_A_DETECTOR),
        ),
        VAL_PERIOD=Setting(2500, "steps between validations", POSITIVE, read_by=Work.VALIDATION),
        CHECKPOINT_PERIOD=Setting(2500, "steps between saves of the training state", POSITIVE, read_by=Work.RUNNING),
    ),
    **section(
        "SOLVER.SCHEDULE",
        Work.VALIDATION,
        TYPE=Setting(
            STEP_DECAY,
            "how the rate decays; only the plateau schedule reads the keys below",
            choices=(STEP_DECAY, COSINE, PLATEAU),
            read_by=Work.TRAINING,
        ),
        FACTOR=Setting(0.5, "what the rate is multiplied by at each decay", NOT_NEGATIVE),
        PATIENCE=Setting(2, "validations without gain before a decay", POSITIVE),
        THRESHOLD=Setting(0.0001, "the least gain in validation R@100, as a fraction", SHARE),
        COOLDOWN=Setting(1, "validations after a decay that do not count", NOT_NEGATIVE),
        MAX_DECAY_STEP=Setting(7, "training ends after so many decays", POSITIVE),
    ),
}

TESTING = {
    **section(
        "TEST",
        Work.PREDICTING | Work.SCORING,
        IMS_PER_BATCH=Setting(
            8, "images in one test batch; the detector sees them one at a time", POSITIVE, read_by=Work.RUNNING
        ),
        SAVE_PREDICTIONS=Setting(False, "the test pass writes predictions.npz", read_by=Work.RUNNING),
        TRADE_OFF=Setting(0.0, "t of expected-recall decoding, from 0 for recall to 1 for mean recall", SHARE),
        LOGIT_ADJUSTMENT=Setting(0.0, "probabilities are divided by this power of the training share", NOT_NEGATIVE),
    ),
    **section(
        "TEST.RELATION",
        Work.PREDICTING,
        IOU_THRESHOLD=Setting(0.5, "the IoU that both boxes of a triplet need for a hit", SHARE, read_by=Work.SCORING),
        NMS=Setting(
            0.0, "IoU of relation NMS on given boxes: 0.6 for PE-Net's figures; 0 for none", SHARE, read_by=Work.SCORING
        ),
        LATER_NMS_PREDICTION_THRES=Setting(0.3, "SGDet gives one class to no two boxes that overlap so much", SHARE),
        REQUIRE_OVERLAP=Setting(False, "SGDet scores overlapping pairs alone"),
    ),
}

LABELS_AND_LOSS = {
    "LOSS.SCALE": Setting(1.0, "multiplies the objective's losses", NOT_NEGATIVE, read_by=Work.LOSS),
    **section(
        "JUDGE",
        Work.JUDGING,
        FOLDS=Setting(5, "parts of the training split; each is judged by a model trained on the others", (2, 1000)),
        EPOCHS=Setting(10, "epochs that each of the judge's models trains, up to 5,000 steps", POSITIVE),
        MIN_CHANCE=Setting(
            0.5, "the chance that a change needs to be exported; a drop needs halfway from it to 1", (0.01, 1)
        ),
        MAX_GROWTH=Setting(
            0.0, "most unreviewed additions of a predicate in the export, as a share of its labels", NOT_NEGATIVE
        ),
        ANNOTATOR_KEY=Setting(ANNOTATOR_KEY, "the key of a relation, or else of its image, that names its annotator"),
    ),
}

_DESCRIBING = Work.FEATURES | Work.DETECTOR_TRAINING
_FINDING = Work.DETECTION | Work.DETECTOR_TRAINING
_TRAINING_IMAGES = Work.TRAIN_FEATURES | Work.DETECTOR_TRAINING
_TRAINING_PROPOSALS = Work.TRAIN_DETECTION | Work.DETECTOR_TRAINING
_SIDE = (1, 10_000)

# Faster R-CNN's. They count only where a frozen half says that it shares them.
DETECTOR = {
    "DATALOADER.SIZE_DIVISIBILITY": Setting(
        32, "the detector's images are padded to a multiple of it", POSITIVE, read_by=_DESCRIBING
    ),
    **section(
        "INPUT",
        _DESCRIBING,
        MIN_SIZE_TRAIN=Setting(
            [800], "the shorter side of the detector's images", _SIDE, length=(1, 1), read_by=_TRAINING_IMAGES
        ),
        MAX_SIZE_TRAIN=Setting(1333, "the most that the longer side may be", _SIDE, read_by=_TRAINING_IMAGES),
        MIN_SIZE_TEST=Setting(800, "the shorter side of a test image", _SIDE, read_by=Work.TEST_FEATURES),
        MAX_SIZE_TEST=Setting(1333, "the most that its longer side may be", _SIDE, read_by=Work.TEST_FEATURES),
        PIXEL_MEAN=Setting(
            [102.9801, 115.9465, 122.7717],
            "what is subtracted from each channel",
            NOT_NEGATIVE,
            length=(3, 3),
            binds=True,
        ),
        PIXEL_STD=Setting(
            [1.0, 1.0, 1.0], "what each channel is then divided by", ABOVE_ZERO, length=(3, 3), binds=True
        ),
        TO_BGR255=Setting(True, "pixels are BGR from 0 to 255; false for RGB from 0 to 1", binds=True),
    ),
    "MODEL.CLS_AGNOSTIC_BBOX_REG": Setting(False, "the detector moves a box alike for every class", read_by=_FINDING),
    **section(
        "MODEL.BACKBONE",
        Work.DETECTOR_TRAINING,
        CONV_BODY=Setting(
            "R-50-FPN", "the ResNet's depth", choices=("R-50-FPN", "R-101-FPN", "R-152-FPN"), read_by=_DESCRIBING
        ),
        PRETRAINED=Setting(True, "detector training starts from timm's ImageNet weights, where the widths fit"),
        FREEZE_CONV_BODY_AT=Setting(2, "how many of the stem and the stages stay frozen, if pretrained", NOT_NEGATIVE),
    ),
    **section(
        "MODEL.RESNETS",
        _DESCRIBING,
        NUM_GROUPS=Setting(1, "groups of a block's convolution: 32 for ResNeXt-32x8d", WIDTH, binds=True),
        WIDTH_PER_GROUP=Setting(64, "channels in each group: 8 for ResNeXt-32x8d", WIDTH, binds=True),
        STRIDE_IN_1X1=Setting(
            True,
            "a block strides in its first convolution; timm's weights and .safetensors files bring their own",
            binds=True,
        ),
        STEM_OUT_CHANNELS=Setting(64, "width of the stem", WIDTH, binds=True),
        RES2_OUT_CHANNELS=Setting(256, "width of the first stage", WIDTH, binds=True),
        BACKBONE_OUT_CHANNELS=Setting(256, "width of the pyramid", WIDTH, binds=True),
    ),
    **section(
        "MODEL.RPN",
        _FINDING,
        RPN_MID_CHANNEL=Setting(256, "width of the RPN's hidden layer", WIDTH),
        ANCHOR_SIZES=Setting([32, 64, 128, 256, 512], "each level's anchor size", POSITIVE, length=(5, 5), binds=True),
        ANCHOR_STRIDE=Setting([4, 8, 16, 32, 64], "each level's stride", POSITIVE, length=(5, 5), binds=True),
        ASPECT_RATIOS=Setting([0.5, 1.0, 2.0], "anchors' heights over widths", ABOVE_ZERO, length=POSITIVE, binds=True),
        NMS_THRESH=Setting(0.7, "IoU at which a proposal suppresses another", SHARE),
        MIN_SIZE=Setting(0, "least side of a proposal", NOT_NEGATIVE),
    ),
    **section(
        "MODEL.RPN",
        _TRAINING_PROPOSALS,
        PRE_NMS_TOP_N_TRAIN=Setting(12000, "proposals of each level before NMS", POSITIVE),
        POST_NMS_TOP_N_TRAIN=Setting(2000, "proposals of each level after NMS", POSITIVE),
        FPN_POST_NMS_TOP_N_TRAIN=Setting(2000, "proposals of each image", POSITIVE),
    ),
    **section(
        "MODEL.RPN",
        Work.TEST_DETECTION,
        PRE_NMS_TOP_N_TEST=Setting(6000, "proposals of each level before NMS, in testing", POSITIVE),
        POST_NMS_TOP_N_TEST=Setting(1000, "proposals of each level after NMS, in testing", POSITIVE),
        FPN_POST_NMS_TOP_N_TEST=Setting(2000, "proposals of each image, in testing", POSITIVE),
    ),
    **section(
        "MODEL.RPN",
        Work.DETECTOR_TRAINING,
        STRADDLE_THRESH=Setting(
            0, "pixels that a training anchor may reach past its image; -1 for any", NOT_NEGATIVE, or_minus_one=True
        ),
        FG_IOU_THRESHOLD=Setting(0.7, "an anchor is an object from this IoU", SHARE),
        BG_IOU_THRESHOLD=Setting(0.3, "an anchor is background below this IoU", SHARE),
        BATCH_SIZE_PER_IMAGE=Setting(256, "training anchors from one image", POSITIVE),
        POSITIVE_FRACTION=Setting(0.5, "the largest share of objects among an image's training anchors", SHARE),
    ),
    **section(
        "MODEL.ROI_HEADS",
        Work.DETECTOR_TRAINING,
        FG_IOU_THRESHOLD=Setting(
            0.5,
            "a proposal or detection matches a true box from this IoU",
            SHARE,
            read_by=_TRAINING_PROPOSALS | Work.SAMPLING,
        ),
        BG_IOU_THRESHOLD=Setting(0.3, "a proposal is background below this IoU", SHARE),
        BATCH_SIZE_PER_IMAGE=Setting(256, "training proposals from one image", POSITIVE),
        POSITIVE_FRACTION=Setting(0.25, "the largest share of objects among an image's training proposals", SHARE),
        BBOX_REG_WEIGHTS=Setting(
            [10.0, 10.0, 5.0, 5.0],
            "scales of the shift and the growth of a box",
            ABOVE_ZERO,
            length=(4, 4),
            read_by=_FINDING,
            binds=True,
        ),
    ),
    **section(
        "MODEL.ROI_HEADS",
        Work.DETECTION,
        SCORE_THRESH=Setting(0.01, "least score of a detection; also for DATASETS.DETECTIONS", SHARE),
        DETECTIONS_PER_IMG=Setting(256, "most detections; also for DATASETS.DETECTIONS", (1, 1_000)),
        NMS=Setting(0.3, "IoU at which a detection suppresses another of its class", SHARE),
        POST_NMS_PER_CLS_TOPN=Setting(300, "most detections of one class", POSITIVE),
        NMS_FILTER_DUPLICATES=Setting(False, "keep only each proposal's best class"),
    ),
    **section(
        "MODEL.ROI_BOX_HEAD",
        _DESCRIBING,
        MLP_HEAD_DIM=Setting(
            2048,
            "width of fc7, and of the region encoder's object and pair vectors",
            WIDTH,
            read_by=_DESCRIBING | Work.MODEL,
            binds=True,
        ),
        POOLER_RESOLUTION=Setting(7, "side of RoIAlign's output", WIDTH, binds=True),
        POOLER_SCALES=Setting(
            [0.25, 0.125, 0.0625, 0.03125],
            "scales of the levels that RoIAlign reads",
            ABOVE_ZERO,
            length=(1, 5),
            binds=True,
        ),
        POOLER_SAMPLING_RATIO=Setting(2, "samples along each side of a cell", NOT_NEGATIVE, binds=True),
    ),
    f"{HEAD}.ADD_GTBOX_TO_PROPOSAL_IN_TRAIN": Setting(
        False, "true boxes join the proposals, in the detector's training and SGDet's", read_by=_TRAINING_PROPOSALS
    ),
}


def is_whole(cfg: Config) -> bool:
    """Whether the config's model is a plug-in that goes from pixels to a graph by itself."""
    return cfg.MODEL.META_ARCHITECTURE != TWO_HALVES


def _protocols() -> list[str]:
    return [part.name for part in METRICS.all() if part.traits.get("is_protocol")]


def _extra_metrics() -> list[str]:
    return [name for name in METRICS.names() if name not in _protocols()]


# The settings that choose parts.
CHOICES = {
    "PIPELINE.STAGES": Setting(
        ["baseline"], "the models to train", choices=STAGES.names, length=POSITIVE, read_by=Work.RUNNING
    ),
    "MODEL.META_ARCHITECTURE": Setting(
        TWO_HALVES,
        "the built-in two halves, or a whole model",
        choices=lambda: [TWO_HALVES, *MODELS.names()],
        read_by=Work.DATA,  # it counts in the cache keys of a whole model alone
    ),
    f"{HEAD}.PREDICTOR": Setting(
        "MotifPredictor", "the context", choices=CONTEXTS.names, read_by=Work.MODEL, binds=True
    ),
    f"{HEAD}.HEAD": Setting(
        "", "the head; the context's own, or plain, if empty", choices=HEADS.names, read_by=Work.MODEL, binds=True
    ),
    "LOSS.NAME": Setting("cross_entropy", "the objective", choices=OBJECTIVES.names, read_by=Work.LOSS),
    "DATASETS.READER": Setting(
        "", "the reader of DIR; chosen by its files if empty", choices=READERS.names, read_by=Work.DATA
    ),
    "FEATURES.MODE": Setting(
        "online",
        "where features come from: the frozen half",
        choices=lambda: [name for name in FROZEN_HALVES.names() if name != PIXELS_ALONE],
        read_by=Work.MODEL,
        binds=True,
    ),
    "DATALOADER.SAMPLER": Setting(
        "uniform",
        "the sampler, which draws the training images and pairs",
        choices=SAMPLERS.names,
        read_by=Work.SAMPLING,
    ),
    "SOLVER.HOOKS": Setting(
        [], "the hooks that act around each step of a stage", choices=HOOKS.names, read_by=Work.HOOKS
    ),
    "CLEANING.METHOD": Setting("nice", "the label cleaner", choices=CLEANERS.names, read_by=Work.CLEANING),
    "TEST.PROTOCOL": Setting("vg", "the benchmark whose metrics are given", choices=_protocols, read_by=Work.SCORING),
    "TEST.METRICS": Setting([], "metrics to give beside those", choices=_extra_metrics, read_by=Work.EXTRA_METRICS),
}


SHARED = GENERAL | CHOICES | DATA | RELATION_MODEL | SOLVER | TESTING | LABELS_AND_LOSS | DETECTOR
