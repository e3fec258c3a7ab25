"""predict.py and the Predictor, on loose images."""

import json
import shutil
import socket
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import TASKS, copy_of, editing, nicest, read, run_tiny, train, with_detector, write_detections
from PIL import Image

import nicest as api
from nicest import graph_picture
from nicest.predicting import graph_maker
from sgg.data.images import read_picture
from sgg.data.photos import as_picture
from sgg.engine.checkpoint import Checkpoint
from sgg.errors import UserError

BOXES = [[10, 5, 30.5, 25], [20, 10, 15, 60], [-4, 30, 40, 40]]
CORNERS = [[x, y, x + width, y + height] for x, y, width, height in BOXES]
SMALL = {"FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}


def predict(checkpoint, output, *images, boxes=None, draw=0):
    flags = ["--boxes", boxes] if boxes else []
    return nicest("predict", "--checkpoint", checkpoint, *flags, "--output", output, "--draw", draw, *images)


def write_boxes(path, names, size=None, label="dog"):
    sides = dict(zip(("width", "height"), size or (), strict=False))
    document = {
        "images": [{"id": number, "file_name": name, **sides} for number, name in enumerate(names)],
        "categories": [{"id": 40, "name": label}],
        "annotations": [{"image_id": n, "category_id": 40, "bbox": box} for n in range(len(names)) for box in BOXES],
    }
    path.write_text(json.dumps(document))
    return path


@pytest.fixture(scope="module")
def finder(drawn, detector, tmp_path_factory):
    """An SGDet checkpoint, alone in its folder."""
    output = tmp_path_factory.mktemp("sgdet")
    settings = TASKS["sgdet"] | {"MODEL.PRETRAINED_DETECTOR_CKPT": detector, "SOLVER.MAX_ITER": 5}
    with_detector("train_net", drawn, output, settings).succeeded()
    return shutil.copy(output / "baseline/model.safetensors", tmp_path_factory.mktemp("alone"))


@pytest.fixture
def photo(drawn):
    return Image.open(drawn / "test/204.jpg").convert("RGB")


@pytest.mark.parametrize(
    ("mode", "task"),
    [("none", "predcls"), ("none", "sgdet"), ("timm", "sgcls"), ("timm", "sgdet")]
    + [(mode, task) for mode in ("online", "cached") for task in ("predcls", "sgdet")],
)
def test_it_predicts_what_test_net_scores(scenes, detector, tmp_path, downloads, monkeypatch, mode, task):
    settings = TASKS[task] | {
        "TEST.TRADE_OFF": 0.5,
        "SOLVER.MAX_ITER": 2,
        "TEST.SAVE_PREDICTIONS": True,
        "INPUT.FLIP": 0,
    }
    boxes, run = scenes / "test/_annotations.coco.json", run_tiny
    if mode in ("online", "cached"):
        settings |= {"MODEL.PRETRAINED_DETECTOR_CKPT": detector, "FEATURES.MODE": mode}
        boxes, run = None if task == "sgdet" else boxes, with_detector
    elif task == "sgdet":
        boxes = settings["DATASETS.DETECTIONS"] = write_detections(scenes, tmp_path / "detections.json")
    settings |= SMALL | {"FEATURES.MODE": "cached"} if mode == "timm" else {}
    for command in ("train_net", "test_net"):
        run(command, scenes, tmp_path, settings).succeeded()
    downloads.clear()

    uncalibrated = replace(Checkpoint.load(tmp_path / "baseline/model.safetensors"), calibration=None)
    (tmp_path / "model").write_bytes(uncalibrated.to_bytes())
    monkeypatch.setattr(graph_maker, "are_new", lambda boxes, labels, pairs, predicates: np.ones(len(pairs), bool))
    predict(tmp_path / "model", tmp_path / "out", scenes / "test/70.jpg", boxes=boxes).succeeded()
    graph, saved = read(tmp_path / "out/70.jpg.json"), np.load(tmp_path / "predictions.npz")
    assert np.array([thing["box"] for thing in graph["objects"]]) == pytest.approx(saved["70/boxes"], abs=0.01)
    scores = saved["70/predicate_scores"][:, 1:].max(axis=1) * saved["70/scores"][saved["70/pairs"]].prod(axis=1)
    assert [relation["score"] for relation in graph["relations"]] == pytest.approx(np.sort(scores)[::-1], abs=1e-5)
    assert len(scores) > 1 and not downloads


def test_a_checkpoint_and_a_photo_are_enough(finder, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(socket, "socket")
    photo.save("é b.png")
    predict(finder, "out", "é b.png", draw=10).succeeded()
    graph = api.Predictor(finder)("é b.png")
    assert read("out/é b.png.json") == vars(graph) and Image.open("out/é b.png.graph.png").width > 1000
    assert all(isinstance(name, str) for name in graph.triplets(1)[0])


def test_boxes_are_in_original_pixels(finder, photo, tmp_path):
    photo.resize((2048, 1024)).save(tmp_path / "large.png")
    Image.open(tmp_path / "large.png").resize((256, 128), Image.Resampling.BILINEAR).save(tmp_path / "as_seen.png")
    large, as_seen = (
        np.array([thing["box"] for thing in api.Predictor(finder)(tmp_path / name).objects])
        for name in ("large.png", "as_seen.png")
    )
    assert len(large) and large == pytest.approx(8 * as_seen, abs=0.01)


def test_a_folder_gives_one_result_for_each_image(finder, photo, tmp_path):
    for name in ("a.jpg", "a.png", "B.JPG"):
        photo.save(tmp_path / name)
    for name in (".DS_Store", "notes.txt", "._a.jpg"):
        (tmp_path / name).write_text("no image")
    for _ in range(2):  # its own pictures are not predicted on
        predict(finder, tmp_path, tmp_path, draw=3).succeeded()
    assert sorted(file.name for file in tmp_path.glob("*.json")) == ["B.JPG.json", "a.jpg.json", "a.png.json"]


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK", "I;16"])
def test_any_colour_mode_gives_the_result_of_its_rgb_copy(finder, photo, tmp_path, mode):
    odd = Image.fromarray(np.uint16(photo.convert("L")) * 257) if mode == "I;16" else photo.convert(mode)
    odd.save(tmp_path / "odd.tif")
    (photo.convert("L") if mode == "I;16" else odd).convert("RGB").save(tmp_path / "rgb.png")
    assert api.Predictor(finder)(tmp_path / "odd.tif") == api.Predictor(finder)(tmp_path / "rgb.png")


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "L", "RGB"])
def test_a_drawing_on_a_transparent_ground_is_seen_on_white(finder, tmp_path, mode):
    ink = np.zeros((64, 64), bool)
    ink[10:40, 20:50] = True
    if mode.endswith("A"):
        drawing, options = Image.new(mode, (64, 64)), {}
        drawing.putalpha(Image.fromarray(ink * np.uint8(255)))
    else:  # these name one colour as transparent, here a near black
        drawing = Image.fromarray(np.uint8(~ink)).convert(mode)
        options = {"transparency": drawing.getpixel((0, 0))}
    drawing.save(path := tmp_path / "drawing.png", **options)
    shown = np.dstack([~ink * np.uint8(255)] * 3)
    assert np.array_equal(read_picture(path), shown) and np.array_equal(as_picture(Image.open(path)), shown)
    assert api.Predictor(finder)(path) == api.Predictor(finder)(shown)


def test_half_transparent_pixels_and_deep_grey_are_seen_on_white_too():
    deep = Image.fromarray(np.uint16([[0, 7, 257 * 128]]))
    deep.info["transparency"] = 7
    assert np.asarray(as_picture(deep))[0, :, 0].tolist() == [0, 255, 128]
    assert as_picture(np.uint8([[[0, 100, 255, 51]]])).getpixel((0, 0)) == (204, 224, 255)


def test_a_photo_is_turned_upright(finder, photo, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.resize((100, 40)).save(tmp_path / "lying.jpg", exif=exif)
    Image.fromarray(np.rot90(Image.open(tmp_path / "lying.jpg"), -1)).save(tmp_path / "upright.png")
    assert api.Predictor(finder)(tmp_path / "lying.jpg") == api.Predictor(finder)(tmp_path / "upright.png")


@pytest.mark.parametrize(("orientation", "ignored"), [(6, False), (3, True)])
def test_boxes_drawn_on_the_stored_pixels_are_read_as_in_training(finder, photo, tmp_path, orientation, ignored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    photo.resize((100, 80)).save(tmp_path / "turned.png", exif=exif)
    photo.resize((100, 80)).save(tmp_path / "plain.png")
    boxes = write_boxes(tmp_path / "boxes.json", ["turned.png", "plain.png"], (100, 80))
    boxes.write_text(json.dumps(read(boxes) | {"ignore_exif": ignored}))
    predict(finder, tmp_path / "out", tmp_path, boxes=boxes, draw=1).succeeded()
    for ending in ("json", "graph.png"):
        turned, plain = (tmp_path / f"out/{name}.png.{ending}" for name in ("turned", "plain"))
        assert turned.read_bytes() == plain.read_bytes()


@pytest.mark.parametrize("mode", ["none", "cached"])
def test_boxes_are_in_the_listed_size_and_are_scaled_to_the_file(scenes, tmp_path, downloads, mode):
    data = copy_of(scenes, tmp_path)
    listed = (photo := Image.open(data / "test/70.jpg")).size
    photo.resize((50, 30)).save(data / "test/70.jpg")
    settings = SMALL | {"FEATURES.MODE": mode, "SOLVER.MAX_ITER": 2, "TEST.SAVE_PREDICTIONS": True, "INPUT.FLIP": 0}
    for command in ("train_net", "test_net"):
        run_tiny(command, data, tmp_path, settings).succeeded()
    uncalibrated = replace(Checkpoint.load(tmp_path / "baseline/model.safetensors"), calibration=None)
    (tmp_path / "model").write_bytes(uncalibrated.to_bytes())
    predict(tmp_path / "model", tmp_path / "out", data / "test", boxes=data / "test/_annotations.coco.json").succeeded()

    graph, saved = read(tmp_path / "out/70.jpg.json"), np.load(tmp_path / "predictions.npz")
    scale = [50 / listed[0], 30 / listed[1]] * 2
    assert np.array([thing["box"] for thing in graph["objects"]]) == pytest.approx(saved["70/boxes"] * scale, abs=0.01)
    scores = np.sort(saved["70/predicate_scores"][:, 1:].max(axis=1))[::-1]
    assert [relation["score"] for relation in graph["relations"]] == pytest.approx(scores, abs=1e-5)


def test_images_of_one_name_in_subfolders_get_their_own_boxes(finished, photo, tmp_path):
    names = ["1.jpg", "video1/1.jpg", "video2/1.jpg"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        photo.save(tmp_path / name)
    document = read(write_boxes(tmp_path / "boxes.json", names, photo.size))
    (tmp_path / "boxes.json").write_text(json.dumps(document | {"annotations": document["annotations"][::4]}))
    predict(finished / "nist/model.safetensors", tmp_path / "out", tmp_path, boxes=tmp_path / "boxes.json").succeeded()
    assert [[thing["box"] for thing in read(tmp_path / f"out/{name}.json")["objects"]] for name in names] == [
        [corners] for corners in CORNERS
    ]


@pytest.mark.parametrize(
    ("listed", "is_matched"),
    [
        (["C:\\photos\\1.jpg", "C:\\photos\\2.jpg"], True),
        (["/content/data/video3/1.jpg", "/content/data/video3/2.jpg", "/content/data/train/3.jpg"], True),
        (["/content/data/beach/1.jpg", "/content/data/beach/2.jpg"], False),  # which lies beside video3
        (["/content/video4/1.jpg", "/content/video4/2.jpg"], False),
        (["/content/park/1.jpg", "/content/street/2.jpg"], False),
        (["park/1.jpg", "park/2.jpg"], False),
    ],
)
def test_boxes_may_list_one_folder_of_another_machine(photo, tmp_path, listed, is_matched):
    for name in ("beach/1.jpg", "video3/1.jpg", "video3/2.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        photo.save(tmp_path / name)
    boxes = write_boxes(tmp_path / "boxes.json", listed)
    run = nicest("predict", "--draw", 0, "--boxes", boxes, "--output", tmp_path / "out", tmp_path / "video3")
    if is_matched:
        run.succeeded()
        assert [thing["box"] for thing in read(tmp_path / "out/2.jpg.json")["objects"]] == CORNERS
    else:
        run.refused("names none of the images")


def test_results_beside_the_photos_replace_no_file(photo, tmp_path):
    photo.save(tmp_path / "a.jpg")
    boxes = write_boxes(tmp_path / "boxes.json", ["a.jpg"])
    for name in ("a.jpg.json", "a.jpg.graph.png"):
        (tmp_path / name).write_text("mine")
    runs = [nicest("predict", "--boxes", boxes, "--output", tmp_path, tmp_path).succeeded() for _ in range(2)]
    assert [file.read_text() for file in tmp_path.glob("earlier/*/*")] == ["mine", "mine"]
    assert "earlier" in runs[0].err and "earlier" not in runs[1].err
    assert len(read(tmp_path / "a.jpg.json")["objects"]) == 3


def test_a_splits_folder_gives_the_photos_that_its_annotations_list_elsewhere(photo, tmp_path):
    for name in ("images/a.jpg", "images/more/a.jpg", "images/of_another_split.jpg", "test/own.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        photo.save(tmp_path / name)
    listed = ["../images/a.jpg", "../images/more/a.jpg", "own.jpg", "../images/lost.jpg"]
    boxes = write_boxes(tmp_path / "test/_annotations.coco.json", listed, [2 * side for side in photo.size])
    run = nicest("predict", "--draw", 0, "--boxes", boxes, "--output", tmp_path / "out", tmp_path / "test")
    run.refused("lost.jpg", "1 of 4")
    assert len(list(tmp_path.glob("out/**/*.json"))) == 3
    for name in ("a.jpg", "more/a.jpg", "own.jpg"):
        assert np.array_equal(
            [thing["box"] for thing in read(tmp_path / f"out/{name}.json")["objects"]], np.divide(CORNERS, 2)
        )


def test_the_format_of_given_boxes_can_be_declared(photo, tmp_path):
    photo.save(tmp_path / "a.jpg")
    document = read(write_boxes(tmp_path / "boxes.json", ["a.jpg"]))
    for annotation, corners in zip(document["annotations"], CORNERS, strict=True):
        annotation["bbox"] = corners
    (tmp_path / "boxes.json").write_text(json.dumps(document))
    command = ["predict", "--set", "DATASETS.BOX_FORMAT", "xyxy", "--draw", 0, "--output", tmp_path, tmp_path]
    nicest(*command).refused("DATASETS.BOX_FORMAT", "--boxes")
    nicest(*command, "--boxes", tmp_path / "boxes.json").succeeded()
    assert [thing["box"] for thing in read(tmp_path / "a.jpg.json")["objects"]] == CORNERS


def test_given_boxes_come_back_unchanged(finished, finder, photo, tmp_path):
    photo.save(tmp_path / "a.jpg")
    given = write_boxes(tmp_path / "boxes.json", [f"{tmp_path.name}\\a.jpg"], photo.size)
    for checkpoint in (finder, finished / "nist/model.safetensors"):
        predict(checkpoint, tmp_path, tmp_path / "a.jpg", boxes=given).succeeded()
        graph = read(tmp_path / "a.jpg.json")
        assert [thing["box"] for thing in graph["objects"]] == CORNERS
        assert len({(relation["subject"], relation["object"]) for relation in graph["relations"]}) == 6
    assert {thing["label"] for thing in graph["objects"]} == {"dog"}
    write_boxes(given, ["a.jpg"], label="yak")
    assert "'yak'" in predict(checkpoint, tmp_path, tmp_path / "a.jpg", boxes=given).succeeded().err
    graph = api.Predictor(checkpoint)(photo, CORNERS, ["dog", "yak", "cat"])
    assert [thing["box"] for thing in graph.objects] == CORNERS and graph.objects[1]["label"] == "yak"
    assert {(relation["subject"], relation["object"]) for relation in graph.relations} == {(0, 2), (2, 0)}
    write_boxes(given, ["b.jpg"])
    predict(checkpoint, tmp_path, tmp_path / "a.jpg", boxes=given).refused("none of the images", "b.jpg")


def test_a_detectors_results_use_the_training_files_ids(scenes, photo, tmp_path):
    data = copy_of(scenes, tmp_path)
    with editing(data, "train") as document:
        for entry, key in [(c, "id") for c in document["categories"]] + [
            (a, "category_id") for a in document["annotations"]
        ]:
            entry[key] *= 10
    train(data, tmp_path).succeeded()
    photos = [tmp_path / "007.jpg", tmp_path / "8.jpg"]
    for file in photos:
        photo.save(file)
    (tmp_path / "found.json").write_text(
        json.dumps([{"image_id": 7, "category_id": 20, "bbox": BOXES[0], "score": 0.5}])
    )
    predict(
        tmp_path / "baseline/model.safetensors", tmp_path, *photos, boxes=tmp_path / "found.json", draw=5
    ).succeeded()
    assert read(tmp_path / "007.jpg.json") == {
        "objects": [{"box": CORNERS[0], "label": "dog", "score": 0.5}],
        "relations": [],
    }
    assert read(tmp_path / "8.jpg.json") == {"objects": [], "relations": []}


def test_a_bad_image_or_a_kill_costs_no_other_result(finder, photo, tmp_path, monkeypatch):
    for name in "abc":
        photo.save(tmp_path / f"{name}.jpg")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:500])
    predict(finder, tmp_path / "all", tmp_path).refused("b.jpg", "1 of 3")
    assert sorted(file.name for file in (tmp_path / "all").iterdir()) == ["a.jpg.json", "c.jpg.json"]

    monkeypatch.setattr(graph_picture, "_draw_graph", Mock(side_effect=KeyboardInterrupt))
    assert predict(finder, tmp_path / "cut", tmp_path, draw=1).code == 130
    assert read(tmp_path / "cut/a.jpg.json") == read(tmp_path / "all/a.jpg.json")


def test_images_that_would_overwrite_each_other_are_refused(finder, drawn, tmp_path):
    predict(finder, tmp_path, drawn / "test/204.jpg", shutil.copy(drawn / "test/204.jpg", tmp_path)).refused("204.jpg")
    predict(finder, tmp_path, tmp_path / "absent").refused("absent")


def test_the_references_checkpoints_predict_with_vgs_names(reference, tmp_path):
    checkpoint, image = reference / "motifs/model_final.pth", min((reference / "vg").rglob("*.jpg"))
    with pytest.raises(UserError, match="--names"):
        api.Predictor(checkpoint)
    names = next((reference / "vg").glob("*dicts*"))
    graph = api.Predictor(checkpoint, names=names)(image, CORNERS, list(read(names)["label_to_idx"])[:3])
    assert len(graph.relations) == 6 and graph.relations[0]["predicate"] in read(names)["predicate_to_idx"]


def test_boxes_that_fit_only_some_images(finished, scenes, tmp_path):
    checkpoint, data = finished / "baseline/model.safetensors", copy_of(scenes, tmp_path)
    shutil.copy(data / "train/0.jpg", data / "test")
    predict(checkpoint, tmp_path / "a", data / "test", boxes=data / "test/_annotations.coco.json").refused(
        "0.jpg", "1 of 13"
    )
    assert len(list(tmp_path.glob("a/*.json"))) == 12
    other_ids = [{"image_id": number, "category_id": 1, "bbox": BOXES[0]} for number in range(79, 92)]
    (tmp_path / "found.json").write_text(json.dumps(other_ids))
    run = predict(checkpoint, tmp_path / "b", data / "test", boxes=tmp_path / "found.json").succeeded()
    assert "13 images, of which 12 have no box" in run.out
    (tmp_path / "found.json").write_text(json.dumps(other_ids[1:]))
    predict(checkpoint, tmp_path / "c", data / "test", boxes=tmp_path / "found.json").refused("none of the images")
