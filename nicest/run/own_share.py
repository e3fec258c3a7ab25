"""The step after fine-tuning the starter: validation says how far the MLP that started from nothing counts."""

import logging

import numpy as np

from nicest.config import Config
from nicest.model.models import SceneGraphModel
from nicest.run.regions import region_source
from nicest.run.workspace import Workspace
from sgg import distributed
from sgg.data.annotations import Annotations
from sgg.evaluation.decoding import Decoding, expected_recall_gains
from sgg.evaluation.predictions import Predictions
from sgg.models import open_vocabulary
from sgg.tasks import Task

logger = logging.getLogger(__name__)

_MOST_IMAGES = 1000
_SHARES = np.arange(1, 20) / 20
_TRADE_OFF = 0.5  # a label counts as much as a hit on it adds to Mean


def has_own_mlp(cfg: Config) -> bool:
    head = cfg.MODEL.ROI_RELATION_HEAD
    return bool(head.PREDICTOR == open_vocabulary.NAME and head.OPEN_VOCABULARY.OWN_RATE)


def fit_own_share(name: str, workspace: Workspace, model: SceneGraphModel) -> None:
    """Take the share under which the validation labels are likeliest. `name` is the model's stage's."""
    heads = [head for head in model.modules() if isinstance(head, open_vocabulary.NamedPredicates) and head.own]
    images = np.unique(workspace.data.val.relation_images)[:_MOST_IMAGES]
    if not heads:
        return
    if not (len(images) and model.trusts_its_objects):
        why = "it predicts its objects" if len(images) else "no validation image has a relation"
        logger.warning(
            "%s: the MLP that started from nothing keeps a share of %.2f, since %s", name, heads[0].share, why
        )
        return
    val = workspace.data.val.select(images)
    inference = model.inference(region_source(workspace, model.frozen, "val", Task.PREDCLS), workspace.runtime)

    def set_share(share: float) -> None:
        for head in heads:
            head.share.fill_(share)

    def chances_under(share: float) -> list[np.ndarray]:
        set_share(share)
        return list(inference.measure(val, _chances_of_labels))

    def likeliest() -> float:
        gains = expected_recall_gains(Decoding(workspace.predicate_counts).prior, _TRADE_OFF)
        weights = gains[val.relations.predicates - 1]
        mixed = np.outer(1 - _SHARES, np.concatenate(named)) + np.outer(_SHARES, np.concatenate(own))
        # The last term keeps a handful of labels from silencing either.
        return float(_SHARES[np.argmax(np.log(mixed) @ (weights / weights.mean()) + np.log(_SHARES * (1 - _SHARES)))])

    named, own = chances_under(0), chances_under(1)
    set_share(share := distributed.on_main(likeliest))
    logger.info("%s: by validation, the MLP that started from nothing has a share of %.2f", name, share)


def _chances_of_labels(truth: Annotations, predictions: Predictions) -> np.ndarray:
    """[R] the probability of each relation's predicate, given that its pair is related."""
    scores = np.full((len(truth.relations), len(truth.vocabulary.predicates) - 1), 1e-30)
    rows = {tuple(pair): row for row, pair in enumerate(predictions.pair_rows.tolist())}
    for label, pair in enumerate(map(tuple, truth.relations.pairs.tolist())):
        if pair in rows:  # an object is not paired with itself
            scores[label] += predictions.predicate_scores[rows[pair], 1:]
    return scores[np.arange(len(scores)), truth.relations.predicates - 1] / scores.sum(axis=1)
