"""Drawn scenes whose predicate shows in the pixels alone.

Boxes and classes are drawn at random, so they say nothing of the relations. Each subject is striped in the way of its
predicate, and is related to the one object that has its colour. Stripes lie level or upright, so a flip keeps them.
"""

import numpy as np
from helpers import make_split, write_split
from PIL import Image

PREDICATES = ("level", "upright", "checked")
COLOURS = np.array([(230, 40, 40), (40, 200, 40), (50, 70, 240), (235, 220, 40), (220, 50, 220), (40, 215, 225)])
SIDE, CELLS = 200, 4  # make_split's images, cut into a grid with at most one object in each cell


def draw_scene(rng):
    """An image, and what `make_split` takes of it: 12 objects, with 6 relations among their 132 pairs."""
    pixels, cell, count = np.full((SIDE, SIDE, 3), 110, np.uint8), SIDE // CELLS, len(COLOURS)
    corners = cell * np.column_stack(np.divmod(rng.permutation(CELLS**2)[: 2 * count], CELLS))
    boxes = np.hstack([corners + rng.integers(1, 6, corners.shape), corners + cell - rng.integers(2, 7, corners.shape)])
    subjects, objects = rng.permutation(2 * count).reshape(2, count)
    predicates = rng.integers(1, len(PREDICATES) + 1, count)
    level, upright = np.mgrid[:SIDE, :SIDE] // 8 % 2 == 1
    stripes = {1: level, 2: upright, 3: level ^ upright}
    for colour, subject, object_, predicate in zip(COLOURS, subjects, objects, predicates, strict=True):
        for row in (object_, subject):
            left, top, right, bottom = boxes[row]
            inside = np.s_[top : bottom + 1, left : right + 1]
            pixels[inside] = colour
        pixels[inside][stripes[predicate][inside]] = 0
    relations = list(zip(subjects, objects, predicates, strict=True))
    return Image.fromarray(pixels), (boxes.tolist(), rng.integers(1, 4, 2 * count).tolist(), relations)


def write_marked_scenes(folder, train, val, test, seed=0):
    """A data set with so many images in each split."""
    rng = np.random.default_rng(seed)
    for name, count in (("train", train), ("val", val), ("test", test)):
        pictures, scenes = zip(*(draw_scene(rng) for _ in range(count)), strict=True)
        write_split(folder, name, make_split(scenes, predicates=PREDICATES))
        for number, picture in enumerate(pictures):
            picture.save(folder / name / f"{name}{number}.jpg", quality=90)
    return folder
