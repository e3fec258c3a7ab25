"""Boxes are read in the declared format, and go to their own images. Only what cannot be right is refused."""

import json
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import TASKS, as_arguments, editing, load_dataset, nicest, read, run_tiny, train
from PIL import Image

from nicest.build.data import detections_of, read_data
from nicest.config import load_config
from sgg.data.images import read_picture
from sgg.data.readers.coco import FILE_NAME, read_coco
from sgg.data.readers.given_boxes import GivenBoxes
from sgg.errors import UserError

FORMAT, DETECTIONS_FORMAT = "DATASETS.BOX_FORMAT", "DATASETS.DETECTIONS_BOX_FORMAT"
SPLITS = ("train", "val", "test")
CLASSES, PREDICATES = 6, 4
SIZES = [(500, 375), (333, 500), (1024, 683), (800, 600)]


def write_split(folder, ids, seed):
    """Five boxes and two relations an image. The file of image 0 is 0001.jpg."""
    rng = np.random.default_rng(seed)
    document = {
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, CLASSES + 1)],
        "rel_categories": [{"id": n, "name": f"predicate {n}"} for n in range(1, PREDICATES + 1)],
        **{section: [] for section in ("images", "annotations", "rel_annotations")},
    }
    for image in ids:
        width, height = size = SIZES[rng.integers(len(SIZES))]
        document["images"].append({"id": image, "file_name": f"{image + 1:04}.jpg", "width": width, "height": height})
        for box in range(5 * image, 5 * image + 5):
            sides = rng.uniform(0.05, 0.5, 2) * size
            bbox = np.round([*rng.random(2) * (size - sides - 1), *sides]).tolist()
            label = int(rng.integers(CLASSES)) + 1
            document["annotations"].append({"id": box, "image_id": image, "category_id": label, "bbox": bbox})
        for box in (5 * image, 5 * image + 2):
            ends = {"image_id": image, "subject_id": box, "object_id": box + 1}
            document["rel_annotations"].append(ends | {"predicate_id": int(rng.integers(PREDICATES)) + 1})
    folder.mkdir(parents=True)
    (folder / FILE_NAME).write_text(json.dumps(document))


@pytest.fixture
def data(tmp_path):
    for seed, (split, ids) in enumerate({"train": range(20), "val": range(20, 24), "test": range(24, 54)}.items()):
        write_split(tmp_path / split, ids, seed)
    return tmp_path


def as_corners(box, size):
    return [box[0], box[1], box[0] + box[2], box[1] + box[3]]


def as_centres(box, size):
    return [box[0] + box[2] / 2, box[1] + box[3] / 2, box[2], box[3]]


def in_square(side):
    return lambda box, size: (np.array(box) * side / np.tile(size, 2)).tolist()


FORMATS = {"xywh": lambda box, size: box, "xyxy": as_corners, "cxcywh": as_centres}


def changed_boxes(document, change):
    sizes = {image["id"]: (image["width"], image["height"]) for image in document["images"]}
    return [box | {"bbox": change(box["bbox"], sizes[box["image_id"]])} for box in document["annotations"]]


def change_boxes(data, change, splits=SPLITS):
    for split in splits:
        with editing(data, split) as document:
            document["annotations"] = changed_boxes(document, change)


def config(settings):
    return load_config(None, as_arguments(settings))


def fingerprints(folder, settings=None):
    data = read_data(config(settings or {}), folder)
    return [data[split].fingerprint for split in SPLITS]


@pytest.mark.parametrize("name", FORMATS)
def test_annotations_in_a_declared_format(data, name):
    clean = fingerprints(data)
    change_boxes(data, FORMATS[name])
    assert fingerprints(data, {FORMAT: name}) == clean


@pytest.mark.parametrize(("name", "images"), [("xyxy", 2), ("xyxy", 30), ("cxcywh", 200)])
def test_another_format_is_refused_unless_one_is_declared(data, name, images):
    shutil.rmtree(data / "test")
    write_split(data / "test", range(24, 24 + images), 2)
    change_boxes(data, FORMATS[name], ["test"])
    nicest("check_data", data).refused(data / "test" / FILE_NAME, f"{FORMAT} to {name}, or to xywh")
    nicest("check_data", data, FORMAT, "xywh").succeeded()


@pytest.mark.parametrize(
    ("change", "declared", "words"),
    [
        (in_square(1), "cxcywh", ["shares of the image"]),
        (in_square(2000), "xywh", ["mostly outside", "listed size"]),
        (FORMATS["xywh"], "xyxy", ["negative width", f"{FORMAT} to xywh"]),
    ],
)
def test_boxes_that_cannot_be_in_the_declared_format(data, change, declared, words):
    change_boxes(data, change)
    nicest("check_data", data, FORMAT, declared).refused(data / "train" / FILE_NAME, *words)


def test_full_body_boxes_are_clipped(data):
    rng = np.random.default_rng(0)

    def person(box, size):
        feet = rng.uniform(0.4, 1.15) * size[1]
        return [rng.uniform(0, 0.7 * size[0]), 0.7 * feet, 0.12 * feet, 0.3 * feet]

    change_boxes(data, person)
    test = load_dataset(data).test
    heights = test.sizes[test.object_images, 1]
    assert (test.boxes[:, 3] > heights).mean() > 0.11 and (test.clipped_boxes[:, 3] < heights).all()
    assert re.search(rf"of 150 boxes pass the edge.*{FORMAT}", nicest("check_data", data).succeeded().err)


@pytest.mark.parametrize("margin", [0, 0.1])
def test_a_black_border_or_a_margin_on_which_many_boxes_end(data, margin):
    rng = np.random.default_rng(0)

    def within_border(box, size):
        near = rng.uniform(margin, 0.6, 2) * size
        return [*near, *np.minimum(rng.uniform(0.1, 0.7, 2) * size, np.multiply(size, 0.85) - near)]

    change_boxes(data, within_border)
    assert len(load_dataset(data).test.labels) == 150


@pytest.mark.parametrize("name", ["xyxy", "cxcywh"])
def test_an_export_says_its_format_and_a_checkpoint_imposes_none(data, tmp_path_factory, name):
    out, clean = tmp_path_factory.mktemp("out"), shutil.copytree(data, tmp_path_factory.mktemp("clean") / "data")
    change_boxes(data, FORMATS[name])
    run_tiny("clean_labels", data, out, {FORMAT: name}, "configs/boxes/judge.yaml").succeeded()
    for settings in ({}, {FORMAT: name}, {FORMAT: "xywh"}):
        exported = read_data(config(settings), out / "cleaned")
        assert all(np.array_equal(exported[split].boxes, load_dataset(clean)[split].boxes) for split in SPLITS)

    train(data, out / "run", {FORMAT: name}).succeeded()
    model = out / "run/baseline/model.safetensors"
    nicest("test_net", "MODEL.WEIGHT", model, "DATASETS.DIR", clean, "OUTPUT_DIR", out / "tested").succeeded()
    first, again = read(out / "run/results.json")["baseline"], read(out / "tested/metrics.json")
    assert again["protocol"]["data"] == first["protocol"]["data"] and again["R@20"] == first["R@20"]


def test_objects_that_keep_to_one_corner_are_ordinary(data):
    with editing(data, "test") as document:
        document["annotations"] = changed_boxes(document, lambda box, size: [box[0] / 3, box[1] / 2, 30, 20])
    assert len(load_dataset(data).test.labels) == 150


def test_boxes_around_objects_that_leave_the_image_are_ordinary(data):
    with editing(data, "test") as document:
        for number, box in enumerate(document["annotations"][::3]):
            box["bbox"][2 if number % 2 else 0] += 900 if number % 2 else -900
    assert len(load_dataset(data).test.labels) == 150


@pytest.mark.parametrize("section", ["categories", "rel_categories"])
@pytest.mark.parametrize("name", [None, "", " ", [], float("nan")])
def test_a_category_without_a_name(data, section, name):
    with editing(data, "train") as document:
        document[section][1]["name"] = name
    nicest("check_data", data).refused(FILE_NAME, f"{section} entry with id 2 has no name")


@pytest.mark.parametrize(
    "spell",
    [
        lambda names: names,
        lambda names: [{"name": name} for name in names],
        lambda names: ["__background__", *names],
    ],
)
def test_predicates_without_ids_count_from_one(data, spell):
    expected = read_coco(data / "test" / FILE_NAME)[0].fingerprint
    with editing(data, "test") as document:
        document["rel_categories"] = spell([record["name"] for record in document["rel_categories"]])
    assert read_coco(data / "test" / FILE_NAME)[0].fingerprint == expected


def true_detections(data, change=lambda box, size: box):
    return [box | {"score": 0.9} for box in changed_boxes(read(data / "test" / FILE_NAME), change)]


def detected(data, records, settings=None):
    (data / "found.json").write_text(json.dumps(records))
    cfg = config({"DATASETS.DETECTIONS": data / "found.json", **(settings or {})})
    return detections_of(cfg, read_data(cfg, data), "test").objects


@pytest.mark.parametrize("annotated", FORMATS)
@pytest.mark.parametrize("found", FORMATS)
def test_detections_and_annotations_in_any_two_formats(data, annotated, found):
    truth, records = load_dataset(data).test, true_detections(data, FORMATS[found])
    change_boxes(data, FORMATS[annotated])
    settings = {FORMAT: annotated} | ({DETECTIONS_FORMAT: found} if found != annotated else {})
    assert np.array_equal(detected(data, records, settings).boxes, truth.boxes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda box: {"bbox": as_corners(box["bbox"], None)}, f"seem to be corners.*; set {DETECTIONS_FORMAT}.* xyxy"),
        (lambda box: {"bbox": [0.1, 0.1, 0.5, 0.5]}, "shares of the image"),
        (lambda box: {"category_id": box["category_id"] - 1}, "those of the training file"),
        (lambda box: {"score": 0.005}, "SCORE_THRESH 0.01"),
        (lambda box: {"image_id": 999}, "only 0 of the test split's 30 images.*such as 24 or 0025.jpg"),
        (lambda box: {"score": 90}, "between 0 and 1"),
    ],
)
def test_detections_that_cannot_be_right(data, change, cause):
    with pytest.raises(UserError, match=f"found.json.*{cause}"):
        detected(data, [box | change(box) for box in true_detections(data)])


def test_the_share_of_objects_that_detections_match_is_printed(data, tmp_path_factory):
    records = [box for box in true_detections(data) if box["image_id"] < 39]
    for box in records[:30]:
        box["category_id"] = box["category_id"] % CLASSES + 1
    records += [box | {"score": 0.9} for box in read(data / "train" / FILE_NAME)["annotations"]]
    (data / "found.json").write_text(json.dumps(records))
    line = "test: 15 of 30 images have detections, which match 30.0% of the 150 annotated objects (50.0% if classes"
    screen = nicest("check_data", data, "DATASETS.DETECTIONS", data / "found.json").succeeded().out
    assert line in screen and "val: SGDet cannot use this split" in screen and "Nothing else here" in screen

    settings = TASKS["sgdet"] | {"DATASETS.DETECTIONS": data / "found.json", "SOLVER.MAX_ITER": 1}
    shutil.rmtree(data / "val")
    assert line in train(data, tmp_path_factory.mktemp("out"), settings).succeeded().err
    (data / "found.json").write_text("[]")
    nicest("check_data", data, "DATASETS.DETECTIONS", data / "found.json").refused("only 0 of the test split")


def name_images(data, split, name_of):
    with editing(data, split) as document:
        for image in document["images"]:
            image["file_name"] = name_of(image["id"])


def by_path(data, path_of, **change):
    """The true boxes, under paths and without ids."""
    return [box | change | {"image_id": None, "file_name": path_of(box["image_id"])} for box in true_detections(data)]


@pytest.mark.parametrize(
    ("listed", "own", "other"),
    [
        ("video3/{}.jpg", "video3/{}.jpg", "video1/{}.jpg"),
        ("video3/{}.jpg", "D:\\frames\\video3\\{}.png", "D:\\frames\\video1\\{}.jpg"),
        ("day1/left/{}.jpg", "./day1/left/{}.jpg", "day2/left/{}.jpg"),
        ("/frames/video3/{}.jpg", "video3/{}.jpg", "video1/{}.jpg"),
    ],
)
def test_folders_that_disagree_never_match(data, listed, own, other):
    name_images(data, "test", listed.format)
    strays = by_path(data, other.format, bbox=[1, 1, 9, 9])
    objects = detected(data, strays + by_path(data, own.format)[5:])  # nothing was found in the first image
    assert objects.object_counts[0] == 0 and np.array_equal(objects.boxes, load_dataset(data).test.boxes[5:])
    with pytest.raises(UserError, match="only 0 of"):
        detected(data, strays)


def test_plain_names_among_the_detections_of_several_folders(data):
    strays = by_path(data, lambda image: f"unlabelled/{image + 1:04}.jpg", bbox=[1, 1, 9, 9])
    objects = detected(data, strays + by_path(data, lambda image: f"/elsewhere/test/{image + 1:04}.jpg")[5:])
    assert np.array_equal(objects.boxes, load_dataset(data).test.boxes[5:])
    with pytest.raises(UserError, match=r"unlabelled/0025\.jpg and other/0025\.jpg fit the same image"):
        detected(data, strays + by_path(data, lambda image: f"other/{image + 1:04}.jpg"))


def test_frames_of_one_name_in_thousands_of_videos_are_matched_quickly(data):
    shutil.rmtree(data / "test")
    write_split(data / "test", range(100, 6100), 0)
    name_images(data, "test", "video{}/000001.jpg".format)
    records, start = by_path(data, "/frames/video{}/000001.jpg".format), time.process_time()
    objects = detected(data, records)
    assert time.process_time() - start < 5  # comparing each path with all its namesakes takes 36 million steps
    assert np.array_equal(objects.boxes, load_dataset(data).test.boxes)


@pytest.mark.parametrize(
    "names",
    [
        lambda image: {"image_id": image + 1, "file_name": f"{image + 1:04}.jpg"},  # as Ultralytics writes them
        lambda image: {"image_id": 0, "file_name": f"C:\\photos\\{image + 1:04}.png"},
        lambda image: {"image_id": f"{image + 1:04}.jpg"},
        lambda image: {"image_id": f"test/{image + 1:04}"},
    ],
)
def test_detections_are_joined_by_file_name(data, names):
    objects = detected(data, [box | names(box["image_id"]) for box in true_detections(data)])
    assert np.array_equal(objects.boxes, load_dataset(data).test.boxes)


def test_detections_of_a_name_that_two_splits_have(data):
    with editing(data, "train") as document:
        document["images"][0]["file_name"] = "0025.jpg"
    named = [box | {"file_name": f"{box['image_id'] + 1:04}.jpg"} for box in true_detections(data)]
    assert len(detected(data, named).labels) == 150  # the id settles it
    with pytest.raises(UserError, match=r"several images are named 0025\.jpg"):
        detected(data, [box | {"image_id": -1} for box in named])


@pytest.mark.parametrize("seed", range(6))
def test_a_weak_detector_is_used(data, seed):
    rng = np.random.default_rng(seed)
    noise = [0, 20, 300][seed % 3]
    records = true_detections(data, lambda box, size: np.abs(rng.normal(box, noise)).tolist())
    labels = rng.integers(1, [CLASSES + 1, 2][seed // 3], len(records)).tolist()
    records = [box | {"category_id": label} for box, label in zip(records, labels, strict=True)]
    assert len(detected(data, records).labels) == 150


def test_a_precise_detector_that_is_silent_on_most_images_is_used(data):
    records = [box | {"score": 1.0000001} for box in true_detections(data) if box["image_id"] % 5 < 2]
    assert len(detected(data, records).labels) == 60


def test_a_detector_that_says_the_same_of_every_image_is_used(data):
    records = [box | {"image_id": image} for image in range(24, 54) for box in true_detections(data)[:5]]
    assert len(detected(data, records).labels) == 150


@pytest.fixture
def photos(data):
    images = read(data / "test" / FILE_NAME)["images"]
    for image in images:
        Image.new("1", (image["width"], image["height"])).save(data / image["file_name"], "PNG")
    return [data / image["file_name"] for image in images]


@pytest.mark.parametrize("unknown", [None, 0])
def test_null_and_empty_values_count_as_absent(data, photos, unknown):
    before = load_dataset(data).test
    with editing(data, "test") as document:
        document |= {"categories": [], "rel_annotations": None}
        for image in document["images"]:
            image |= {"width": unknown, "height": unknown, "file_name": f"../{image['file_name']}"}
    after = load_dataset(data).test
    assert np.array_equal(after.sizes, before.sizes) and np.array_equal(after.labels, before.labels)
    assert not len(after.relations)


def given(data, photos, contents, box_format=""):
    (data / "boxes.json").write_text(json.dumps(contents))
    return GivenBoxes(data / "boxes.json", {photo: Path(photo.name) for photo in photos}, {"1": "class 1"}, box_format)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("key", ["file_name", "image_id"])
def test_given_boxes_in_a_declared_format(data, photos, name, key):
    records = [box | {key: f"{box['image_id'] + 1:04}.jpg"} for box in true_detections(data, FORMATS[name])]
    assert np.array_equal(given(data, photos, records, name).of(photos[3])[0], load_dataset(data).test.boxes[15:20])


def test_given_boxes_of_other_images_or_as_undeclared_corners(data, photos):
    with pytest.raises(UserError, match=r"names none of the images.* others such as 124"):
        given(data, photos, [box | {"image_id": box["image_id"] + 100} for box in true_detections(data)])
    with pytest.raises(UserError, match=f"seem to be corners.*; set {FORMAT} to xyxy"):
        given(data, photos, [box | {"image_id": box["image_id"] + 1} for box in true_detections(data, as_corners)])


def listing(*names):
    """The box of each image starts at its place in the list."""
    images = [{"id": row, "file_name": name, "width": 64, "height": 48} for row, name in enumerate(names)]
    boxes = [{"image_id": row, "category_id": 1, "bbox": [row, 0, 9, 9]} for row in range(len(names))]
    return {"images": images, "annotations": boxes}


def test_given_boxes_go_to_the_image_in_their_own_folder(tmp_path):
    photos = [tmp_path / name for name in ("1.jpg", "video1/1.jpg", "video2/1.jpg", "../copy/2.jpg")]
    boxes = given(tmp_path, photos, listing("1.jpg", "video1/1.jpg", "video3/1.jpg", "../copy/2.jpg"))
    assert [boxes.of(photos[row])[0][0, 0] for row in (0, 1, 3)] == [0, 1, 3] and boxes.of(photos[0])[3] == (64, 48)
    with pytest.raises(UserError, match=r"its 1\.jpg could be"):
        boxes.of(photos[2])

    box = {"category_id": 1, "bbox": [1, 1, 9, 9]}
    boxes = given(tmp_path, photos[1:3], [box | {"file_name": "video1/1.jpg"}, box | {"file_name": "video3/1.jpg"}])
    assert [len(boxes.of(photo)[0]) for photo in photos[1:3]] == [1, 0]
    with pytest.raises(UserError, match="its 1 could be"):
        given(tmp_path, photos[1:3], [box | {"image_id": 1}]).of(photos[1])


@pytest.mark.parametrize(
    ("dtype", "white"),
    [("float32", 1), ("float32", 255), ("int32", 255), ("int32", 65535), ("uint16", 4095), ("uint16", 65535)],
)
def test_grey_of_more_than_8_bits(tmp_path, dtype, white):
    grey = np.arange(256).reshape(16, 16)
    Image.fromarray((grey * white / 255).astype(dtype)).save(tmp_path / "a.tif")
    assert np.array_equal(np.asarray(read_picture(tmp_path / "a.tif"))[..., 1], grey)


@pytest.mark.parametrize("values", [np.uint16([[0, 5]]), np.float32([[0, 5 / 255]])])
def test_a_nearly_black_frame_is_read(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tif")
    assert np.asarray(read_picture(tmp_path / "a.tif"))[0, :, 0].tolist() == [0, 5]


@pytest.mark.parametrize("values", [[-1.0, 1.0], [0.0, 3.0], [0.0, 1e4], [0.0, np.nan]])
def test_grey_of_an_unknown_range(tmp_path, values):
    Image.fromarray(np.array([values], np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match=r"a\.tif.*8 bits"):
        read_picture(tmp_path / "a.tif")
