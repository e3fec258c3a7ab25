"""A checkpoint, made ready to turn batches of photos into graphs."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nicest.build.runtime import build_runtime
from nicest.compat.checkpoints import is_reference_checkpoint
from nicest.config import as_options
from nicest.model.checkpoints import load_model, own_config, reads_names
from nicest.model.frozen import Job
from nicest.model.models import SceneGraphModel
from nicest.predicting.photo_graph import PhotoGraph
from sgg.config.node import values_of
from sgg.config.schema import SCHEMA, Work
from sgg.data.photos import Objects, PhotoInput, as_split
from sgg.data.readers.vg150 import read_vocabulary
from sgg.engine.checkpoint import Checkpoint
from sgg.errors import UserError, some_of
from sgg.evaluation.calibration import Calibration
from sgg.evaluation.decoding import Decoding
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.repeats import are_new
from sgg.evaluation.triplets import best_predicates, pair_scores
from sgg.models.layers import ClassEmbedding
from sgg.models.open_vocabulary import OwnEmbedding
from sgg.pretrained.text_encoder import TextEncoder
from sgg.tasks import Task

logger = logging.getLogger(__name__)

# Any other setting may change the probabilities that a calibration was fitted to.
_NEUTRAL = ("MODEL.DEVICE", "DTYPE", "TEST.IMS_PER_BATCH", "TEST.TRADE_OFF", "TEST.LOGIT_ADJUSTMENT")


class GraphMaker:
    def __init__(self, path: Path, settings: Mapping[str, Any], names: str | PathLike | None, device: str) -> None:
        """The arguments are the Predictor's."""
        saved, options = _read_checkpoint(path, names), ["MODEL.DEVICE", device, "DATALOADER.NUM_WORKERS", "0"]
        cfg = own_config(path, options + as_options(settings), saved)
        if (cfg.TEST.TRADE_OFF or cfg.TEST.LOGIT_ADJUSTMENT) and not saved.predicate_counts:
            raise UserError(f"{path} holds no counts of predicates, so it cannot decode; take the one in OUTPUT_DIR")
        self.vocabulary, self.runtime = saved.vocabulary, build_runtime(cfg)
        self._path, self._load = path, partial(load_model, path, cfg=cfg, saved=saved)
        self._model = self._load(self.vocabulary).to(self.runtime.device)
        self._unwanted: list[int] = []  # labels of the predicates that graphs are not to have
        self._decoding = Decoding(np.array(saved.predicate_counts), cfg.TEST.TRADE_OFF, cfg.TEST.LOGIT_ADJUSTMENT)
        before = values_of(own_config(path, options, saved))
        changed = [key for key, value in values_of(cfg).items() if value != before[key] and key not in _NEUTRAL]
        finds_boxes = self._model.task is Task.SGDET and self._model.frozen.finds_boxes
        self.needs_boxes = self._model.trusts_its_objects or not finds_boxes
        if unread := [key for key in changed if not self._reads(key)]:
            raise UserError(f"{unread[0]} changes nothing in this model, so it cannot be set")
        self._calibration = _calibration(saved, changed)
        self._text_encoder = cache(partial(TextEncoder, cfg.TEXT_ENCODER))
        self._unknown: set[str] = set()

        class_ids = saved.class_ids or {str(label): label for label in range(1, len(self.vocabulary.classes))}
        self.class_names = {key: self.vocabulary.classes[label] for key, label in class_ids.items()}
        self.frozen = self._model.frozen
        self.needs_labels = not self._model.predicts_classes

    def learn(self, names: Iterable[str]) -> None:
        """Add these classes, if the model is one that can take new ones."""
        if self._model.takes_new_classes:
            add_classes(self._model, names, self._text_encoder)

    def choose_predicates(self, names: Sequence[str]) -> None:
        """Give graphs only these predicates. A model that reads names takes ones that it does not know, too.

        The others stay in the model, so that a pair which fits one of those is not forced on a name that fits worse.
        """
        known = self._model.vocabulary.predicates
        if new := [name for name in names if name not in known[1:]]:
            if not reads_names(self._path):
                raise UserError(
                    f"{self._path} does not know the predicate {new[0]!r}; it has {some_of(list(known[1:]))}. "
                    "Only the starter and models fine-tuned from it take new ones"
                )
            self._model = self._load(replace(self._model.vocabulary, predicates=(*known, *new))).to(self.runtime.device)
            if len(counts := self._decoding.counts):
                self._decoding = replace(self._decoding, counts=np.pad(counts, (0, len(new)), "mean"))
        self._unwanted = [label for label, name in enumerate(known) if label and name not in names]
        self.vocabulary = replace(self.vocabulary, predicates=(known[0], *names))

    def __call__(self, photos: Sequence[PhotoInput]) -> list[PhotoGraph]:
        """Either all of the photos have objects, or none has and the model finds them."""
        given = [photo.objects or Objects.none() for photo in photos]
        labels = self._labels(given)
        split = as_split(photos, [one.boxes for one in given], labels, self._model.vocabulary)
        job = Job(self.runtime, self._model.task, training=False, detects=photos[0].objects is None)
        batches = self._model.inference(self._model.frozen.unstored(job), self.runtime).predict(split)
        raw = Predictions.join([predictions for _, predictions in batches])
        images = zip(photos, labels, raw.images(), self._decoding(raw).images(), strict=True)
        return [
            self._graph(photo, np.flatnonzero(known), arrays, decoded["predicate_scores"])
            for photo, known, arrays, decoded in images
        ]

    def _reads(self, key: str) -> bool:
        """Boxes that the model is given are not chosen by its own settings."""
        return key in self._model.settings and not (self.needs_boxes and SCHEMA[key].read_by in Work.DETECTION)

    def _labels(self, given: Sequence[Objects]) -> list[np.ndarray]:
        """Each photo's labels, with 0 for a class that the model does not know."""
        if not self.needs_labels:
            return [np.ones(len(one.boxes), np.int64) for one in given]
        names = {name for one in given for name in one.names} - self._unknown
        try:
            self.learn(names)
        except UserError as error:  # no text encoder; the objects of known classes still get their relations
            logger.warning("%s", error)
        labels = {name: label for label, name in enumerate(self._model.vocabulary.classes) if label}
        if unknown := names - labels.keys():
            logger.warning("the model does not know these classes, which get no relations: %s", sorted(unknown))
            self._unknown |= unknown
        return [np.array([labels.get(name, 0) for name in one.names], np.int64) for one in given]

    def _graph(
        self, photo: PhotoInput, seen: np.ndarray, arrays: Mapping[str, np.ndarray], decoded: np.ndarray
    ) -> PhotoGraph:
        """`seen` are the rows of the given objects that the model saw, and `decoded` its decoded predicate scores."""
        vocabulary = self._model.vocabulary
        if photo.objects and self.needs_labels:
            objects, pairs = photo.objects, seen[arrays["pairs"]]
        else:
            boxes = photo.objects.boxes if photo.objects else arrays["boxes"]
            objects = Objects(boxes, np.array(vocabulary.classes, object)[arrays["labels"]], arrays["scores"])
            pairs = arrays["pairs"]
        of_pairs = pair_scores(objects.scores, pairs)
        if self._unwanted:
            decoded = decoded.clip(min=np.finfo(decoded.dtype).tiny)  # a chance may have rounded to 0
            decoded[:, self._unwanted] = 0
        predicates, scores = best_predicates(decoded, of_pairs)
        if self._calibration:  # decoding has chosen the predicates, but its weights are no part of their chances
            probabilities = arrays["predicate_scores"][np.arange(len(pairs)), predicates]
            if self._model.trusts_its_objects:  # it was calibrated on objects that were certain
                scores = self._calibration(probabilities, objects.scores) * of_pairs
            else:
                scores = self._calibration(probabilities * of_pairs, objects.scores)
        best = np.argsort(-scores, kind="stable")
        best = best[are_new(objects.boxes, objects.names, pairs[best], predicates[best])]
        triplets = pairs[best], np.array(vocabulary.predicates, object)[predicates[best]], scores[best]
        columns = photo.in_pixels(objects.boxes), objects.names, objects.scores
        return PhotoGraph.of(columns, triplets).showing(photo.source)


def _read_checkpoint(path: Path, names: str | PathLike | None) -> Checkpoint:
    """Of the reference's, only the vocabulary."""
    if not is_reference_checkpoint(path):
        return Checkpoint.load(path)
    if not names:
        raise UserError(f"{path} holds no class names; give VG-SGG-dicts-with-attri.json as --names")
    return Checkpoint({}, {}, read_vocabulary(Path(names)))


def _calibration(saved: Checkpoint, changed: list[str]) -> Calibration | None:
    """None for a checkpoint of 0.1.0 or of the reference, whose scores stay those that the metrics rank by."""
    if saved.calibration is None:
        return None
    if changed:
        logger.warning("the scores are not calibrated, since the checkpoint was validated under another %s", changed[0])
        return Calibration()
    return Calibration(**saved.calibration)


def add_classes(model: SceneGraphModel, names: Iterable[str], encoder: Callable[[], TextEncoder]) -> None:
    """Append the `names` that are new to a model whose context `takes_new_classes`. Only those need the `encoder`."""
    known = model.vocabulary.classes
    new = sorted(set(names) - set(known))
    if not new:
        return
    for layer in model.relation.modules():
        if isinstance(layer, ClassEmbedding):
            rows = torch.from_numpy(encoder()(new, layer.embedding_dim)).to(layer.weight)
        elif isinstance(layer, OwnEmbedding):
            rows = layer.weight.new_zeros(len(new), layer.embedding_dim)
        else:
            continue
        layer.weight = torch.nn.Parameter(torch.cat([layer.weight, rows]), requires_grad=False)
        layer.num_embeddings = len(layer.weight)
    model.vocabulary = replace(model.vocabulary, classes=(*known, *new))
