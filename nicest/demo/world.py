"""The demo's classes and predicates. Each predicate is a way in which a subject's box lies on an object's."""

from dataclasses import dataclass

from sgg.data.annotations import BACKGROUND, Vocabulary

COLOURS = {
    "person": "#e6194b",
    "dog": "#9a6324",
    "cat": "#f58231",
    "bird": "#42d4f4",
    "horse": "#800000",
    "bike": "#4363d8",
    "table": "#808000",
    "chair": "#911eb4",
    "tree": "#3cb44b",
    "cup": "#ffe119",
    "book": "#000075",
    "hat": "#f032e6",
}


@dataclass(frozen=True)
class Predicate:
    name: str
    weight: float  # how often it is drawn
    subjects: str
    objects: str
    offset: tuple[float, float]  # of the subject's centre, in object sizes; it is mirrored at random
    scale: tuple[float, float]  # the subject's width and height, in object sizes
    coarse: str | None = None  # what a careless label would say


PREDICATES = (
    Predicate("on", 30, "person cat bird cup", "table chair horse bike", (0, -0.65), (0.5, 0.5)),
    Predicate("near", 24, "person dog cat", "tree horse bike table", (0.85, 0.05), (0.8, 0.9)),
    Predicate("has", 18, "person dog", "hat cup book", (0, -0.4), (2.0, 3.0)),
    Predicate("under", 8, "dog cat book", "table chair tree", (0, 0.45), (0.6, 0.4)),
    Predicate("riding", 4, "person", "horse bike", (0, -0.3), (0.5, 1.1), "on"),
    Predicate("wearing", 3.2, "person dog", "hat", (0, 1.5), (1.5, 3.2), "has"),
    Predicate("sitting on", 2.6, "person cat", "chair table", (0.15, -0.1), (0.7, 0.7), "on"),
    Predicate("holding", 2.1, "person", "cup book", (1.1, 0.1), (1.8, 3.2), "has"),
    Predicate("behind", 1.7, "person dog", "tree horse", (0.4, -0.25), (1.2, 1.2), "near"),
    Predicate("lying on", 1.4, "cat person", "table horse", (0, -0.5), (1.1, 0.3), "on"),
    Predicate("leaning on", 1.1, "person", "tree bike", (0.55, 0), (0.35, 1.3), "near"),
    Predicate("perched on", 0.9, "bird", "bike chair", (0.45, -0.55), (0.22, 0.22), "on"),
    Predicate("sniffing", 0.7, "dog cat", "table bike", (0.7, 0.4), (0.7, 0.35), "near"),
    Predicate("carrying", 0.6, "dog", "book cup", (1.5, -0.2), (3.0, 1.5), "has"),
)

VOCABULARY = Vocabulary((BACKGROUND, *COLOURS), (BACKGROUND, *(predicate.name for predicate in PREDICATES)))

# For each predicate's label, the label of its coarse predicate, or 0 if it has none.
COARSE_LABELS = (0, *(VOCABULARY.predicates.index(predicate.coarse or BACKGROUND) for predicate in PREDICATES))
