"""Prints docs/api.md from the docstrings of the public names."""

import inspect
import pkgutil
import re
from enum import Enum
from functools import cached_property
from itertools import groupby
from typing import Any

_OPENING = """# Python API

```python
import nicest

graph = nicest.Predictor()("photo.jpg")
results = nicest.train(nicest.load_config("configs/demo.yaml"))
```

This page lists every public name. For examples, see [Predicting](predicting.md), [Working from Python](python.md) and
[Extending](extending.md). Brackets give an array's shape: `[P, 2]` has a row of two numbers for each of P pairs.
The longer paths that earlier releases gave for these names, such as `sgg.models.heads.Head`, still work.

`python -m nicest.api.manual > docs/api.md` writes this page from the docstrings, which `help()` shows too.
"""
# A name without a dot is one of `nicest`.
SECTIONS = {
    "Predicting": "Predictor sgg.evaluation.graphs.SceneGraph nicest.graph_picture.graph_picture",
    "Training and testing": "load_config train test Config UserError",
    "Your own loop": """prepare Training Model build_optimizer build_scheduler build_objective seed_step score_model
        save_model Hook log_scalar""",
    "Data": """Annotations Relations Origin Vocabulary Task Batch Regions Scenes read_image predicate_counts
        triplet_types unlabelled_pairs""",
    "Registering a part": """register_context register_head register_objective register_dataset register_frozen_half
        register_model register_sampler register_cleaner register_metric register_hook register_stage Setting Work""",
    "Contexts and heads": """Context ContextSizes Contextual PairDescriber region_width Head PairScores PairContext
        Outputs ClassEmbedding PredicateEmbedding CountedPrior FrequencyBias LabelCounts ReferenceLayers""",
    "Losses and samplers": """Objective Losses mean_over_pairs Supervised PairLoss CrossEntropy PairSampler pair_limits
        PerImageRNG""",
    "Detectors and features": """PretrainedDetector Candidates Renamed match_names DetectorHalf DETECTOR_KEYS
        StoredVectors FrozenHalf Job""",
    "Whole models": "WholeModel Images Target predictions_of",
    "Stages and cleaners": "Stage trained_model TrainedModel Cleaner Proposals Changes",
    "Metrics": "Predictions Evaluator ParallelMetric",
    "Cleaning your own arrays": "nice.judge_labels nice.local_density nice.density_subsets nice.correct_labels",
}
_WITHOUT_DOCSTRING = {
    "nicest.Losses": "The type of named losses: a dictionary from names to tensors.",
    "nicest.PairDescriber": "The type of a function from pairs [P, 2] to the region encoder's vectors of them.",
    "nicest.DETECTOR_KEYS": "The config keys that a `DetectorHalf` reads. Give them to its decorator as `shares`.",
}
# The project's own modules call these, and a user has no need to.
_INTERNAL = """Annotations.mirrors Annotations.only Annotations.batches Changes.arrays Changes.kinds Images.of
    Model.settings PairSampler.row_weights ReferenceLayers.take Relations.arrays SceneGraph.of SceneGraph.predicted
    Stage.artifact Training.starts_warm Training.model_inputs Training.read_images Vocabulary.of
    Vocabulary.require_same Predictor.graphs"""


def manual() -> str:
    contents = " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in SECTIONS)
    parts = [_OPENING, f"{contents}\n"]
    for title, listed in SECTIONS.items():
        parts.append(f"## {title}\n")
        names = [name if "." in name else f"nicest.{name}" for name in listed.split()]
        for _, alike in groupby(names, _text):  # the decorators share one docstring
            group = list(alike)
            parts += [f"### {', '.join(f'`{name}`' for name in group)}\n", _entry(group[0])]
    return "\n".join(parts)


def _text(name: str) -> str:
    return _WITHOUT_DOCSTRING.get(name) or _markdown(pkgutil.resolve_name(name).__doc__)


def _entry(name: str) -> str:
    thing, short_name = pkgutil.resolve_name(name), name.rpartition(".")[2]
    if name in _WITHOUT_DOCSTRING:
        return f"{_text(name)}\n"
    if not inspect.isclass(thing):
        return f"`{_signature(short_name, thing)}`\n\n{_text(name)}\n"
    if issubclass(thing, Enum):
        return f"{_text(name)}\n\nOne of {', '.join(f'`{member}`' for member in thing.__members__)}.\n"
    call = [f"`{_signature(short_name, thing.__init__)}`\n"] if "__init__" in vars(thing) else []
    return "\n".join([*call, f"{_text(name)}\n", *_members(thing)])


def _members(owner: type) -> list[str]:
    """An override without a docstring of its own is left to its base class."""
    entries = []
    for name, member in vars(owner).items():
        label = f"{owner.__name__}.{name}"
        is_attribute = isinstance(member, property | cached_property)
        is_public = (name == "__call__" or not name.startswith("_")) and label not in _INTERNAL.split()
        if is_public and (is_attribute or inspect.isroutine(member)) and member.__doc__:
            heading = label if is_attribute else _signature(label, getattr(owner, name))
            entries.append(f"**`{heading}`**: {_markdown(member.__doc__)}\n")
    return entries


def _signature(name: str, function: Any) -> str:
    """Without the parameters' types, which each version of Python prints in its own way."""
    signature = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    with_enums_by_name = re.sub(r"<([\w.]+): \d+>", r"\1", str(inspect.Signature(bare)))
    return name + re.sub(r"<.*?>", "...", with_enums_by_name)  # a default that has no literal, such as a function


def _markdown(docstring: str) -> str:
    blocks = []
    for block in inspect.cleandoc(docstring).split("\n\n"):
        title, _, body = block.partition(":\n")
        if block.startswith(">>>"):
            blocks.append(f"```pycon\n{block.replace('  # doctest: +SKIP', '')}\n```")
        elif title in ("Args", "Attributes", "Raises"):
            items = re.sub(r"^    (\*{0,2}\w+):", r"- `\1`:", re.sub(r"\n {8,}", " ", body), flags=re.MULTILINE)
            blocks.append(f"{title.replace('Args', 'Arguments')}:\n\n{items}")
        elif title in ("Returns", "Yields"):
            blocks.append(f"{title}: {' '.join(body.split())}")
        else:
            blocks.append(block)
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", "\n\n".join(blocks))


if __name__ == "__main__":
    print(manual(), end="")
