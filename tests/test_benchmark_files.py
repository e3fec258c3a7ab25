"""VG150's and GQA200's own files, and the reference's checkpoint files."""

import json
import logging
import pickle
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from helpers import SHARED, Touches, copy_of, editing, load_dataset, nicest, read, train, with_detector
from PIL import Image

from nicest.compat.checkpoints import read_weights
from sgg.data.images import images_fingerprint, read_image
from sgg.data.readers.coco import read_coco, write_coco
from sgg.evaluation.graphs import SceneGraph


@pytest.fixture
def vg(tmp_path):
    return write_vg(tmp_path / "vg")


def write_vg(folder):
    """Four training images, the last without relations, and one test image. No attributes."""
    ids = [1590, 1591, 1593, 1594, 1595]
    (folder / "VG_100K").mkdir(parents=True)
    for image_id in ids:
        Image.new("RGB", (512, 384), (image_id % 7 * 30, 0, 0)).save(folder / f"VG_100K/{image_id}.jpg")
    listed = [
        {"image_id": image_id, "width": 1024, "height": 768, "flickr_id": None} for image_id in sorted([*ids, 1592])
    ]
    (folder / "image_data.json").write_text(json.dumps(listed))
    names = {"label_to_idx": {"man": 2, "hat": 1}, "predicate_to_idx": {"on": 1, "wearing": 2}}
    (folder / "VG-SGG-dicts.json").write_text(json.dumps(names))
    with h5py.File(folder / "VG-SGG.h5", "w") as file:
        file["split"] = [0, 0, 0, 0, 2]
        file["img_to_first_box"], file["img_to_last_box"] = np.arange(0, 10, 2), np.arange(1, 10, 2)
        file["img_to_first_rel"] = file["img_to_last_rel"] = [0, 1, 2, -1, 3]
        file["boxes_1024"], file["labels"] = [[512, 256, 512, 256], [100, 100, 51, 51]] * 5, [[2], [1]] * 5
        file["relationships"], file["predicates"] = [[0, 1], [2, 3], [4, 5], [9, 8]], [[2], [2], [2], [1]]
    return folder


def test_visual_genome(vg):
    data = load_dataset(vg, 1)
    assert [data[split].image_ids.tolist() for split in ("train", "val", "test")] == [
        ["1591", "1593"],
        ["1590"],
        ["1595"],
    ]
    assert data.test.boxes.tolist() == [[128, 64, 384, 192], [37, 37, 62.5, 62.5]]  # by the files' real size
    assert data.test.relations.pairs.tolist() == [[1, 0]]
    assert data.vocabulary.classes[1:] == ("hat", "man")
    assert load_dataset(vg, 1, for_detector=True).train.image_ids.tolist() == ["1591", "1593", "1594"]


def test_images_in_one_folder_or_two(vg):
    merged = load_dataset(vg, 1).test
    (vg / "VG_100K_2").mkdir()
    (vg / "VG_100K/1595.jpg").rename(vg / "VG_100K_2/1595.jpg")
    apart = load_dataset(vg, 1).test
    assert apart.fingerprint == merged.fingerprint and apart.path(0).exists()


def test_a_missing_image_stops_only_runs_that_read_pixels(vg, tmp_path):
    (vg / "VG_100K/1591.jpg").unlink()
    assert len(load_dataset(vg, 1).train) == 2
    train(vg, tmp_path / "out").succeeded()
    with_detector("train_net", vg, tmp_path / "out", {"MODEL.RELATION_ON": False}).refused("1591.jpg")


@pytest.mark.parametrize(
    ("array", "value", "words"),
    [
        ("relationships", [0, 5], ["image 1590", "box"]),
        ("labels", 3, ["image 1590", "class"]),
        ("predicates", 0, ["predicate"]),
    ],
)
def test_ids_that_point_nowhere_are_refused(vg, tmp_path, array, value, words):
    with h5py.File(vg / "VG-SGG.h5", "r+") as file:
        file[array][0] = value
    train(vg, tmp_path / "out").refused("VG-SGG.h5", *words)


def test_all_the_files_that_a_download_lacks_are_named(vg):
    (vg / "VG-SGG-dicts.json").unlink()
    (vg / "image_data.json").unlink()
    nicest("check_data", vg).refused("VG-SGG-dicts-with-attri.json and image_data.json", "docs/visual-genome.md")


@pytest.mark.parametrize("name", ["VG-SGG.h5", "VG-SGG-dicts.json", "image_data.json"])
def test_damaged_files_are_refused(vg, tmp_path, name):
    (vg / name).write_bytes((vg / name).read_bytes()[:60])
    train(vg, tmp_path / "out").refused(name)


def test_pixels_are_turned_upright_unless_they_were_labelled_as_stored(vg):
    exif = Image.Exif()
    exif[0x0112] = 6
    for stored in [(384, 512), (512, 384)]:
        split = load_dataset(vg, 1).test
        Image.new("L", stored).save(split.path(0), exif=exif)
        assert read_image(split, 0).size == (512, 384)
        Image.new("RGB", (512, 384)).save(split.path(0))


def test_a_half_turn_is_ignored_as_the_benchmarks_do_and_applied_in_the_coco_form(vg, tmp_path):
    exif, stored = Image.Exif(), Image.new("L", (512, 384))
    exif[0x0112] = 3
    stored.paste(255, (0, 0, 64, 64))
    (write_gqa(tmp_path) / "images").mkdir()
    for folder in (vg, tmp_path):
        split = load_dataset(folder).test
        stored.save(split.path(0), exif=exif)
        write_coco(tmp_path / "export.json", split)
        plain = replace(split, ignores_exif=False)
        corners = [
            read_image(one, 0).getpixel((9, 9)) for one in (split, read_coco(tmp_path / "export.json")[0], plain)
        ]
        assert corners == [(255, 255, 255), (255, 255, 255), (0, 0, 0)]
        assert images_fingerprint(split) != images_fingerprint(plain)


def write_own_h5(folder, predicates, size=(640, 480), **columns):
    """Another set in VG150's layout, with ids from 1590 and one relation an image. The last two images are tested."""
    rows = np.arange(len(predicates))
    listed = [{"image_id": 1590 + row, "width": size[0], "height": size[1]} for row in rows.tolist()]
    (folder / "image_data.json").write_text(json.dumps(listed))
    names = {"label_to_idx": {"cup": 1, "desk": 2}, "predicate_to_idx": {"on": 1, "near": 2}}
    (folder / "VG-SGG-dicts.json").write_text(json.dumps(names))
    arrays = {"split": [0] * (len(rows) - 2) + [2, 2], "predicates": np.array(predicates)[:, None]}
    arrays |= {"boxes_1024": [[256, 128, 128, 128], [256, 512, 256, 256]] * len(rows), "labels": [[1], [2]] * len(rows)}
    arrays |= {"img_to_first_box": 2 * rows, "img_to_last_box": 2 * rows + 1, "img_to_first_rel": rows}
    arrays |= {"img_to_last_rel": rows, "relationships": np.arange(2 * len(rows)).reshape(-1, 2)}
    with h5py.File(folder / "VG-SGG.h5", "w") as file:
        file.update(arrays | columns)
    return folder


def ids_of(data):
    return [[int(name) - 1590 for name in data[split].image_ids] for split in ("train", "val", "test")]


def test_an_h5_file_that_marks_its_validation_images(tmp_path):
    assert ids_of(load_dataset(write_own_h5(tmp_path, [1] * 5, split=[0, 0, 1, 2, 1]))) == [[0, 1], [2, 4], [3]]
    write_own_h5(tmp_path, [1] * 5, split_rel=[1, 0, -2, 0, 2])
    assert ids_of(load_dataset(tmp_path)) == [[1, 3], [0], [4]]
    assert "1 images are left out" in nicest("check_data", tmp_path).succeeded().err


def test_another_h5_set_validates_on_its_first_images_unless_it_is_sorted(tmp_path):
    assert ids_of(load_dataset(write_own_h5(tmp_path, [1, 2] * 21)))[1] == [0, 1, 2, 3]
    data = load_dataset(write_own_h5(tmp_path, [2] * 4 + [1] * 38))
    assert len(data.val) == 4 and (data.train.relations.predicates == 2).sum() >= 3


def test_another_h5_set_keeps_image_1592_and_the_frame_of_its_boxes(tmp_path):
    (write_own_h5(tmp_path, [1] * 4, size=(480, 640)) / "images").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (640, 480)).save(tmp_path / "images/1592.jpg", exif=exif)
    Image.new("L", (256, 256)).save(tmp_path / "images/1593.jpg")
    test = load_dataset(tmp_path).test
    assert test.sizes.tolist() == [[480, 640]] * 2 and test.boxes[::2].tolist() == [[120, 40, 200, 120]] * 2
    assert read_image(test, 0).size == (480, 640)

    listed = read(tmp_path / "image_data.json")
    (tmp_path / "image_data.json").write_text(json.dumps([*listed, listed[0] | {"image_id": 9}]))
    nicest("check_data", tmp_path).refused("image_data.json", "5 usable images")


def test_files_of_the_h5_layout_that_disagree(tmp_path):
    write_own_h5(tmp_path, [1] * 40, size=(640, 200))
    nicest("check_data", tmp_path).refused("VG-SGG.h5", "do not fit", "in its order", "BOX_FORMAT to cxcywh")
    nicest("check_data", tmp_path, "DATASETS.BOX_FORMAT", "cxcywh").succeeded()
    names = read(write_own_h5(tmp_path, [1] * 4) / "VG-SGG-dicts.json") | {"idx_to_label": {"1": "desk", "2": "cup"}}
    (tmp_path / "VG-SGG-dicts.json").write_text(json.dumps(names))
    nicest("check_data", tmp_path).refused("VG-SGG-dicts.json", "'cup'", "idx_to_label")


def test_h5_boxes_in_other_coordinates_get_advice_that_works(tmp_path):
    corners = np.array([[1200.0, 300, 1500, 620], [1100, 560, 1900, 980]] * 4)
    write_own_h5(tmp_path, [1] * 4, (2048, 1024), boxes_1024=corners)
    nicest("check_data", tmp_path).refused("VG-SGG.h5", "centre and size", "a longer side of 1,024")
    advised = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]) * 1024 / 2048
    write_own_h5(tmp_path, [1] * 4, (2048, 1024), boxes_1024=advised)
    assert load_dataset(tmp_path).test.boxes.tolist() == corners[:4].tolist()


def write_rel_json(folder, names=("__background__", "on", "near")):
    """Each image's annotations are listed apart, and by falling id."""
    folder.mkdir(exist_ok=True)
    triplets = {"rel_categories": names}
    for split, ids in {"train": [1, 2], "val": [3], "test": [4, 5]}.items():
        images = [{"id": image, "file_name": f"{image}.jpg", "width": 99, "height": 99} for image in ids]
        boxes = [
            {"id": 100 - 10 * place - image, "image_id": image, "category_id": place, "bbox": [place, image, 9, 9]}
            for place in range(3)
            for image in ids
        ]
        classes = [{"id": place, "name": name} for place, name in enumerate(["cup", "desk", "lamp"])]
        document = {"images": images, "annotations": boxes, "categories": classes}
        (folder / f"{split}.json").write_text(json.dumps(document))
        triplets[split] = {image: [[2, 0, names.index("on")], [0, 1, names.index("near")]] for image in ids}
    (folder / "rel.json").write_text(json.dumps(triplets))
    return folder


@pytest.mark.parametrize("names", [("__background__", "on", "near"), ("on", "near")])
def test_rel_json(tmp_path, names):
    data = load_dataset(write_rel_json(tmp_path, names))
    assert [len(data.train), len(data.val), data.test.path(1)] == [2, 1, tmp_path / "images/5.jpg"]
    graph = SceneGraph.annotated(data.test.select(np.array([1])))
    assert graph.triplets() == [("lamp", "on", "cup"), ("cup", "near", "desk")]
    assert graph.objects[2]["box"] == [2, 5, 11, 14]


@pytest.mark.parametrize(
    ("test", "words"),
    [({4: [[0, 3, 1]]}, "image 4 names a box"), ({9: []}, "none of the images"), ({4: [[0, 1, 0]], 5: []}, "id 0")],
)
def test_rel_json_that_points_nowhere(tmp_path, test, words):
    (tmp_path / "rel.json").write_text(json.dumps(read(write_rel_json(tmp_path) / "rel.json") | {"test": test}))
    nicest("check_data", tmp_path).refused("test.json", "rel.json", words)


def test_rel_json_need_not_list_an_image_or_a_split_without_triplets(tmp_path):
    triplets = read(write_rel_json(tmp_path) / "rel.json")
    del triplets["test"]["4"], triplets["val"]
    (tmp_path / "rel.json").write_text(json.dumps(triplets))
    data = load_dataset(tmp_path)
    assert (data.val.relation_counts.tolist(), data.test.relation_counts.tolist()) == ([0], [0, 2])


def test_an_unknown_layout_gets_the_list_of_the_known_ones(tmp_path):
    nicest("check_data", tmp_path).refused("COCO", "VG150", "GQA200", "rel.json")


def test_plain_coco_trains_a_detector(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    shutil.rmtree(data / "val")
    for split in ("train", "test"):
        with editing(data, split) as document:
            del document["rel_categories"], document["rel_annotations"]
            document["annotations"][0]["iscrowd"] = 1
    plain = load_dataset(data)
    assert (len(plain.val), len(plain.test.labels)) == (6, len(load_dataset(scenes).test.labels) - 1)
    assert "only a detector" in nicest("check_data", data).succeeded().out
    screen = nicest("check_data", data, "FEATURES.MODE", "none").succeeded().out
    assert "A detector needs the images" in screen and "configs/boxes" not in screen
    settings = {"MODEL.RELATION_ON": False, "SOLVER.MAX_ITER": 1, "GROUPS.HEAD": "on"}
    assert "mAP" in with_detector("train_net", data, tmp_path / "out", settings).succeeded().out
    train(data, tmp_path / "out").refused("no relation")


def gqa_split(names):
    columns = {"img_info_all": {"width": 50, "height": 40}, "gt_boxes_all": [[1, 2, 30, 20], [5, 5, 9, 9]]}
    columns |= {"gt_classes_all": [2, 1], "relationships_all": [[1, 0, 1]]}
    return {"filenames_all": names, **{key: [value] * len(names) for key, value in columns.items()}}


def write_gqa(folder):
    folder.mkdir(exist_ok=True)
    names = {"ind_to_classes": ["__background__", "hat", "man"], "ind_to_predicates": ["__background__", "on"]}
    files = {"ID_Info": names, "Train": gqa_split(["1.jpg", "2.jpg"]), "Test": gqa_split(["3.jpg", "2315749.jpg"])}
    files["Test"]["gt_boxes_all"][1] = [[0, 0, 0, 0]] * 2
    for name, content in files.items():
        (folder / f"GQA_200_{name}.json").write_text(json.dumps(content))
    return folder


def test_gqa(tmp_path):
    data = load_dataset(write_gqa(tmp_path))
    assert [data[split].image_ids.tolist() for split in ("train", "val", "test")] == [["1"], ["2"], ["3"]]
    assert (data.test.boxes[0].tolist(), data.test.path(0)) == ([1, 2, 30, 20], tmp_path / "images/3.jpg")
    (tmp_path / "GQA_200_Train.json").unlink()
    assert load_dataset(tmp_path).test.fingerprint == data.test.fingerprint
    (tmp_path / "GQA_200_Test.json").unlink()
    train(tmp_path, tmp_path / "out").refused("GQA_200_Train.json")


def test_the_real_gqa_test_file(reference, tmp_path):
    for path in (SHARED / "data/gqa200").iterdir():
        shutil.copyfile(path, tmp_path / path.name)
    (tmp_path / "GQA_200_Train.json").write_text(json.dumps(gqa_split(["1.jpg", "2.jpg"])))
    test, document = load_dataset(tmp_path).test, read(tmp_path / "GQA_200_Test.json")
    assert (len(test), len(test.vocabulary.classes), len(test.vocabulary.predicates)) == (8_208, 201, 101)
    assert len(test.relations) == 38_151 - len(document["relationships_all"][5_579])


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_with_trainer_state_opens(tmp_path, zipped):
    saved = {"model": {"module.a": torch.ones(2)}, "scheduler": {"logger": logging.getLogger("x")}, "iteration": 9}
    torch.save(saved, tmp_path / "model.pth", _use_new_zipfile_serialization=zipped)
    assert read_weights(tmp_path / "model.pth")["a"].tolist() == [1, 1]


def test_a_checkpoint_runs_no_code(scenes, tmp_path):
    torch.save({"model": Touches(tmp_path / "ran")}, tmp_path / "a.pth")
    (tmp_path / "b.pth").write_bytes(pickle.dumps(Touches(tmp_path / "ran"), protocol=2))
    (tmp_path / "c.pth").write_bytes((tmp_path / "a.pth").read_bytes()[:200])
    (tmp_path / "d.pth").write_bytes(b"")
    for name in ("a.pth", "b.pth", "c.pth", "d.pth"):
        with_detector("test_net", scenes, tmp_path, {"MODEL.WEIGHT": tmp_path / name}).refused(name)
    assert not (tmp_path / "ran").exists()


def test_without_a_checkpoint_nothing_is_scored(scenes, tmp_path):
    with_detector("test_net", scenes, tmp_path, {"MODEL.WEIGHT": "catalog://ImageNetPretrained/MSRA/R-50"}).refused(
        "no checkpoint"
    )


def test_unknown_data_set_names_are_refused(tmp_path):
    nicest("train_net", "OUTPUT_DIR", tmp_path, "DATASETS.TRAIN", '("coco_2017_train",)').refused("coco_2017_train")
