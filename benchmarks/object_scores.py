"""Fit the weights that turn OWL-ViT's scores into chances, on the train and val photos of a data set such as GQA's."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from nicest.build.data import read_data
from nicest.build.runtime import build_runtime
from nicest.config import load_config
from nicest.predicting import starter
from sgg import boxes as box_ops
from sgg.data.images import read_image
from sgg.pretrained.object_finder import ObjectFinder
from sgg.process.progress import progress

_MORE_NAMES = dict.fromkeys(["boy", "girl", "lady", "guy", "player"], "person")  # that annotators use


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, metavar="DIR")
    parser.add_argument("--images", type=int, default=40, help="the most to take of each split")
    options, cfg, classes = parser.parse_args(), load_config(None), starter.everyday_classes()
    data = read_data(cfg, options.dataset)
    finder = ObjectFinder(starter.DETECTOR, classes, build_runtime(cfg), starter.everyday_counts())
    class_of = {name: names[0] for names in classes for name in names} | _MORE_NAMES
    true_names = np.array([class_of.get(name, "") for name in data.vocabulary.classes], object)
    features, right = [], []
    for split in (data.train, data.val):
        for image in progress(split.select(np.arange(min(len(split), options.images))).chunks(1), "detecting"):
            size = round(image.sizes[0, 0]), round(image.sizes[0, 1])
            ((found, described),) = finder.uncalibrated([read_image(image, 0).resize(size)])
            agree = found.names[:, None] == true_names[image.labels]
            # Annotators leave most things out, so a detection is judged only where they boxed its class, as in LVIS.
            judged = agree.any(axis=1)
            features.append(described[judged])
            right.append((agree & (box_ops.iou(found.boxes[:, None], image.clipped_boxes) >= 0.5)).any(axis=1)[judged])
    model = LogisticRegression(C=100, fit_intercept=False).fit(np.concatenate(features), np.concatenate(right))
    print(f"OWL_WEIGHTS = {tuple(model.coef_[0].round(2).tolist())}, from {sum(map(len, right))} detections")


if __name__ == "__main__":
    main()
