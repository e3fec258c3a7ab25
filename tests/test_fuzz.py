"""Damaged files, through their readers. Each gives a result or one line of error, and never a crash."""

import json
import random
import shutil
import time
import traceback
from itertools import count, takewhile
from pathlib import Path

import pytest
from helpers import ROOT, load_dataset, nicest, write_detections
from test_benchmark_files import write_gqa, write_rel_json, write_vg

from nice.record import load_labels
from nicest.build.data import read_data
from nicest.config import load_config
from nicest.predicting.predictor import Predictor
from nicest.tables.spec import read_table
from sgg.data.images import read_picture
from sgg.data.readers.detections import read_detections
from sgg.data.readers.given_boxes import GivenBoxes
from sgg.data.statistics import frequency_bias, predicate_counts
from sgg.errors import UserError
from sgg.evaluation.predictions_file import read_predictions
from sgg.features.store import Store
from sgg.tasks import Task

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1.5,
    1e30,
    10**30,
    float("nan"),
    "",
    "x",
    "\0",
    "\ud800",
    [],
    [[]],
    [1, 2],
    {},
    {"id": 1},
]


def changed_value(node, rng):
    """The document with one node replaced, removed or repeated."""
    keys = list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else []
    if not keys or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    key, fate = rng.choice(keys), rng.random()
    if fate < 0.1:
        del node[key]
    elif fate < 0.15 and isinstance(node, list):
        node.append(node[key])
    else:
        node[key] = changed_value(node[key], rng)
    return node


def damaged(path, contents, rng):
    if path.suffix == ".json" and rng.random() < 0.9:
        return json.dumps(changed_value(json.loads(contents), rng)).encode()
    if path.suffix == ".safetensors" and rng.random() < 0.7:
        size = int.from_bytes(contents[:8], "little")
        header = json.loads(contents[8 : 8 + size])
        header["__metadata__"]["nicest"] = json.dumps(changed_value(json.loads(header["__metadata__"]["nicest"]), rng))
        text = json.dumps(header).encode()
        return len(text).to_bytes(8, "little") + text + contents[8 + size :]
    contents = bytearray(contents[: rng.randrange(len(contents))] if rng.random() < 0.2 else contents)
    for _ in range(rng.randint(1, 4) * bool(contents)):
        contents[rng.randrange(len(contents))] = rng.choice([rng.randrange(256), *b"\0:-[{ 9"])
    return contents


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    """Each file, with what reads it."""
    root = shutil.copytree(ROOT / "tests/formats/1", tmp_path_factory.mktemp("fuzz") / "files")
    folder, data, model = root / "data", load_dataset(root / "data"), root / "model.safetensors"
    saving = ["TEST.SAVE_PREDICTIONS", True, "OUTPUT_DIR", root, "DATASETS.DIR", folder]
    nicest("test_net", "MODEL.WEIGHT", model, *saving).succeeded()
    (root / "split").mkdir()
    (root / "split/split.json").write_text('{"source": "../data", "train": [0, 1, 2], "val": [3], "test": [4, 5]}')
    found, photo = write_detections(folder, root / "found.json"), folder / "test/5.jpg"
    boxes, config = (
        shutil.copy(folder / "test/_annotations.coco.json", root / "b.json"),
        shutil.copy(ROOT / "configs/vg/x101.yaml", root / "c.yaml"),
    )
    table = shutil.copy(ROOT / "tools/tables/nicest_02.yaml", root / "t.yaml")
    defaults = load_config(None)

    def data_set(place):
        def use():
            train = read_data(defaults, place).train
            return train.fingerprint, predicate_counts(train), frequency_bias(train)

        return use

    sets = [folder, root / "split", write_vg(root / "vg"), write_gqa(root / "gqa"), write_rel_json(root / "rel")]
    return [
        *(
            (path, data_set(place))
            for place in sets
            for path in sorted(place.rglob("*"))
            if path.suffix in (".json", ".h5")
        ),
        (found, lambda: read_detections(str(found), data, "test", min_score=0, per_image=9)),
        (boxes, lambda: GivenBoxes(boxes, {photo: Path(photo.name)}, {}).of(photo)),
        (photo, lambda: read_picture(photo)),
        (config, lambda: load_config(config)),
        (table, lambda: read_table(table)),
        (model, lambda: Predictor(model)(photo, [[0, 0, 9, 9]] * 2, ["dog"] * 2)),
        (root / "labels.safetensors", lambda: frequency_bias(load_labels(root / "labels.safetensors", data.train))),
        (root / "predictions.npz", lambda: list(read_predictions(root / "predictions.npz", data.test, Task.PREDCLS))),
        (root / "store/store.json", lambda: Store(root / "store").record(0)),
    ]


def crashes(targets, seeds):
    found = {}
    for seed in seeds:
        path, use = targets[seed % len(targets)]
        original = path.read_bytes()
        path.write_bytes(damaged(path, original, random.Random(seed)))
        try:
            use()
        except UserError:
            pass
        except Exception as error:
            line = traceback.extract_tb(error.__traceback__)[-1]
            found.setdefault((path.name, line.name, line.lineno), (seed, repr(error)))
        finally:
            path.write_bytes(original)
    return found


def test_a_few_hundred(targets):
    assert crashes(targets, range(600)) == {}


@pytest.mark.faults
def test_ten_minutes(targets):
    end = time.monotonic() + 600
    assert crashes(targets, takewhile(lambda _: time.monotonic() < end, count(600))) == {}
