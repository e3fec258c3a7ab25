"""Any Hugging Face object detector, open-vocabulary or closed, whose candidates are stored."""

from functools import cached_property

from nicest.config import Config, Setting, Work, changed, section
from nicest.model.detector_half import DETECTOR_KEYS, DetectorHalf
from nicest.registry import register_frozen_half
from sgg.config.schema import SHARE
from sgg.data.annotations import Vocabulary
from sgg.errors import UserError
from sgg.pretrained.detector import PretrainedDetector
from sgg.pretrained.hub import model_fingerprint, pinned_name

SETTINGS = {
    **section(
        "DETECTOR",
        Work.DATA,
        NAME=Setting("google/owlvit-base-patch32", "a model on the hub, with an optional @revision, or a folder"),
        FINGERPRINT=Setting("", "a hash of the detector whose vectors a model reads; a run fills it in", binds=True),
    ),
    "DETECTOR.VECTORS": Setting(
        False,
        "the model reads the detector's object vectors, so training needs the photos",
        read_by=Work.MODEL,
        binds=True,
    ),
    **section(
        "DETECTOR",
        Work.FEATURES,
        IMAGE_SIZE=Setting(0, "photos get about as many pixels as a square of this side; 0 takes its own", (0, 2**12)),
        PROMPT=Setting("{}", "what an open-vocabulary detector is asked for, with {} for a class's name"),
        CLASS_MAP=Setting([], "entries 'its name=our name'; with no name of ours, its class is left out"),
    ),
    **section(
        "DETECTOR",
        Work.TEST_DETECTION,
        MERGE_IOU=Setting(0.8, "IoU at which a detection suppresses one of any class; 1 for never", SHARE),
        SIZE_PRIOR=Setting(0.0, "a score is multiplied by its box's share of the photo, to this power", SHARE),
        CLASS_PRIOR=Setting(
            0.0, "a score is multiplied by its class's boxes over the commonest's, to this power", SHARE
        ),
        SCORE_POWER=Setting(1.0, "a score's final power, which weighs it against the predicate's", (0.1, 4)),
    ),
}


@register_frozen_half("transformers", SETTINGS, shares=DETECTOR_KEYS)
class HuggingFaceDetector(DetectorHalf):
    def __init__(self, cfg: Config, vocabulary: Vocabulary) -> None:
        super().__init__(cfg, vocabulary)
        name, expected = cfg.DETECTOR.NAME, cfg.DETECTOR.FINGERPRINT
        self.class_map = _class_map(cfg.DETECTOR.CLASS_MAP)
        if self.reads_vectors and expected not in ("", self.weights_fingerprint):
            raise UserError(f"{name} is not the detector whose vectors this model reads (DETECTOR.FINGERPRINT)")

    @classmethod
    def pinned(cls, cfg: Config) -> Config:
        settings = cfg.DETECTOR
        expected = (settings.FINGERPRINT or model_fingerprint(settings.NAME)) if settings.VECTORS else ""
        return changed(cfg, {"DETECTOR.NAME": pinned_name(settings.NAME), "DETECTOR.FINGERPRINT": expected})

    @cached_property
    def width(self) -> int:
        from sgg.pretrained.loading import vector_width  # transformers takes seconds to import

        return vector_width(self.cfg.DETECTOR.NAME)

    @cached_property
    def weights_fingerprint(self) -> str:
        return model_fingerprint(self.cfg.DETECTOR.NAME)

    def load_detector(self, classes: tuple[str, ...]) -> PretrainedDetector:
        from sgg.pretrained.loading import load_detector

        settings = self.cfg.DETECTOR
        return load_detector(
            settings.NAME, classes, image_size=settings.IMAGE_SIZE, prompt=settings.PROMPT, class_map=self.class_map
        )


def _class_map(entries: list[str]) -> dict[str, str]:
    names = {}
    for entry in entries:
        theirs, sign, ours = entry.partition("=")
        if not (sign and theirs.strip()):
            raise UserError(f"DETECTOR.CLASS_MAP takes entries such as 'tv=monitor', not {entry!r}")
        names[theirs.strip()] = ours.strip()
    return names
