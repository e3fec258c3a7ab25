"""What plug-ins import: it is documented, it is enough for the examples, and its longer paths still lead to it."""

import ast
import inspect
import pkgutil

import pytest
from helpers import ROOT

import nicest
from nicest import public

NAMES = sorted({name for name in [*vars(public), *vars(nicest)] if not name.startswith("_")})
DEFINITIONS = [
    name
    for name in NAMES
    if (inspect.isclass(one := getattr(nicest, name)) or inspect.isroutine(one))
    and one.__module__.partition(".")[0] in ("sgg", "nice", "nist", "nicest")
]
# As the manual and the examples of earlier releases have them.
LONGER_PATHS = {
    "nice.changes": "Changes",
    "nicest.build.relation": "region_width",
    "nicest.build.training": "pair_limits",
    "nicest.config": "Config",
    "nicest.model.detector_half": "DETECTOR_KEYS DetectorHalf",
    "nicest.model.frozen": "FrozenHalf Job StoredVectors",
    "nicest.run.stages.cleaning": "Cleaner Proposals",
    "sgg.data.annotations": "Annotations",
    "sgg.data.batch": "Batch Regions",
    "sgg.data.batching.sampling": "PairSampler",
    "sgg.data.images": "read_image",
    "sgg.data.scenes": "Scenes",
    "sgg.data.statistics": "predicate_counts triplet_types",
    "sgg.evaluation.evaluator": "Evaluator",
    "sgg.evaluation.metric": "ParallelMetric",
    "sgg.evaluation.predictions": "Predictions",
    "sgg.losses": "PairLoss",
    "sgg.models.context": "Context ContextSizes Contextual PairDescriber",
    "sgg.models.heads": "Head PairContext PairScores",
    "sgg.models.layers": "ClassEmbedding CountedPrior PredicateEmbedding",
    "sgg.models.model": "Outputs",
    "sgg.objectives": "Losses Objective mean_over_pairs",
    "sgg.pretrained.class_names": "Renamed match_names",
    "sgg.pretrained.detector": "Candidates PretrainedDetector",
    "sgg.tasks": "Task",
}


def test_each_public_name_has_a_docstring_and_so_has_each_method_that_a_subclass_must_write():
    assert {"Context", "register_stage", "unlabelled_pairs"} <= set(DEFINITIONS)
    missing = []
    for name in DEFINITIONS:
        one = getattr(nicest, name)
        if not one.__doc__ or one.__doc__.startswith(f"{name}("):  # a dataclass makes one of its signature
            missing.append(name)
        abstract = getattr(one, "__abstractmethods__", ())
        missing += [f"{name}.{method}" for method in abstract if not getattr(one, method).__doc__]
    assert not missing


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_the_examples_import_this_project_from_nicest_alone(example):
    nodes = ast.walk(ast.parse(example.read_text(encoding="utf-8")))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert not [name for name in modules if name.startswith(("sgg", "nice", "nist")) and name != "nicest"]


def test_the_longer_paths_lead_to_the_same_objects():
    for module, names in LONGER_PATHS.items():
        for name in names.split():
            assert pkgutil.resolve_name(f"{module}:{name}") is getattr(nicest, name)
