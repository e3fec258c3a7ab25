"""One image's scene graph, by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sgg.data.annotations import Annotations, Vocabulary
from sgg.evaluation.triplets import best_predicates, pair_scores


@dataclass(frozen=True)
class SceneGraph:
    objects: list[dict[str, Any]]  # box (corners in original pixels), label and score
    relations: list[dict[str, Any]]  # subject and object (indices), predicate and score; best first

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
        """The best relations as (subject's label, predicate, object's label)."""
        labels = [thing["label"] for thing in self.objects]
        return [(labels[one["subject"]], one["predicate"], labels[one["object"]]) for one in self.relations[:limit]]
