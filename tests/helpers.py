import contextlib
import io
import json
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import timm
import torch
from safetensors.torch import load_file

from nicest.build.data import read_data
from nicest.cli import main
from nicest.config import load_config
from nicest.dependencies import source_code
from sgg.data.annotations import BACKGROUND, Annotations, Relations, Vocabulary
from sgg.data.batch import Batch
from sgg.data.batching.sampling import PerImageRNG
from sgg.data.readers.coco import FILE_NAME, write_coco

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
HEAD = "MODEL.ROI_RELATION_HEAD"
EVERYTHING = {"PIPELINE.STAGES": "baseline,nice,nist"}
TASKS = {
    "predcls": {f"{HEAD}.USE_GT_BOX": True, f"{HEAD}.USE_GT_OBJECT_LABEL": True},
    "sgcls": {f"{HEAD}.USE_GT_BOX": True, f"{HEAD}.USE_GT_OBJECT_LABEL": False},
    "sgdet": {f"{HEAD}.USE_GT_BOX": False, f"{HEAD}.USE_GT_OBJECT_LABEL": False},
}
MODELS = {
    "motifs": {f"{HEAD}.PREDICTOR": "MotifPredictor"},
    "vctree": {f"{HEAD}.PREDICTOR": "VCTreePredictor"},
    "transformer": {f"{HEAD}.PREDICTOR": "TransformerPredictor"},
    "came": {"CAME.ENABLED": True, "LOSS.NAME": "class_balanced_ldam"},
    "motifs_tde": {f"{HEAD}.PREDICTOR": "CausalAnalysisPredictor", f"{HEAD}.CAUSAL.EFFECT_TYPE": "TDE"},
    "vctree_te": {
        f"{HEAD}.PREDICTOR": "CausalAnalysisPredictor",
        f"{HEAD}.CAUSAL.CONTEXT_LAYER": "vctree",
        f"{HEAD}.CAUSAL.FUSION_TYPE": "gate",
        f"{HEAD}.CAUSAL.EFFECT_TYPE": "TE",
    },
}

TINY = {
    "REPORT": False,
    "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM": 16,
    f"{HEAD}.PREDICT_USE_BIAS": True,
    f"{HEAD}.EMBED_DIM": 8,
    f"{HEAD}.CONTEXT_HIDDEN_DIM": 8,
    f"{HEAD}.CONTEXT_POOLING_DIM": 16,
    **{f"{HEAD}.TRANSFORMER.{key}": 2 for key in ("OBJ_LAYER", "NUM_HEAD", "KEY_DIM", "VAL_DIM", "INNER_DIM")},
    "SOLVER.IMS_PER_BATCH": 8,
    "SOLVER.MAX_ITER": 6,
    "SOLVER.WARMUP_ITERS": 2,
    "GROUPS.HEAD_SHARE": 0.15,
    "GROUPS.TAIL_SHARE": 0.03,
    "NICE.NEG_NSD.THRESHOLDS": "0.1,0.1,0.1",
    "NICE.PLAUSIBLE_ONLY": False,  # a miner of six steps finds little that is
    "JUDGE.FOLDS": 2,
    "JUDGE.EPOCHS": 1,
}


@dataclass
class Run:
    code: int
    out: str
    err: str

    def succeeded(self):
        assert self.code == 0, self.err
        return self

    def refused(self, *words):
        """It ended in one line that has these words, and trained nothing."""
        last = self.err.splitlines()[-1] if self.err else ""
        assert self.code == 1 and last.startswith("error: "), self.err
        assert all(str(word) in last for word in words), last
        assert "Traceback" not in self.err and "training for" not in self.err


class Touches:
    """Unpickling it creates the file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def nicest(*arguments):
    """Each command would read and follow all the source anew, but only with a plug-in is any of it new."""
    sources = contextlib.nullcontext() if "--plugin" in arguments else patch.object(source_code, "snapshot")
    with sources, contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        code = main([str(argument) for argument in arguments])
    return Run(code, out.getvalue(), err.getvalue())


def as_arguments(settings):
    return [str(part) for pair in settings.items() for part in pair]


def run_tiny(command, data, output, settings=None, config="configs/boxes/baseline.yaml", flags=()):
    settings = {**TINY, "DATASETS.DIR": data, "OUTPUT_DIR": output, **(settings or {})}
    return nicest(command, *flags, "--config-file", ROOT / config, *as_arguments(settings))


def train(data, output, settings=None, config="configs/boxes/baseline.yaml", flags=()):
    return run_tiny("train_net", data, output, settings, config, flags)


def load_dataset(folder, val_images=-1, for_detector=False):
    settings = {"DATASETS.NUM_VAL_IMAGES": val_images, "MODEL.RELATION_ON": not for_detector}
    return read_data(load_config(None, as_arguments(settings)), folder)


def made(run):
    """The stages that a run did not skip, but for each model's calibration, which test_scores.py follows."""
    return set(re.findall(r"^(\S+)(?<!-calibration): finished as", run.succeeded().err, re.MULTILINE))


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def weights(output, stage="baseline"):
    return load_file(Path(output) / stage / "model.safetensors")


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def copy_of(data, folder):
    return Path(shutil.copytree(data, folder / "data"))


@contextlib.contextmanager
def editing(data, split):
    path = data / split / "_annotations.coco.json"
    document = read(path)
    yield document
    path.write_text(json.dumps(document), encoding="utf-8")


def make_split(images, classes=3, predicates=("a", "b", "c")):
    """From a list of (boxes, labels, [(subject, object, predicate)]), on images of 200 x 200."""
    counts = np.array([len(labels) for _, labels, _ in images], dtype=np.int64)
    starts = np.cumsum(counts) - counts
    rows = [(s + start, o + start, p) for start, image in zip(starts, images, strict=True) for s, o, p in image[2]]
    triplets = np.array(rows, dtype=np.int64).reshape(-1, 3)
    return Annotations(
        Vocabulary((BACKGROUND, *(f"class {n}" for n in range(1, classes + 1))), (BACKGROUND, *predicates)),
        image_ids=np.arange(len(images)).astype(str),
        files=np.array([f"{n}.jpg" for n in range(len(images))], dtype=object),
        sizes=np.full((len(images), 2), 200, np.float32),
        object_counts=counts,
        boxes=np.array([box for boxes, _, _ in images for box in boxes], np.float32).reshape(-1, 4),
        labels=np.array([label for _, labels, _ in images for label in labels], np.int64),
        relations=Relations.hard(triplets[:, :2], triplets[:, 2]),
    )


def write_split(folder, name, split):
    """In the COCO form. No other split has its file names, so none of its images counts as trained on."""
    write_coco(folder / name / FILE_NAME, replace(split, files=f"{folder / name}/{name}" + split.files))


def random_images(rng, count, most_boxes=8):
    """Crowded images for make_split, with repeated boxes, repeated labels and self-relations."""
    images = []
    for boxes in rng.integers(0, most_boxes + 1, count):
        corners = rng.integers(0, 4, (boxes, 2)) * 10
        relations = rng.integers(0, 2 * boxes + 1)
        triplets = zip(*rng.integers(0, max(boxes, 1), (2, relations)), rng.integers(1, 4, relations), strict=True)
        boxes_ = np.hstack([corners, corners + rng.integers(3, 6, (boxes, 2)) * 10])
        images.append((boxes_.tolist(), rng.integers(1, 3, boxes).tolist(), list(triplets)))
    return images


def row_of_boxes(count):
    """Boxes that do not touch."""
    return [[12 * (n % 16), 12 * (n // 16), 12 * (n % 16) + 9, 12 * (n // 16) + 9] for n in range(count)]


def with_detector(command, data, output, settings):
    settings = {"DATASETS.DIR": data, "OUTPUT_DIR": output, **settings}
    return nicest(command, "--config-file", ROOT / "tests/drawn_detector.yaml", *as_arguments(settings))


def write_detections(data, path):
    """A COCO results file of the true boxes, a little off, and one false box an image."""
    records = []
    for split in ("train", "val", "test"):
        document = read(data / split / "_annotations.coco.json")
        records += [
            box | {"bbox": [box["bbox"][0] + 1, *box["bbox"][1:]], "score": 0.9} for box in document["annotations"]
        ]
        records += [
            {"image_id": image["id"], "category_id": 1, "bbox": [0, 0, 5, 5], "score": 0.2}
            for image in document["images"]
        ]
    path.write_text(json.dumps(records))
    return path


def labelled(predicates, second=None, shares=None, progress=0, draws=None):
    """A batch that has only its labels, of three predicates."""
    zeros = [0] * len(predicates)
    arrays = torch.tensor(predicates), torch.tensor(second or zeros), torch.tensor(shares or zeros).float()
    due = torch.zeros(3).index_add(0, arrays[0], 1 - arrays[2]).index_add(0, arrays[1], arrays[2])
    return Batch(None, None, None, *arrays, torch.tensor(draws or zeros), None, due, 0, progress)


def image_rng(images, seed=0):
    return PerImageRNG(seed, places=range(len(images)))


def seeded_timm(asked):
    """A timm.create_model that gives seeded weights in place of pretrained ones, and adds their names to `asked`."""
    create = timm.create_model

    def seeded(name, pretrained, **options):
        asked.extend([name] * pretrained)
        with torch.random.fork_rng():
            torch.manual_seed(int(pretrained))
            return create(name, False, **options)

    return seeded
