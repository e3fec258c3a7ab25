"""A frozen half on the splits of a run: what its regions depend on, and the stores that hold them."""

import logging
import os
from pathlib import Path

from nicest.build.inputs import parts_inputs
from nicest.config import Work
from nicest.dependencies.artifact import Digest, Inputs
from nicest.model.frozen import FrozenHalf, Job
from nicest.model.models import SceneGraphModel
from nicest.run.stores import feature_store
from nicest.run.workspace import TRAIN_AS_TEST, Workspace
from sgg.data.readers.detections import DetectedObjects
from sgg.engine.inference import Inference
from sgg.features.sources import RegionSource, StoreLoader
from sgg.features.store import Store
from sgg.files import fingerprint
from sgg.tasks import Task

TRAINED_HALF = ("sgg.models", "nicest.build.relation")  # a frozen half names its encoder, which no store depends on

logger = logging.getLogger(__name__)


def inference_on(workspace: Workspace, model: SceneGraphModel, split: str, *, flips: bool = False) -> Inference:
    """The model, ready to run on a split."""
    model.to(workspace.runtime.device)
    return model.inference(region_source(workspace, model.frozen, split, model.task, flips=flips), workspace.runtime)


def region_source(
    workspace: Workspace, frozen: FrozenHalf, split: str, task: Task, *, flips: bool = False
) -> RegionSource:
    """A split's regions, with every image that they need read. Only with `flips` may its scenes be mirrored."""
    stores = StoreLoader([Store(folder) for folder in read_images(workspace, frozen, split, task, flips=flips)])
    return frozen.source(_job(workspace, frozen, split, task), stores, _from_file(workspace, frozen, split, task))


def read_images(workspace: Workspace, frozen: FrozenHalf, split: str, task: Task, *, flips: bool = False) -> list[Path]:
    """Make the stores that a split's regions need, and give their folders. If there are none, check its images."""
    job, detected = _job(workspace, frozen, split, task), _from_file(workspace, frozen, split, task)
    extractor, stores = frozen.extractor(job), []
    if extractor:
        inputs = features_inputs(workspace, frozen, split, task)
        images = detected.objects if detected else workspace.data[_annotated(split)]
        for flipped in [False, True] if flips and not frozen.stores_whole_photos else [False]:
            name = f"features-{split}-flipped" if flipped else f"features-{split}"
            stores.append(feature_store(workspace, name, inputs, extractor, images, flipped=flipped))
    elif frozen.needs_pixels(job):
        workspace.require_images(_annotated(split))
    elif split == "val" and _validates_without_photos(workspace, frozen, task):
        logger.info("the val split has no photos, so validation takes its annotated boxes and classes")
    return stores


def features_inputs(workspace: Workspace, frozen: FrozenHalf, split: str, task: Task) -> Inputs:
    """All that the frozen half's features of a split depend on. It is empty if there are none."""
    job = _job(workspace, frozen, split, task)
    if not frozen.needs_pixels(job):
        return {}
    inputs = {
        "weights": frozen.weights_fingerprint,
        "pixels": workspace.pixels_fingerprint(_annotated(split)),
        "DTYPE": workspace.cfg.DTYPE,
    }
    inputs |= {f"names of {kind}": fingerprint(getattr(frozen.vocabulary, kind)) for kind in frozen.reads_names}
    if frozen.stores_whole_photos or not frozen.extractor(job):  # what it keeps of an image serves any boxes
        return inputs | parts_inputs(frozen.cfg, frozen.usage, _work(job) & Work.FEATURES, TRAINED_HALF)
    detected = _from_file(workspace, frozen, split, task)
    images = detected.objects if detected else workspace.data[_annotated(split)]
    inputs |= {"boxes": images.boxes_fingerprint, "unions": task is not Task.SGDET}
    if job.detects:  # in training, a detection takes the class of the true box that it matches
        inputs |= {"classes": fingerprint(images.labels), "training": job.training}
    return inputs | parts_inputs(frozen.cfg, frozen.usage, _work(job), TRAINED_HALF)


def regions_inputs(workspace: Workspace, frozen: FrozenHalf, split: str, task: Task) -> Inputs:
    """All that a model's input from a split depends on, beside the split's annotations."""
    job = _job(workspace, frozen, split, task)
    inputs = parts_inputs(frozen.cfg, frozen.usage, _work(job) if frozen.needs_pixels(job) else Work.ITS_PART)
    inputs[f"{split} features"] = Digest(features_inputs(workspace, frozen, split, task))
    if detected := _from_file(workspace, frozen, split, task):
        inputs[f"{split} detections"] = fingerprint(detected.objects.fingerprint, detected.scores)
    return inputs


def _validates_without_photos(workspace: Workspace, frozen: FrozenHalf, task: Task) -> bool:
    """Whether an SGDet model is validated on the annotated boxes. A data set may have photos for testing alone."""
    if task is not Task.SGDET or not frozen.finds_boxes or workspace.test_split == "val":
        return False
    given_boxes = Job(workspace.runtime, task, training=False, detects=False)
    return not frozen.needs_pixels(given_boxes) and not any(map(os.path.exists, workspace.data.val.files))


def _job(workspace: Workspace, frozen: FrozenHalf, split: str, task: Task) -> Job:
    detects = task is Task.SGDET and frozen.finds_boxes
    if split == "train":
        detects = detects and frozen.trains_on_detections
    elif split == "val" and _validates_without_photos(workspace, frozen, task):
        detects = False
    return Job(workspace.runtime, task, training=split == "train", detects=detects)


def _annotated(split: str) -> str:
    """The data set's split that has these regions' images."""
    return "train" if split == TRAIN_AS_TEST else split


def _work(job: Job) -> Work:
    if job.training:
        return Work.TRAIN_FEATURES | Work.TRAIN_DETECTION if job.detects else Work.TRAIN_FEATURES
    return Work.TEST_FEATURES | Work.TEST_DETECTION if job.detects else Work.TEST_FEATURES


def _from_file(workspace: Workspace, frozen: FrozenHalf, split: str, task: Task) -> DetectedObjects | None:
    return workspace.detections(_annotated(split)) if task is Task.SGDET and not frozen.finds_boxes else None
