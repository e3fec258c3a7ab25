"""All that a program or a plug-in subclasses or calls. `nicest` imports these names on first use."""

from nice.changes import Changes
from nicest.api import build_scheduler, load_config, prepare, save_model, score_model, seed_step, test, train
from nicest.build.solver import build_optimizer
from nicest.build.training import build_objective
from nicest.model.detector_half import DETECTOR_KEYS, DetectorHalf
from nicest.model.frozen import FrozenHalf, Job, StoredVectors
from nicest.model.models import Model
from nicest.run.stage import Stage
from nicest.run.stages.cleaning import Cleaner, Proposals
from nicest.run.trained_models import TrainedModel, trained_model
from nicest.run.training import Training
from sgg.data.annotations import Annotations, Origin, Relations, Vocabulary
from sgg.data.batch import Batch, Regions
from sgg.data.batching.sampling import PairSampler, PerImageRNG, pair_limits, unlabelled_pairs
from sgg.data.images import read_image
from sgg.data.scenes import Scenes
from sgg.data.statistics import LabelCounts, predicate_counts, triplet_types
from sgg.engine.hooks import Hook
from sgg.engine.metric_logger import log_scalar
from sgg.engine.whole.inference import predictions_of
from sgg.engine.whole.model import Images, Target, WholeModel
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.metric import ParallelMetric
from sgg.evaluation.predictions import Predictions
from sgg.losses import CrossEntropy, PairLoss
from sgg.models.context import Context, ContextSizes, Contextual, PairDescriber, region_width
from sgg.models.heads import Head, PairContext, PairScores
from sgg.models.layers import ClassEmbedding, CountedPrior, FrequencyBias, PredicateEmbedding
from sgg.models.layers.reference import ReferenceLayers
from sgg.models.model import Outputs
from sgg.objectives import Losses, Objective, Supervised, mean_over_pairs
from sgg.pretrained.class_names import Renamed, match_names
from sgg.pretrained.detector import Candidates, PretrainedDetector
from sgg.tasks import Task
