"""VRD, PSG, and Visual Genome's and GQA's own scene graphs, in the files that people download."""

import json

import pytest
from helpers import as_arguments, load_dataset, nicest, read, train
from PIL import Image

from nicest.build.data import read_data
from nicest.config import load_config
from sgg.data import documents
from sgg.evaluation.graphs import SceneGraph


def write(folder, files):
    for name, document in files.items():
        (folder / name).write_text(json.dumps(document))
    return folder


def triplets(split):
    return [SceneGraph.annotated(image).triplets() for image in split.chunks(1)]


def vrd_files(predicate=1):
    man, horse = {"category": 0, "bbox": [10, 50, 20, 40]}, {"category": 1, "bbox": [30, 70, 5, 90]}
    graph = [
        {"subject": man, "predicate": predicate, "object": horse},
        {"subject": horse, "predicate": 0, "object": man},
    ]
    return {
        "objects.json": ["person", "horse"],
        "predicates.json": ["under", "ride"],
        "annotations_train.json": {"a.jpg": graph, "b.jpg": graph[:1], "c.jpg": []},
        "annotations_test.json": {"d.jpg": graph},
        "train_image_metadata.json": {f"{name}.jpg": {"width": 100, "height": 80} for name in "abc"},
    }


def test_vrd(tmp_path):
    nicest("check_data", write(tmp_path, vrd_files())).refused("annotations_test.json", "d.jpg")
    (tmp_path / "sg_dataset/sg_test_images").mkdir(parents=True)
    Image.new("RGB", (120, 90)).save(tmp_path / "sg_dataset/sg_test_images/d.gif")
    test = load_dataset(tmp_path).test
    assert test.boxes.tolist() == [[20, 10, 40, 50], [5, 30, 90, 70]] and test.sizes.tolist() == [[120, 90]]
    assert triplets(test) == [[("person", "ride", "horse"), ("horse", "under", "person")]] and test.path(0).exists()
    train(tmp_path, tmp_path / "out", {"SOLVER.MAX_ITER": 1}).succeeded()
    nicest("check_data", write(tmp_path, vrd_files(predicate=-1))).refused("annotations_train.json", "-1")


def test_results_for_vrd_have_its_ids_from_zero(tmp_path):
    write(tmp_path, vrd_files() | {"test_image_metadata.json": {"d.jpg": {"width": 100, "height": 80}}})
    boxes = {1: [5, 30, 85, 40], 0: [20, 10, 20, 40]}
    found = [{"image_id": "d", "category_id": key, "bbox": box, "score": 0.9} for key, box in boxes.items()]
    write(tmp_path, {"found.json": found})
    screen = nicest("check_data", tmp_path, "DATASETS.DETECTIONS", tmp_path / "found.json").succeeded().out
    assert "match 100.0% of the 2 annotated objects" in screen

    train(tmp_path, tmp_path / "out", {"SOLVER.MAX_ITER": 1}).succeeded()
    Image.new("RGB", (100, 80)).save(tmp_path / "d.jpg")
    files = ["--checkpoint", tmp_path / "out/baseline/model.safetensors", "--boxes", tmp_path / "found.json"]
    nicest("predict", *files, "--draw", 0, "--output", tmp_path / "graphs", tmp_path / "d.jpg").succeeded()
    assert [thing["label"] for thing in read(tmp_path / "graphs/d.jpg.json")["objects"]] == ["horse", "person"]

    exported = documents.read_documents(load_dataset(tmp_path), {})["test"].contents
    assert exported["categories"] == [{"id": 0, "name": "person"}, {"id": 1, "name": "horse"}]


def test_vrd_with_corners_is_refused(tmp_path):
    files = vrd_files()
    thing = {"category": 0, "bbox": [50, 10, 60, 20]}
    files["annotations_train.json"] = {
        f"{name}.jpg": [{"subject": thing, "predicate": 0, "object": thing | {"category": 1}}] for name in "abc"
    }
    nicest("check_data", write(tmp_path, files)).refused("annotations_train.json", "top, bottom, left, right")


def test_a_split_file_needs_only_the_splits_that_are_used(scenes, tmp_path):
    source, ids = {"source": str(scenes)}, load_dataset(scenes).test.image_ids.tolist()
    assert (
        load_dataset(write(tmp_path, {"split.json": source | {"test": ids, "val": None}})).test.image_ids.tolist()
        == ids
    )
    assert not len(load_dataset(write(tmp_path, {"split.json": source | {"train": ids, "seeds": [-1]}})).test)
    write(tmp_path, {"split.json": source | {"train": ids[2:], "dev": ids[:2]}})
    nicest("check_data", tmp_path).refused("split.json", "dev")


def test_psg(tmp_path):
    things = [{"bbox": [1, 2, 30, 40], "category_id": 0}, {"bbox": [0, 35, 99, 79], "category_id": 2}]
    relations = {"1": [[0, 1, 1]], "2": [], "3": [[0, 1, 0], [0, 1, 1], [0, 1, 0]]}
    image = {"width": 100, "height": 80, "annotations": things}
    document = {
        "data": [
            image | {"image_id": key, "file_name": f"val2017/{key}.jpg", "relations": one}
            for key, one in relations.items()
        ],
        "thing_classes": ["person", "dog"],
        "stuff_classes": ["grass-merged"],
        "predicate_classes": ["over", "standing on"],
        "test_image_ids": ["2", "3"],
    }
    data = load_dataset(write(tmp_path, {"psg.json": document}))
    assert triplets(data.train) == [[("person", "standing on", "grass-merged")]]
    both = [("person", "over", "grass-merged"), ("person", "standing on", "grass-merged")]
    assert triplets(data.test) == [[], both] and data.test.boxes.tolist() == [thing["bbox"] for thing in things] * 2
    assert data.test.path(1) == tmp_path / "coco/val2017/3.jpg"
    assert data.class_ids == {0: 1, 1: 2, 2: 3}
    write(tmp_path, {"psg.json": document | {"test_image_ids": ["3", "9"]}})
    assert "lacks 1 of the images" in nicest("check_data", tmp_path).succeeded().err
    write(tmp_path, {"psg.json": document | {"test_image_ids": ["9"]}})
    nicest("check_data", tmp_path).refused("psg.json", 9)


# The last three images are tested on. "zebra" and "near" are common there alone.
GRAPHS = [(["Man", "hat", "tree"], [(0, "WEARING", 1), (0, "by", 2), (0, "by", 7)])] * 2
GRAPHS += [(["man", "hat"], [(0, "wearing ", 1), (1, "on", 0)])] * 4 + [(["man", "hat"], [(0, "by", 1)])]
GRAPHS += [(["zebra"] * 9 + ["man", "hat"], [(9, "wearing", 10)] + [(9, "near", 10)] * 9 + [(0, "on", 9)])] * 3


def box(place):
    return {"x": 3 * place, "y": 2, "w": 30, "h": 40}


def genome_files():
    graphs = [
        {
            "image_id": image,
            "objects": [box(n) | {"object_id": 50 + n, "names": [name, "other"]} for n, name in enumerate(names)],
            "relationships": [{"subject_id": 50 + s, "predicate": p, "object_id": 50 + o} for s, p, o in relations],
        }
        for image, (names, relations) in enumerate(GRAPHS)
    ]
    sizes = [{"image_id": image, "width": 100, "height": 80} for image in range(len(GRAPHS))]
    return {"scene_graphs.json": graphs, "image_data.json": sizes[::-1]}


def gqa_files():
    def graph(names, relations):
        objects = {
            str(n): box(n)
            | {"name": name, "relations": [{"name": p, "object": str(o)} for s, p, o in relations if s == n]}
            for n, name in enumerate(names)
        }
        return {"width": 100, "height": 80, "objects": objects}

    graphs = [(str(image), graph(*one)) for image, one in enumerate(GRAPHS)]
    return {"train_sceneGraphs.json": dict(graphs[:7]), "val_sceneGraphs.json": dict(graphs[7:])}


def loosely_typed_genome_files():
    files = genome_files()
    for graph in files["scene_graphs.json"][::2]:
        for thing in graph["objects"]:
            thing["names"] = thing["names"][0]
        for relation in graph["relationships"]:
            relation["subject_id"] = str(relation["subject_id"])
    return files


@pytest.mark.parametrize("files", [genome_files, loosely_typed_genome_files, gqa_files])
def test_scene_graphs_keep_the_commonest_names_of_train(tmp_path, files):
    settings = {"DATASETS.COMMONEST.CLASSES": 2, "DATASETS.COMMONEST.PREDICATES": 2, "DATASETS.NUM_VAL_IMAGES": 0}
    data = read_data(load_config(None, as_arguments(settings)), write(tmp_path, files()))
    assert (data.vocabulary.classes[1:], data.vocabulary.predicates[1:]) == (("hat", "man"), ("on", "wearing"))
    wearing = ("man", "wearing", "hat")
    assert triplets(data.train) == [[wearing]] * 2 + [[wearing, ("hat", "on", "man")]] * 4
    assert triplets(data.test) == [[wearing]] * 3 and data.test.boxes[:2].tolist() == [[27, 2, 57, 42], [30, 2, 60, 42]]
    assert "keep: 5 of 15 in train, 30 of 33 in test" in nicest("check_data", tmp_path, *as_arguments(settings)).out

    train(tmp_path, tmp_path / "out", settings | {"SOLVER.MAX_ITER": 1}).succeeded()
    checkpoint = tmp_path / "out/baseline/model.safetensors"
    nicest(
        "test_net", "MODEL.WEIGHT", checkpoint, "DATASETS.DIR", tmp_path, "OUTPUT_DIR", tmp_path / "again"
    ).succeeded()


def test_visual_genomes_own_graphs_take_the_files_sizes_and_skip_its_broken_images(tmp_path):
    files = genome_files()
    for record in (*files["scene_graphs.json"], *files["image_data.json"]):
        record["image_id"] += 1585  # so that 1592, 1593 and 1594 are tested on
    (tmp_path / "VG_100K_2").mkdir()
    Image.new("RGB", (80, 100)).save(tmp_path / "VG_100K_2/1593.jpg")  # listed wrongly
    Image.new("RGB", (50, 40)).save(tmp_path / "VG_100K_2/1594.jpg")  # shrunk
    test = load_dataset(write(tmp_path, files)).test
    assert test.image_ids.tolist() == ["1593", "1594"] and test.sizes.tolist() == [[80, 100], [50, 40]]
    assert test.boxes[::2].tolist() == [[27, 2, 57, 42], [13.5, 1, 28.5, 21]]
