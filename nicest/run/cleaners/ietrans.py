"""IETrans: a baseline moves labels from general predicates to informative ones, and labels unannotated pairs."""

from pathlib import Path

from nice.ietrans import candidate_logits, external_transfer, internal_transfer, label_logits
from nicest.config import Config, Setting, section
from nicest.dependencies.artifact import Inputs
from nicest.registry import register_cleaner
from nicest.run.records import scratch_folder
from nicest.run.stages.cleaning import OF_A_CLEANERS_MODELS, PLAIN_PREDCLS, Cleaner, Proposals
from nicest.run.trained_models import from_stage
from nicest.run.training import Training
from sgg.config.schema import SHARE
from sgg.data.annotations import Annotations

SETTINGS = section(
    "IETRANS",
    INTERNAL_SHARE=Setting(
        0.7, "the share of a general predicate's labels that move to an informative one: k_I", SHARE
    ),
    EXTERNAL_SHARE=Setting(1.0, "the share of the unannotated candidates that get a label: k_E", SHARE),
    HEAD_SHARE=Setting(0.3, "the share of predicates, commonest first, that are never added: 15 of VG150's 50", SHARE),
)


@register_cleaner("ietrans", SETTINGS, shares=OF_A_CLEANERS_MODELS)
class IETrans(Cleaner):
    def __init__(self, cfg: Config, training: Training) -> None:
        self._settings = cfg.IETRANS
        # It is the confusions of a model that follows the long tail which tell general from informative.
        own = training.with_settings(PLAIN_PREDCLS)
        self._baseline = from_stage(own.stage("baseline", called="ietrans"))

    def inputs(self) -> Inputs:
        return {"baseline": self._baseline}

    def propose(self, train: Annotations, folder: Path) -> Proposals:
        settings, scratch = self._settings, scratch_folder(folder)
        model = self._baseline.inference()
        moved = internal_transfer(train, label_logits(scratch / "labels", model, train), settings.INTERNAL_SHARE)
        pairs, logits = candidate_logits(scratch / "candidates", model, train)
        return Proposals(moved + external_transfer(train, pairs, logits, settings.EXTERNAL_SHARE, settings.HEAD_SHARE))
