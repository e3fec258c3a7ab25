from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nicest.build.data import pooled, read_data
from nicest.build.training import stages_of
from nicest.commands import train_net
from nicest.config import load_config
from nicest.model.checkpoints import load_model
from nicest.predicting import starter
from nicest.predicting.graph_maker import add_classes
from nicest.run.file_names import MODEL_FILE
from nicest.run.output_folder import OutputFolder
from sgg.data.readers import split_file
from sgg.engine.checkpoint import Checkpoint
from sgg.files import write_bytes, write_json
from sgg.pretrained.text_encoder import TextEncoder

_RECIPE = Path("configs/starter.yaml")
_HELD_OUT_SHARE = 0.05  # of the images for validation, which calibrates the scores, and as many for testing


def run(dataset: Path, leave_out: Path | None, output: Path, settings: list[str]) -> None:
    cfg = load_config(_RECIPE, settings)
    images = pooled(read_data(cfg, dataset))
    unseen = {Path(file).name for file in pooled(read_data(cfg, leave_out)).files} if leave_out else set()
    rows = np.random.default_rng(0).permutation(np.flatnonzero([Path(one).name not in unseen for one in images.files]))
    held_out = max(round(_HELD_OUT_SHARE * len(rows)), 1)
    val, test, train = map(images.select, np.split(rows, [held_out, 2 * held_out]))
    with OutputFolder(output).publishing() as new:
        splits = {"train": train, "val": val, "test": test}
        split_file.write_split(output / "data", dataset, splits, into=new / "data")
    places = ["DATASETS.DIR", str(output / "data"), "OUTPUT_DIR", str(output)]
    train_net.run(_RECIPE, [*settings, *places], skip_test=False, force=[], reuse=False)

    # With vectors of the everyday classes in it, the starter needs no text encoder unless users name their own.
    trained = output / stages_of(cfg)[-1] / MODEL_FILE
    saved = Checkpoint.load(trained)
    model = load_model(trained, saved.vocabulary, saved=saved)
    add_classes(model, [names[0] for names in starter.everyday_classes()], partial(TextEncoder, cfg.TEXT_ENCODER))
    finished = replace(saved, weights=model.state_dict(), vocabulary=model.vocabulary)
    with OutputFolder(output).publishing() as new:
        write_bytes(new / MODEL_FILE, finished.to_bytes())
        write_json(new / starter.CLASS_COUNTS.name, Counter(train.vocabulary.classes[label] for label in train.labels))
    print(f"\n{output / MODEL_FILE} is the starter; {len(images) - len(rows)} of {len(images)} images were left out")
