"""Finding how early in a ranking of predicted triplets each true relation is hit."""

from functools import cached_property

import numpy as np

from sgg.data.annotations import Annotations
from sgg.data.statistics import triplet_types, types_of
from sgg.evaluation.predictions import Predictions
from sgg.evaluation.protocols import ScoringRules
from sgg.evaluation.ranking import TOP, Ranking, take_padded, top_rows
from sgg.evaluation.relation_nms import predicates_after_nms
from sgg.evaluation.triplets import Triplets, find_hits, triplet_scores
from sgg.ragged import offsets_of
from sgg.tasks import Task


class HitRanks:
    """Its methods give [R], for each true relation, the rank from 0 of the first triplet that hits it, or TOP.

    With given boxes, an image's predicted objects must be its annotated ones in their order, or none at all.
    """

    def __init__(self, truth: Annotations, predictions: Predictions, rules: ScoringRules) -> None:
        self._truth, self._predictions, self._rules = truth, predictions, rules
        self._offsets = offsets_of(predictions.pair_counts)
        if rules.task is Task.SGDET:
            self._pairs, self._boxes, self._labels = predictions.pair_rows, predictions.boxes, predictions.labels
        else:
            self._pairs = predictions.pairs + truth.object_offsets[predictions.pair_images, None]
            self._boxes, self._labels = truth.clipped_boxes, truth.labels
        if rules.task is Task.SGCLS:
            self._labels = np.zeros_like(truth.labels)
            self._labels[self._pairs] = predictions.labels[predictions.pair_rows]

    def with_graph_constraint(self, *, phrases: bool = False) -> np.ndarray:
        """Each pair offers its best predicate. With `phrases`, union boxes are compared."""
        return self.in_ranking(self.constrained, phrases=phrases)

    def without_graph_constraint(self) -> np.ndarray:
        """Each pair offers every predicate. No triplet outscores its pair's best, so only the top pairs matter."""
        predictions, confidence = self._predictions, self._predictions.pair_scores
        if self._rules.task is Task.PREDCLS:
            # VTransE names even given objects. The reference ranks by their scores under the graph constraint alone.
            confidence = np.sign(confidence)
        top_pairs = top_rows(triplet_scores(predictions.best_predicates[1], confidence), self._offsets)
        # The reference leaves ties to an unstable sort. Here the better pair wins, and then the later predicate.
        is_pair = top_pairs >= 0
        pairs, count = top_pairs[is_pair], predictions.predicate_scores.shape[1] - 1
        last_predicate_first = triplet_scores(predictions.predicate_scores[pairs][:, :0:-1], confidence[pairs, None])
        triplets = top_rows(last_predicate_first.ravel(), offsets_of(is_pair.sum(axis=1) * count))
        predicates = np.where(triplets < 0, -1, count - triplets % count)
        return self.in_ranking(Ranking(take_padded(pairs, triplets // count), predicates))

    def among_annotated_pairs(self) -> np.ndarray:
        """With the graph constraint, and only the annotated pairs ranked. It needs given boxes."""
        grid = self._truth.grid
        is_annotated = np.zeros(grid.size, dtype=bool)
        is_annotated[grid.cells(self._truth.relations.pairs)] = True
        pairs, (predicates, scores) = np.flatnonzero(is_annotated[grid.cells(self._pairs)]), self._offers
        return self.in_ranking(Ranking.of(pairs, predicates[pairs], scores[pairs], self._offsets))

    def in_ranking(self, ranking: Ranking, *, phrases: bool = False) -> np.ndarray:
        """In any ranking of the predictions' pairs. A stack of T rankings gives [T, R]."""
        truth, relations = self._truth, self._truth.relations
        ranks = np.full((*ranking.pairs.shape[:-2], len(relations)), TOP, np.uint8)
        if not len(self._pairs):
            return ranks
        # Only a triplet of a relation's own image, predicate and classes can hit it.
        true_types = triplet_types(truth)
        types = types_of(self._labels[self._pairs.take(ranking.pairs, axis=0)], ranking.predicates, truth.vocabulary)
        types[ranking.pairs < 0] = -1
        agreeing = np.flatnonzero(types[..., truth.relation_images, :] == true_types[:, None])
        if not len(agreeing):
            return ranks
        cell, rank = np.divmod(agreeing, TOP)  # a cell of `ranks` is one relation under one ranking
        layer, relation = np.divmod(cell, len(relations))
        place = (layer * len(truth) + truth.relation_images[relation]) * TOP + rank

        cells, true_rows = np.unique(cell, return_inverse=True)
        places, found_rows = np.unique(place, return_inverse=True)
        true = Triplets.of(truth.labels, truth.clipped_boxes, relations.pairs, relations.predicates)
        true = true[cells % len(relations)]
        found = self._triplets(ranking.pairs.flat[places], ranking.predicates.flat[places])
        if phrases:
            true, found = true.as_phrases(), found.as_phrases()
        candidates, rules = np.stack([true_rows, found_rows], axis=1), self._rules
        hits = find_hits(true, found, candidates, rules.iou_threshold, one_to_one=rules.protocol.one_to_one)
        np.minimum.at(ranks.reshape(-1), cells[hits[:, 0]], (places[hits[:, 1]] % TOP).astype(np.uint8))
        return ranks

    @cached_property
    def constrained(self) -> Ranking:
        """The ranking under the graph constraint."""
        return Ranking.of(np.arange(len(self._pairs)), *self._offers, self._offsets)

    def triplets_of(self, ranking: Ranking) -> tuple[Triplets, np.ndarray]:
        """Each image's ranked triplets, and [B] how many it has."""
        is_triplet = ranking.pairs >= 0
        return self._triplets(ranking.pairs[is_triplet], ranking.predicates[is_triplet]), is_triplet.sum(axis=1)

    @cached_property
    def _offers(self) -> tuple[np.ndarray, np.ndarray]:
        """[P] the one predicate that each pair offers under the graph constraint, and [P] that triplet's score."""
        predictions = self._predictions
        if not self._rules.suppresses_relations:
            predicates, probabilities = predictions.best_predicates
            return predicates, triplet_scores(probabilities, predictions.pair_scores)
        ends, classes, scores = self._boxes[self._pairs], self._labels[self._pairs], predictions.predicate_scores
        predicates = predicates_after_nms(scores, ends, classes, predictions.pair_counts, self._rules.relation_nms)
        # PE-Net's published figures count the subject's score twice, and the object's not at all.
        subjects = predictions.scores[predictions.pair_rows[:, 0]]
        is_offered = (predicates > 0) & (predictions.pair_scores > 0)
        return predicates, triplet_scores(scores[np.arange(len(ends)), predicates], subjects**2 * is_offered)

    def _triplets(self, pairs: np.ndarray, predicates: np.ndarray) -> Triplets:
        return Triplets.of(self._labels, self._boxes, self._pairs[pairs], predicates)
