"""NICE's stage: the config's model, trained on cleaned labels. Below it is NICE itself, the default cleaner.

Neg-NSD mines unannotated pairs, Pos-NSD finds noisy labels, and NSC corrects them. This file trains the two models that
they need, and the package `nice` has their equations.
"""

import logging
from functools import cached_property
from pathlib import Path

import numpy as np

from nice.neg_nsd import ConfidenceHead, ConfidenceObjective
from nice.neighbourhoods import save_neighbourhoods
from nice.nsc import Kernel
from nice.steps import Correction, Mining, Screening, clean, pick_labels, proposed_changes
from nicest.build.solver import scaled_schedule
from nicest.build.whole import require_two_halves
from nicest.config import HEAD, Config, Setting, Work, section
from nicest.config.settings import PLATEAU, STEP_DECAY
from nicest.dependencies.artifact import Inputs
from nicest.model.models import SceneGraphModel
from nicest.registry import register_cleaner, register_stage
from nicest.run.file_names import NEIGHBOURHOODS_FILE
from nicest.run.records import scratch_folder
from nicest.run.regions import inference_on
from nicest.run.stage import Stage
from nicest.run.stages.cleaning import OF_A_CLEANERS_MODELS, PLAIN_PREDCLS, CleanedLabels, Cleaner, Proposals
from nicest.run.trained_models import TrainedModel, from_file, from_stage
from nicest.run.training import Training
from sgg import distributed
from sgg.config.schema import ABOVE_ZERO, NOT_NEGATIVE, SHARE
from sgg.data.annotations import Annotations, Origin, Vocabulary
from sgg.data.statistics import Group, predicate_counts
from sgg.errors import UserError
from sgg.models.context import Context, region_width
from sgg.models.heads import Head
from sgg.tasks import Task

STAGE_SETTINGS = section(
    "NICE",
    LABELS=Setting("", "the labels.safetensors of an earlier run, to train on without cleaning", read_by=Work.DATA),
    LOSS=Setting(
        "cross_entropy",
        "the nice stage's loss, if LOSS.NAME is cross_entropy; binary is NICE's Eq. 9, reweighted IETrans's",
        choices=("cross_entropy", "binary_cross_entropy", "class_balanced", "reweighted"),
    ),
    BIAS_FROM=Setting("cleaned", "the labels that the frequency bias counts", choices=("cleaned", "original")),
)

CLEANER_SETTINGS = {
    "NICE.BASE_LR": Setting(0.0, "the rate of NICE's own two Motifs models; 0 takes SOLVER.BASE_LR", NOT_NEGATIVE),
    "NICE.PLAUSIBLE_ONLY": Setting(
        True, "mine only triplets that people labelled, and change no label on mined votes alone; false is the paper's"
    ),
    **section(
        "NICE.NEG_NSD",
        ENABLED=Setting(True, "mine unannotated pairs"),
        GROUPS=Setting(["tail"], "the groups whose predicates are mined", choices=("head", "body", "tail")),
        THRESHOLDS=Setting([0.95, 0.9, 0.6], "least confidence for head, body and tail", SHARE, length=(3, 3)),
        MAX_MINED_SHARE=Setting(
            0.3, "most mined pairs, as a share of the annotated ones; -1 for no cap", NOT_NEGATIVE, or_minus_one=True
        ),
        LR_FACTOR=Setting(1.0, "multiplies NICE.BASE_LR for the confidence model", NOT_NEGATIVE),
        STEPS_FACTOR=Setting(1.0, "multiplies the solver's steps for the confidence model", ABOVE_ZERO),
    ),
    **section(
        "NICE.POS_NSD",
        ENABLED=Setting(True, "look for noisy labels"),
        QUANTILES=Setting(
            [0.125, 0.25, 0.5], "rank of the cutoff distance for head, body and tail", SHARE, length=(3, 3)
        ),
        MODEL=Setting(
            "", "the checkpoint whose pair features are compared; a PredCls Motifs baseline if empty", read_by=Work.DATA
        ),
    ),
    **section(
        "NICE.NSC",
        ENABLED=Setting(True, "correct noisy labels; false leaves them out of the loss"),
        SOFT_LABELS=Setting(True, "a corrected label keeps a share of the old one; false gives NICE-v1"),
        K=Setting(3, "neighbours that vote", (1, 100)),
        KERNEL=Setting(
            "exponential",
            "a vote's weight at distance d: exp(-d / 2C²), or A exp(-(d - B)² / 2C²)",
            choices=("exponential", "gaussian"),
        ),
        A=Setting(1.0, "the Gaussian kernel's height", ABOVE_ZERO),
        B=Setting(0.0, "the Gaussian kernel's centre", NOT_NEGATIVE),
        C=Setting(10.0, "the kernel's width", ABOVE_ZERO),
    ),
}

logger = logging.getLogger(__name__)


@register_stage("nice", STAGE_SETTINGS)
class NiceStage(Stage):
    def __init__(self, cfg: Config, training: Training) -> None:
        super().__init__(cfg, training.with_warm_start())
        self.labels = CleanedLabels(training)
        self.cleaned_labels = self.labels.to_publish
        self.loss = cfg.NICE.LOSS if cfg.LOSS.NAME == "cross_entropy" else cfg.LOSS.NAME

    def inputs(self) -> Inputs:
        return {"labels": self.labels.artifact, **self.training.objective_inputs(self.loss)}

    def train(self, folder: Path) -> None:
        cleaned = self.labels.load()
        counted = self.training.data.train if self.cfg.NICE.BIAS_FROM == "original" else cleaned
        self.fit(folder, cleaned, self.training.build_objective(self.loss, cleaned), bias_labels=counted)


@register_cleaner("nice", CLEANER_SETTINGS, shares=OF_A_CLEANERS_MODELS)
class NiceCleaner(Cleaner):
    def __init__(self, cfg: Config, training: Training) -> None:
        self._workspace, self._settings, self._seed, self._training = training.workspace, cfg.NICE, cfg.SEED, training
        self._miner = self._confidence_model() if self._settings.NEG_NSD.ENABLED and self._can_mine() else None
        self._features = self._feature_model() if self._settings.POS_NSD.ENABLED else None

    def scratch_bytes(self) -> int:
        """Pos-NSD's features of the annotated pairs. Those of the mined ones come on top."""
        width = self._training.cfg.MODEL.ROI_RELATION_HEAD.CONTEXT_POOLING_DIM
        return 4 * width * len(self._training.data.train.relations) if self._features else 0

    def inputs(self) -> Inputs:
        return {"confidence model": self._miner, "feature model": self._features}

    def propose(self, train: Annotations, folder: Path) -> Proposals:
        nsc = self._settings.NSC
        kernel = Kernel(nsc.KERNEL == "gaussian", nsc.A, nsc.B, nsc.C)
        correction = Correction(nsc.K, kernel, nsc.SOFT_LABELS, self._settings.PLAUSIBLE_ONLY) if nsc.ENABLED else None
        picked = pick_labels(train, self._seed)
        cleaning = clean(train, picked, self._mining(), self._screening(), correction, scratch_folder(folder))
        if distributed.is_main():
            save_neighbourhoods(folder / NEIGHBOURHOODS_FILE, cleaning)
        logger.info(
            "nice-labels: %d annotated pairs, %d mined; of all these, %d corrected and %d dropped",
            *((cleaning.before.origins == origin).sum() for origin in (Origin.ANNOTATED, Origin.MINED)),
            *((cleaning.after.origins == origin).sum() for origin in (Origin.CORRECTED, Origin.DROPPED)),
        )
        return Proposals(proposed_changes(cleaning, train), cleaning.cleaned)

    @cached_property
    def _own_training(self) -> Training:
        """NICE runs under PredCls with a plain Motifs, so that one cleaning serves every model and task."""
        rate = self._settings.BASE_LR or self._training.cfg.SOLVER.BASE_LR
        return self._training.with_settings(
            PLAIN_PREDCLS | {f"{HEAD}.PREDICTOR": "MotifPredictor", "SOLVER.BASE_LR": rate}
        )

    def _can_mine(self) -> bool:
        """Whether training has any predicate of the groups that are mined. If not, it says so."""
        mined, counts = self._settings.NEG_NSD.GROUPS, self._workspace.predicate_counts
        if any(Group(group).name.lower() in mined for group in self._workspace.groups[counts > 0]):
            return True
        logger.warning(
            "NICE mines nothing: no predicate with a training label is in NICE.NEG_NSD.GROUPS %s, as the rarest has "
            "%.2f%% of the labelled pairs. Add a group there, or move the bounds in GROUPS",
            mined,
            100 * counts[counts > 0].min() / counts.sum(),
        )
        return False

    def _confidence_model(self) -> TrainedModel:
        solver = self._own_training.cfg.SOLVER
        settings = {
            **scaled_schedule(self._own_training.cfg, self._settings.NEG_NSD.STEPS_FACTOR),
            "DATALOADER.SAMPLER": "without_background",
            "SOLVER.BASE_LR": solver.BASE_LR * self._settings.NEG_NSD.LR_FACTOR,
            # It has no background class, so no recall to validate on, and no place for a residual.
            "FEATURES.RESIDUAL": False,
            "SOLVER.TO_VAL": False,
            "SOLVER.KEEP_BEST": "",
            "SOLVER.SCHEDULE.TYPE": STEP_DECAY if solver.SCHEDULE.TYPE == PLATEAU else solver.SCHEDULE.TYPE,
        }
        training = self._own_training.with_settings(settings, confidence_head)
        return from_stage(ConfidenceModel(training.cfg, training))

    def _feature_model(self) -> TrainedModel:
        if path := self._settings.POS_NSD.MODEL:
            return from_file(self._workspace, Path(path), "NICE.POS_NSD.MODEL", _require_given_boxes)
        return from_stage(self._own_training.stage("baseline", called="pos-nsd"))

    def _mining(self) -> Mining | None:
        if not self._miner:
            return None
        settings = self._settings.NEG_NSD
        thresholds = np.where([group.name.lower() in settings.GROUPS for group in Group], settings.THRESHOLDS, np.inf)
        cap = settings.MAX_MINED_SHARE if settings.MAX_MINED_SHARE >= 0 else None
        return Mining(self._miner.inference(), thresholds[self._workspace.groups], cap, self._settings.PLAUSIBLE_ONLY)

    def _screening(self) -> Screening | None:
        if not self._features:
            return None
        model = self._features.load()
        return Screening(
            model=inference_on(self._workspace, model, "train"),
            feature_width=model.cfg.MODEL.ROI_RELATION_HEAD.CONTEXT_POOLING_DIM,
            quantiles=np.array(self._settings.POS_NSD.QUANTILES)[self._workspace.groups],
            seed=self._seed,
        )


class ConfidenceModel(Stage):
    """Neg-NSD's model, which learns from one label of each annotated pair how confident to be of its predicate."""

    name = method = "neg-nsd"

    def inputs(self) -> Inputs:
        return {}

    def train(self, folder: Path) -> None:
        picked = pick_labels(self.training.data.train, self.cfg.SEED)
        self.fit(folder, picked, ConfidenceObjective(predicate_counts(picked)))


def confidence_head(cfg: Config, context: Context, vocabulary: Vocabulary) -> Head:
    return ConfidenceHead(
        context,
        input_width=region_width(cfg),
        width=cfg.MODEL.ROI_RELATION_HEAD.CONTEXT_POOLING_DIM,
        predicate_count=len(vocabulary.predicates),
    )


def _require_given_boxes(model: SceneGraphModel) -> None:
    require_two_halves(model.cfg, "the pair features that Pos-NSD compares")
    if model.task is Task.SGDET:
        raise UserError("it was trained for sgdet, but Pos-NSD describes the annotated boxes")
