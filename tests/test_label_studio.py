"""Label Studio's JSON export as a data set, and the tasks that predict writes for it."""

import json
import shutil
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import copy_of, load_dataset, nicest, read, run_tiny, train
from PIL import Image, ImageOps

from nicest.build.data import pooled
from sgg.data.images import read_image
from sgg.data.readers.coco import FILE_NAME
from sgg.evaluation.graphs import SceneGraph

SIZE = {"original_width": 200, "original_height": 100, "to_name": "image"}


def box(region, name, x=10, y=20, width=30, height=40, **more):
    value = {"x": x, "y": y, "width": width, "height": height, "rectanglelabels": [name], **more}
    return {"id": region, "type": "rectanglelabels", "value": value, **SIZE}


def arrow(subject, object_, *labels, direction="right"):
    return {"type": "relation", "from_id": subject, "to_id": object_, "direction": direction, "labels": list(labels)}


def annotation(*results, day=1, **more):
    return {"id": day, "completed_by": 7, "result": list(results), "updated_at": f"2025-01-0{day}T10:00:00Z", **more}


def riding(predicate="riding", **more):
    return annotation(box("a", "person"), box("b", "horse", x=50), arrow("a", "b", predicate), **more)


def task(number, *annotations, address=None):
    data = {"image": address or f"/data/local-files/?d=photos/{number}.jpg"}
    return {"id": number, "annotations": list(annotations), "predictions": [], "data": data}


def export(folder, *tasks, name="project-1.json"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(json.dumps(tasks))
    return folder


def images_of(folder):
    """All splits' images by id."""
    return {str(image.image_ids[0]): image for image in pooled(load_dataset(folder)).chunks(1)}


def triplets_of(folder):
    return {key: SceneGraph.annotated(image).triplets() for key, image in images_of(folder).items()}


def submitted_as_proposed(output):
    tasks = read(output / "tasks.json")
    accepted = [
        one | {"id": number, "annotations": [annotation(*one["predictions"][0]["result"])]}
        for number, one in enumerate(tasks, 1)
    ]
    return export(output, *accepted)


def test_arrows_point_either_way_or_both_and_have_any_number_of_predicates(tmp_path):
    results = [box("a", "man"), box("b", "dog"), box("c", "hat")]
    arrows = [arrow("a", "b", "feeds", "pets"), arrow("a", "c", "on", direction="left"), arrow("c", "b")]
    export(tmp_path, task(1, annotation(*arrows, *results, arrow("b", "c", "near", direction="bi"))))
    assert triplets_of(tmp_path)["1"] == [
        ("man", "feeds", "dog"),
        ("man", "pets", "dog"),
        ("hat", "on", "man"),
        ("dog", "near", "hat"),
        ("hat", "near", "dog"),
    ]
    assert "relations without a predicate: 1" in nicest("check_data", tmp_path).succeeded().err


def test_regions_of_any_shape_become_the_boxes_around_them_in_pixels(tmp_path):
    def region(key, kind, **value):
        return {"id": key, "type": kind, "value": value, **SIZE}

    place = {"x": 10, "y": 20, "width": 30, "height": 40}
    results = [
        box("a", "plain"),
        box("b", "turned", x=50, rotation=90),
        region("c", "rectangle", **place),
        region("c", "labels", **place, labels=["named apart"]),
        region("d", "polygonlabels", points=[[10, 50], [30, 10], [40, 60]], polygonlabels=["polygon"]),
        region("e", "ellipselabels", x=50, y=50, radiusX=10, radiusY=5, rotation=90, ellipselabels=["ellipse"]),
        region("f", "keypointlabels", x=5, y=5, width=0.3, keypointlabels=["point"]),
        region("g", "rectangle", **place),
        {"id": "h", "type": "choices", "value": {"choices": ["outdoors"]}},
    ]
    export(tmp_path, task(1, annotation(*results, arrow("a", "b", "on"), arrow("a", "f", "on"))))
    graph = SceneGraph.annotated(images_of(tmp_path)["1"])
    assert {thing["label"]: thing["box"] for thing in graph.objects} == {
        "plain": [20, 20, 80, 60],
        "turned": [60, 20, 100, 80],
        "named apart": [20, 20, 80, 60],
        "polygon": [20, 10, 80, 60],
        "ellipse": [95, 30, 105, 70],
    }
    assert "have no class: 2; relations of such regions: 1" in nicest("check_data", tmp_path).err


def test_a_photo_has_its_ground_truth_or_else_its_last_annotation_in_any_export(tmp_path):
    unopened = task(4) | {"predictions": [riding()], "drafts": [riding()]}
    first = [
        task(1, riding("last", day=2), riding("first"), riding("cancelled", day=3, was_cancelled=True)),
        task(2, riding("truth", ground_truth=True), riding("last", day=2)),
        task(3, riding("skipped", was_cancelled=True)),
        unopened,
    ]
    export(tmp_path, *first, task(5, riding("corrected", day=2)), name="a.json")
    export(tmp_path, *first, task(5, riding("old")) | {"created_at": "2024-12-31T10:00:00Z"}, name="b.json")
    assert {key: one[0][1] for key, one in triplets_of(tmp_path).items()} == {
        "1": "last",
        "2": "truth",
        "5": "corrected",
    }
    assert "photo: 3; tasks that were skipped or not submitted: 2" in nicest("check_data", tmp_path).succeeded().err


@pytest.mark.parametrize("earlier", ["a.json", "z.json"])
def test_an_earlier_export_brings_nothing_back_that_a_task_has_lost_since(tmp_path, earlier):
    before = [
        task(1, riding("unmarked", ground_truth=True)),
        task(2, riding("kept"), riding("deleted", day=2)),
        task(3, riding("skipped")),
    ]
    after = [task(1, riding("corrected")), task(2, riding("kept")), task(3, riding("skipped", was_cancelled=True))]
    export(tmp_path, *before, name=earlier)
    export(tmp_path, *(one | {"updated_at": "2025-01-03T10:00:00Z"} for one in after))
    assert {key: one[0][1] for key, one in triplets_of(tmp_path).items()} == {"1": "corrected", "2": "kept"}


@pytest.mark.parametrize(
    ("address", "file"),
    [
        ("/data/upload/3/0a1b2c3d-my_dog_1.png", "images/my dog (1).png"),
        ("/data/upload/3/0a1b2c3d-a.png", "upload/3/0a1b2c3d-a.png"),
        ("/data/local-files/?d=sets/video2/a.png", "video2/a.png"),
        ("http://localhost:8080/data/local-files/?d=photos%5Ccaf%C3%A9%20%2B.png", "renamed/café +.png"),
        ("s3://bucket/video2/a.png", "video2/a.png"),
    ],
)
def test_a_photo_is_found_in_the_folder_by_its_address(tmp_path, address, file):
    for name in (file, "video1/a.png", "video3/a.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.new("RGB", (200, 100)).save(tmp_path / name)
    export(tmp_path, task(1, riding()) | {"data": {"photo": address, "note": "sunny"}})
    assert images_of(tmp_path)["1"].path(0) == tmp_path / file


def test_what_could_be_misread_is_refused(tmp_path):
    uploads = [task(number, riding(), address=f"/data/upload/1/0000000{number}-a.png") for number in (1, 2)]
    nicest("check_data", export(tmp_path, *uploads)).succeeded()
    Image.new("RGB", (200, 100)).save(tmp_path / "a.png")
    nicest("check_data", tmp_path).refused("task 2", "another task's", "upload folder")
    nicest("check_data", export(tmp_path, task(1), task(2))).refused("press Submit")
    nicest("check_data", export(tmp_path, {"image": "a.png", "annotation_id": 1})).refused("JSON-MIN")
    elsewhere = annotation(box("a", "dog"), box("b", "dog") | {"to_name": "other"})
    nicest("check_data", export(tmp_path, task(9, elsewhere))).refused("task 9", "several photos")


def test_a_photo_stays_in_its_split_as_more_are_labelled(tmp_path):
    few, many = (load_dataset(export(tmp_path, *(task(n, riding()) for n in range(count)))) for count in (40, 200))
    assert 30 <= len(many.test) <= 50 and len(few.val)
    assert set(few.test.image_ids) == {key for key in many.test.image_ids if int(key) < 40}
    two = load_dataset(export(tmp_path, task(1, riding()), task(2, riding())))
    assert len(two.train) == len(two.test) == 1
    assert "--skip-test" in nicest("check_data", tmp_path, "DATASETS.TEST_SHARE", 0).succeeded().out


def test_exports_in_folders_are_those_splits_and_yield_to_a_converted_copy(scenes, tmp_path):
    export(tmp_path / "own/train", *(task(number, riding()) for number in range(9)))
    export(tmp_path / "own/test", task(20, riding("feeding")))
    data = load_dataset(tmp_path / "own")
    assert data.test.image_ids.tolist() == ["20"] and len(data.train) + len(data.val) == 9
    assert len(load_dataset(export(copy_of(scenes, tmp_path), task(1, riding()))).train) == 60


def test_tasks_come_back_as_a_data_set_that_trains_and_is_cleaned(finished, scenes, tmp_path):
    flags = ["--checkpoint", finished / "baseline/model.safetensors", "--boxes", scenes / "train" / FILE_NAME]
    run = nicest("predict", *flags, "--format", "label-studio", "--output", tmp_path / "tasks", scenes / "train")
    assert f"DOCUMENT_ROOT={scenes} " in run.succeeded().out and f"the path {scenes / 'train'}," in run.out
    assert all(
        (scenes / unquote(one["data"]["image"].partition("?d=")[2])).is_file()
        for one in read(tmp_path / "tasks/tasks.json")
    )
    folder = submitted_as_proposed(tmp_path / "tasks")
    given = {image.path(0): image for image in load_dataset(scenes).train.chunks(1)}
    for image in images_of(folder).values():
        source = given.pop(image.path(0))
        ours, theirs = (boxes[np.lexsort(boxes.round().T)] for boxes in (image.boxes, source.boxes))
        assert ours == pytest.approx(theirs, abs=0.02)
        assert set(SceneGraph.annotated(source).triplets()) <= set(SceneGraph.annotated(image).triplets())
    assert not given
    train(folder, tmp_path / "run").succeeded()
    assert read(tmp_path / "run/results.json")["baseline"]["R@100"] > 0
    run_tiny("clean_labels", folder, tmp_path / "cleaning", {"CLEANING.METHOD": "judge"}).succeeded()
    cleaned = shutil.move(tmp_path / "cleaning/cleaned", tmp_path / "cleaning/moved")
    assert SceneGraph.annotated(load_dataset(cleaned).test) == SceneGraph.annotated(load_dataset(folder).test)
    assert {image["annotator"] for image in read(cleaned / "train" / FILE_NAME)["images"]} == {7}


@pytest.mark.parametrize("upright", [False, True])
def test_boxes_stay_on_their_objects_whatever_the_exif_orientation(tmp_path, upright):
    (photos := tmp_path / "photos").mkdir()
    document = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "dog"}], "ignore_exif": not upright}
    for orientation in range(1, 9):
        picture, exif = Image.new("L", (60, 40)), Image.Exif()
        picture.paste(255, (5, 10, 25, 20))
        exif[0x0112] = orientation
        picture.save(file := photos / f"{orientation}.png", exif=exif)
        seen = ImageOps.exif_transpose(Image.open(file)) if upright else picture
        document["images"] += [{"id": orientation, "file_name": file.name, "width": seen.width, "height": seen.height}]
        document["annotations"] += [{"image_id": orientation, "category_id": 1, "bbox": seen.getbbox()}]
    (tmp_path / "boxes.json").write_text(json.dumps(document | {"box_format": "xyxy"}))
    flags = ["--boxes", tmp_path / "boxes.json", "--format", "label-studio", "--output", tmp_path / "out"]
    nicest("predict", *flags, photos).succeeded()
    images = images_of(submitted_as_proposed(tmp_path / "out")).values()
    assert len(images) == 8
    for image in images:
        shown = ImageOps.exif_transpose(Image.open(image.path(0)))
        assert np.array_equal(image.boxes[0], shown.getbbox()) and read_image(image, 0).getbbox() == shown.getbbox()


def proposed_for(folder, files, boxes=()):
    """The run of predict on these files of `folder`, each with the same `boxes` by name."""
    document = {
        "images": [{"id": file, "file_name": file} for file in files],
        "categories": [{"id": name, "name": name} for name in ("person", "hat", "shirt")],
        "annotations": [{"image_id": file, "category_id": name, "bbox": box} for file in files for name, box in boxes],
    }
    (folder / "boxes.json").write_text(json.dumps(document))
    flags = ["--boxes", folder / "boxes.json", "--format", "label-studio", "--output", folder]
    return nicest("predict", *flags, folder).succeeded()


def test_smaller_boxes_come_first_so_that_they_can_be_clicked(tmp_path):
    Image.new("RGB", (200, 200)).save(tmp_path / "a.png")
    boxes = [("person", [50, 10, 80, 180]), ("hat", [70, 10, 40, 20]), ("shirt", [55, 50, 70, 60])]
    proposed_for(tmp_path, ["a.png"], boxes)
    results = read(tmp_path / "tasks.json")[0]["predictions"][0]["result"]
    assert [one["value"]["rectanglelabels"] for one in results[:3]] == [["hat"], ["shirt"], ["person"]]
    assert ("person", "wearing", "hat") in triplets_of(submitted_as_proposed(tmp_path))["1"]


def test_photos_that_a_browser_would_not_show_upright_are_named(tmp_path):
    files = {"scan.tif": 1, "turned.webp": 3, "plain.webp": 1, "turned.jpg": 6}
    for file, orientation in files.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.new("RGB", (60, 40)).save(tmp_path / file, exif=exif)
    assert "may not show scan.tif, turned.webp, or not upright" in proposed_for(tmp_path, files).err


def test_the_config_offers_names_as_text(finished, tmp_path):
    Image.new("RGB", (60, 40)).save(tmp_path / "a.png")
    names = ['"/><Style>', "R&D", "$price", "犬"]
    document = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [], "rel_categories": names}
    document["categories"] = [{"id": number, "name": name} for number, name in enumerate(names)]
    (tmp_path / "boxes.json").write_text(json.dumps(document))
    flags = ["--boxes", tmp_path / "boxes.json", "--format", "label-studio", "--output", tmp_path]
    nicest("predict", *flags, tmp_path).succeeded()
    config = ElementTree.parse(tmp_path / "config.xml")
    assert {one.get("alias", one.get("value")) for one in config.iter("Label")} == set(names)
    assert "$price" not in [one.get("value") for one in config.iter("Label")]
    assert {*names, "riding"} <= {one.get("value") for one in config.iter("Relation")}


def test_ones_own_predicates_are_all_that_is_proposed_and_offered(scenes, finished, tmp_path):
    given = read(scenes / "test" / FILE_NAME)
    (tmp_path / "boxes.json").write_text(json.dumps({key: given[key] for key in given if not key.startswith("rel_")}))
    flags = ["--checkpoint", finished / "baseline/model.safetensors", "--boxes", tmp_path / "boxes.json"]
    flags += ["--predicates", "under, riding", "--format", "label-studio", "--output", tmp_path]
    nicest("predict", *flags, scenes / "test").succeeded()
    assert [one.get("value") for one in ElementTree.parse(tmp_path / "config.xml").iter("Relation")] == [
        "riding",
        "under",
    ]
    proposed = {name for triplets in triplets_of(submitted_as_proposed(tmp_path)).values() for _, name, _ in triplets}
    assert proposed and proposed <= {"riding", "under"}
