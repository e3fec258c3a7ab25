"""One image's scene graph, by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sgg.data.annotations import Annotations, Vocabulary
from sgg.evaluation.triplets import best_predicates, pair_scores

if TYPE_CHECKING:
    import networkx

_LEAST_SHARE = 0.1  # of the best score: every pair has some relation, and most are noise


@dataclass(frozen=True)
class SceneGraph:
    """One image's objects and the relations between them, as plain values.

    Attributes:
        objects: Each has its `box` (corners in the original image's pixels), `label` and `score`.
        relations: Each has its `subject` and `object` (places in `objects`), `predicate` and `score`. Best first.
    """

    objects: list[dict[str, Any]]
    relations: list[dict[str, Any]]

    @classmethod
    def predicted(cls, arrays: Mapping[str, np.ndarray], vocabulary: Vocabulary, limit: int | None = None) -> Self:
        """From one image's five arrays. Each pair offers its best predicate, as it does to the metrics."""
        pairs = arrays["pairs"]
        predicates, scores = best_predicates(arrays["predicate_scores"], pair_scores(arrays["scores"], pairs))
        best = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)][:limit]
        objects = arrays["boxes"], np.array(vocabulary.classes, object)[arrays["labels"]], arrays["scores"]
        return cls.of(objects, (pairs[best], np.array(vocabulary.predicates, object)[predicates[best]], scores[best]))

    @classmethod
    def annotated(cls, image: Annotations) -> Self:
        names, relations = image.vocabulary, image.relations
        return cls.of(
            (image.clipped_boxes, np.array(names.classes, object)[image.labels], np.ones(len(image.labels))),
            (relations.pairs, np.array(names.predicates, object)[relations.predicates], np.ones(len(relations))),
        )

    @classmethod
    def of(cls, objects: tuple[np.ndarray, ...], triplets: tuple[np.ndarray, ...]) -> Self:
        """From the columns of its objects (boxes, names, scores) and of its relations (pairs, names, scores)."""
        return cls(
            [
                {"box": box, "label": name, "score": score}
                for box, name, score in zip(*(column.tolist() for column in objects), strict=True)
            ],
            [
                {"subject": subject, "object": object_, "predicate": name, "score": score}
                for (subject, object_), name, score in zip(*(column.tolist() for column in triplets), strict=True)
            ],
        )

    def triplets(self, limit: int | None = None) -> list[tuple[str, str, str]]:
        """Give the best `limit` relations, or all, as (subject's label, predicate, object's label)."""
        labels = [thing["label"] for thing in self.objects]
        return [(labels[one["subject"]], one["predicate"], labels[one["object"]]) for one in self.relations[:limit]]

    def likeliest(self, limit: int) -> list[dict[str, Any]]:
        """Give at most `limit` relations that are worth a look: those that score at least a tenth of the best.

        The weaker direction of a pair is left out, since "hat on man" only says "man wearing hat" again.
        """
        kept: list[dict[str, Any]] = []
        best_of_pair: dict[tuple[int, int], float] = {}
        for one in self.relations:
            if len(kept) == limit or one["score"] < _LEAST_SHARE * self.relations[0]["score"]:
                break
            if one["score"] >= best_of_pair.get((one["object"], one["subject"]), 0):
                kept.append(one)
                best_of_pair.setdefault((one["subject"], one["object"]), one["score"])
        return kept

    def to_records(self, limit: int | None = None) -> list[dict[str, Any]]:
        """Give the best `limit` relations, or all, as rows for `pandas.DataFrame` or `csv.DictWriter`.

        A row has `subject`, `predicate` and `object` by name, and the relation's `score`. For each end it also has the
        id, which is the place in `objects`, the score and the box, as in `subject_id` and `object_box`.
        """
        rows = []
        for one in self.relations[:limit]:
            subject, object_ = self.objects[one["subject"]], self.objects[one["object"]]
            row = {"subject": subject["label"], "predicate": one["predicate"], "object": object_["label"]}
            row |= {"score": one["score"], "subject_id": one["subject"], "object_id": one["object"]}
            row |= {"subject_score": subject["score"], "object_score": object_["score"]}
            rows.append(row | {"subject_box": list(subject["box"]), "object_box": list(object_["box"])})
        return rows

    def to_networkx(self, limit: int | None = None) -> "networkx.MultiDiGraph":
        """Give a networkx graph of all objects, with the best `limit` relations, or all, as edges from their subjects.

        A node is an object's place in `objects`, and has its `label`, `score` and corners `x1`, `y1`, `x2` and `y2`. An
        edge has its `predicate` and `score`. All are plain values, so that GraphML and GEXF can hold them.
        """
        import networkx  # slow to import

        graph = networkx.MultiDiGraph()
        for node, thing in enumerate(self.objects):
            corners = dict(zip(("x1", "y1", "x2", "y2"), thing["box"], strict=True))
            graph.add_node(node, label=thing["label"], score=thing["score"], **corners)
        for one in self.relations[:limit]:
            graph.add_edge(one["subject"], one["object"], predicate=one["predicate"], score=one["score"])
        return graph
