import gc
import os
import shutil
from collections import defaultdict
from pathlib import Path

# The tests and their child processes expect a CPU's exact bits, on any machine. Only `make gpu` sees the GPUs.
if os.environ.get("GPU_CHECK") != "cuda":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

import numpy as np
import pytest
import timm
import torch
import yaml
from helpers import EVERYTHING, ROOT, SHARED, seeded_timm, train, with_detector
from hypothesis import settings
from playwright.sync_api import sync_playwright

from nicest.demo.scenes import write_dataset
from nicest.dependencies import source_code
from nicest.model.checkpoints import STARTER
from sgg.engine.checkpoint import Checkpoint
from sgg.engine.relation_training import RelationLosses
from sgg.pretrained.text_encoder import TextEncoder
from sgg.process.runtime import Runtime

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk the million objects that torch and the rest have made
    gc.set_threshold(700, 10, 200)  # and full collections are a twentieth as frequent


@pytest.fixture(scope="session", autouse=True)
def without_waiting_for_the_disk():
    """Only a power cut could tell the difference. The demo and torchrun's workers still wait."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def with_a_quicker_yaml_writer():
    """Every stage that is published writes the whole config. Runs in a process of their own take the usual writer."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(yaml, "SafeDumper", getattr(yaml, "CSafeDumper", yaml.SafeDumper))
        yield


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small drawn data set. Tests that edit it copy it first."""
    folder = tmp_path_factory.mktemp("scenes")
    write_dataset(folder, [60, 8, 12], 0, missing=0.2, coarse=0.3, wrong=0.05)
    return folder


@pytest.fixture(scope="session")
def reference():
    if not (SHARED / "reference").is_dir():
        pytest.skip("the reference's recorded outputs are not in ../shared/reference")
    return SHARED / "reference"


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """Enough drawn scenes for a detector to learn from."""
    folder = tmp_path_factory.mktemp("drawn")
    write_dataset(folder, [200, 4, 30], 1, missing=0.1, coarse=0.2)
    return folder


@pytest.fixture(scope="session")
def detector(drawn, tmp_path_factory, worker_id):
    """The checkpoint of a detector that was trained on them from nothing, by the first worker to need it."""
    output, own = tmp_path_factory.mktemp("detector"), tmp_path_factory.getbasetemp()
    cache = (own if worker_id == "master" else own.parent) / "cache-of-all-workers"
    settings = {"MODEL.RELATION_ON": False, "SOLVER.MAX_ITER": 250, "CACHE_DIR": cache}
    with_detector("train_net", drawn, output, settings).succeeded()
    return output / "detector/model.safetensors"


@pytest.fixture
def downloads(monkeypatch):
    """timm gives seeded weights in place of pretrained ones. Lists the models that would have been downloaded."""
    asked = []
    monkeypatch.setattr(timm, "create_model", seeded_timm(asked))
    return asked


@pytest.fixture
def encoded(monkeypatch):
    """The names that get encoded. A synonym lies near its word, and all unknown ones have one vector, as [UNK] has."""
    saved, asked = Checkpoint.load(STARTER), []
    vectors = dict(zip(saved.vocabulary.classes, saved.weights["relation.context.names.weight"].numpy(), strict=True))
    rows = saved.weights["relation.head.inner.names.weight"].numpy()
    vectors |= dict(zip(saved.vocabulary.predicates, rows, strict=True))
    unknown = np.random.default_rng(0).normal(size=rows.shape[1]).astype(np.float32)
    synonyms = {"rides": "riding", "has on": "wearing", "pony": "horse"}
    vectors |= {name: vectors[word] + 0.3 * unknown for name, word in synonyms.items()}

    def encode(self, names, width):
        asked.extend(names)
        return np.stack([vectors.get(name, unknown) for name in names])

    monkeypatch.setattr(TextEncoder, "__init__", lambda self, name: None)
    monkeypatch.setattr(TextEncoder, "__call__", encode)
    return asked


@pytest.fixture
def computed_in(monkeypatch):
    """A CPU computes float16 as a GPU does. Gives the types that linear layers and convolutions have put out."""
    monkeypatch.setattr(Runtime, "mixed_precision", property(lambda runtime: runtime.dtype != torch.float32))
    types = defaultdict(set)

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            types[type(module).__name__].add(str(output.dtype).removeprefix("torch."))

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield types


@pytest.fixture
def objects_per_batch(monkeypatch):
    """Lists how many objects each batch had that a relation model trained on."""
    counts, forward = [], RelationLosses.forward

    def counting(module, batch):
        counts.append(len(batch.regions))
        return forward(module, batch)

    monkeypatch.setattr(RelationLosses, "forward", counting)
    return counts


@pytest.fixture(scope="session")
def finished(scenes, tmp_path_factory):
    """The output folder of all three stages. Tests that write to it copy it first."""
    output = tmp_path_factory.mktemp("run")
    run = train(scenes, output, EVERYTHING).succeeded()
    assert [line.split()[0] for line in run.out.strip().splitlines()[2:5]] == ["baseline", "nice", "nist"]
    return output


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not on the PATH")
    quiet = ["gpu", "quic", "background-networking", "component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[f"--disable-{one}" for one in quiet])


@pytest.fixture
def edit(monkeypatch):
    """Makes a file of the project read as if it were edited. Only the cache reads it: the code that runs stays."""
    read_bytes = Path.read_bytes

    def apply(name, old, new):
        text = read_bytes(ROOT / name).decode()
        assert old in text
        edited = text.replace(old, new).encode()
        monkeypatch.setattr(Path, "read_bytes", lambda path: edited if path == ROOT / name else read_bytes(path))
        source_code.snapshot()

    yield apply
    monkeypatch.undo()
    source_code.snapshot()
