"""What `predict` takes when it is given nothing but photos: a small model, a detector, and the classes to find.

The model was trained on annotations of GQA (Hudson and Manning, 2019), which is built on Visual Genome (Krishna et al.,
2017; CC BY 4.0). They are GQA200's test split, so it must not be scored there. docs/starter.md has the rest.
"""

from pathlib import Path

import yaml

from nicest.model.checkpoints import STARTER
from sgg.files import read_json

CHECKPOINT = STARTER
CLASS_COUNTS = Path(__file__).with_name("class_counts.json")
# At the commit whose scores OWL_WEIGHTS were fitted to.
DETECTOR = "google/owlvit-base-patch32@cbc355fb364588351c5d51c7f74465e8e7ec6f72"


def everyday_classes() -> list[list[str]]:
    """Each class as a list of its names, of which the first is the one given."""
    groups = yaml.safe_load(Path(__file__).with_name("classes.yaml").read_bytes())
    return [[names] if isinstance(names, str) else names for group in groups.values() for names in group]


def everyday_counts() -> list[int]:
    """How many boxes each of those classes had in the starter's training data."""
    counts = read_json(CLASS_COUNTS)
    return [sum(counts.get(name, 0) for name in names) for names in everyday_classes()]
