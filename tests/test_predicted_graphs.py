"""What becomes of predicted graphs: a data set, records, networkx, a stream, and one place for each fact."""

import gc
import io
import json
import weakref
from itertools import count, islice

import networkx
import numpy as np
import pytest
from helpers import copy_of, editing, load_dataset, nicest, read, run_tiny, train
from PIL import Image
from pycocotools.coco import COCO

import nicest as api
from nicest.predicting.restatements import Restatements
from sgg.data.annotations import Origin
from sgg.data.photos import Objects
from sgg.data.readers.coco import FILE_NAME
from sgg.errors import UserError
from sgg.evaluation.graphs import SceneGraph

PHOTO = Image.new("RGB", (400, 400))
RIDER = {"person": [150, 40, 240, 260], "horse": [70, 150, 340, 390], "hat": [170, 35, 220, 65]}
BOXES, LABELS = list(RIDER.values()), list(RIDER)


@pytest.fixture(scope="module")
def predictor():
    return api.Predictor()


@pytest.fixture
def as_coco(finished):
    def predict(output, photos, boxes, *flags):
        flags = ["--checkpoint", finished / "baseline/model.safetensors", "--boxes", boxes, *flags]
        return nicest("predict", *flags, "--format", "coco", "--output", output, photos)

    return predict


def test_a_data_set_keeps_the_given_records_and_trains_as_it_is(as_coco, scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    with editing(data, "train") as given:
        del given["rel_annotations"], given["rel_categories"]
        given["info"] = {"by": "us"}
        for box in given["annotations"]:
            box |= {"id": f"box-{box['id']}", "colour": "red"}
    (tmp_path / "far/away").mkdir(parents=True)
    (output := tmp_path / "link").symlink_to(tmp_path / "far/away")
    as_coco(output, data / "train", data / "train" / FILE_NAME).succeeded()
    assert [file.name for file in output.iterdir()] == [FILE_NAME]
    written = read(output / FILE_NAME)
    assert sorted(written["annotations"], key=str) == sorted(given["annotations"], key=str)
    assert (written["categories"], written["info"]) == (given["categories"], given["info"])
    relations = written["rel_annotations"]
    assert 60 <= len(relations) <= len(written["annotations"]) and {one["origin"] for one in relations} == {"mined"}
    assert {one["id"] for one in written["rel_categories"]} == {one["predicate_id"] for one in relations}

    run = nicest("check_data", output).succeeded()
    assert "Nothing here would stop a run." in run.out and "no person has checked" in run.err
    assert (load_dataset(output).train.relations.origins == Origin.MINED).all()
    train(output, tmp_path / "run").succeeded()
    run_tiny("clean_labels", output, tmp_path / "cleaning", {"CLEANING.METHOD": "judge"}).succeeded()


def test_peoples_relations_stay_and_an_earlier_models_are_replaced(as_coco, scenes, tmp_path):
    folder = copy_of(scenes, tmp_path) / "test"
    labelled = read(folder / FILE_NAME)["rel_annotations"]
    as_coco(folder, folder, folder / FILE_NAME).succeeded()
    assert (folder / "earlier/1" / FILE_NAME).read_bytes() == (scenes / "test" / FILE_NAME).read_bytes()
    first = read(folder / FILE_NAME)["rel_annotations"]
    proposed = [one for one in first if "origin" in one]
    assert sorted((one for one in first if "origin" not in one), key=str) == sorted(labelled, key=str) and proposed
    pairs = [[{one["subject_id"], one["object_id"]} for one in ones] for ones in (labelled, proposed)]
    assert not any(pair in pairs[0] for pair in pairs[1])
    with editing(folder.parent, "test") as document:
        document["rel_reviews"] = [proposed[0] | {"holds": False}]
    as_coco(folder, folder, folder / FILE_NAME).succeeded()
    assert len(read(folder / FILE_NAME)["rel_annotations"]) == len(first) - 1


def test_a_detectors_results_are_marked_and_a_bad_photo_costs_only_itself(as_coco, tmp_path):
    for name in ("7", "8"):
        PHOTO.save(tmp_path / f"{name}.png")
    (tmp_path / "9.png").write_text("no image")
    found = [
        {"image_id": 8, "category_id": key, "bbox": RIDER[name], "score": 0.5} for key, name in enumerate(RIDER, 1)
    ]
    (tmp_path / "found.json").write_text(json.dumps(found))
    flags = ["--set", "DATASETS.BOX_FORMAT", "xyxy"]
    as_coco(tmp_path / "out", tmp_path, tmp_path / "found.json", *flags).refused("9.png", "1 of 3")
    written = read(tmp_path / "out" / FILE_NAME)
    assert written["annotations"] == [box | {"id": key, "origin": "mined"} for key, box in enumerate(found, 1)]
    assert [image["file_name"] for image in written["images"]] == ["../7.png", "../8.png"]
    assert load_dataset(tmp_path / "out").train.boxes.tolist() == BOXES


def test_found_boxes_are_marked_and_other_programs_read_them(tmp_path, monkeypatch):
    found = Objects(np.array(BOXES, float), np.array(LABELS, object), np.full(3, 0.5))
    monkeypatch.setattr(api.Predictor, "_finder", lambda self, pictures: [found] * len(pictures))
    PHOTO.save(tmp_path / "a.png")
    nicest("predict", "--format", "coco", "--draw", 1, "--output", tmp_path, tmp_path).succeeded()
    written = COCO(tmp_path / FILE_NAME)
    assert [(written.cats[box["category_id"]]["name"], box["origin"]) for box in written.anns.values()] == [
        (name, "mined") for name in LABELS
    ]
    image = load_dataset(tmp_path).train
    assert image.boxes.tolist() == BOXES and ("person", "riding", "horse") in SceneGraph.annotated(image).triplets()
    assert len(image.relations) <= 3 and (tmp_path / "a.png.graph.png").exists()


def test_records_and_networkx_say_what_the_graph_says(predictor, tmp_path):
    PHOTO.save(tmp_path / "a.png")
    graph = predictor(tmp_path / "a.png", BOXES, LABELS, [0.9, 0.8, 0.7])
    assert [(row["subject"], row["predicate"], row["object"]) for row in graph.to_records()] == graph.triplets()
    (row,) = [row for row in graph.to_records(2) if row["predicate"] == "riding"]
    assert (row["image"], row["subject_id"], row["object_id"]) == (str(tmp_path / "a.png"), 0, 1)
    assert (row["subject_score"], row["object_box"]) == (0.9, RIDER["horse"])
    networkx.write_graphml(graph.to_networkx(2), file := io.BytesIO())
    network = networkx.parse_graphml(file.getvalue(), int)
    assert dict(network.nodes(data="label")) == dict(enumerate(LABELS)) and len(network.edges) == 2
    assert (network[0][1]["predicate"], network[0][1]["score"]) == ("riding", row["score"])


def test_endless_frames_give_graphs_that_keep_no_frame(predictor):
    frames = []

    def camera():
        for _ in count():
            frames.append(weakref.ref(frame := np.zeros((400, 400, 3), np.uint8)))
            yield frame

    stream = predictor(camera(), (BOXES for _ in count()), (LABELS for _ in count()))
    graphs = list(islice(stream, 20))
    gc.collect(0)
    assert len(frames) <= 20 + predictor.batch_size and sum(one() is not None for one in frames) <= predictor.batch_size
    assert graphs[19].triplets(2) == predictor([PHOTO], [BOXES], [LABELS])[0].triplets(2)
    assert len(list(predictor(np.zeros((2, 400, 400, 3), np.uint8), [BOXES] * 2, [LABELS] * 2))) == 2
    with pytest.raises(UserError, match="an entry for each"):
        list(predictor(iter([PHOTO]), [BOXES] * 2, [LABELS] * 2))


def test_a_column_of_paths_gives_a_graph_for_each(predictor, tmp_path):
    paths = [str(tmp_path / name) for name in ("a.png", "b.png")]
    for path in paths:
        PHOTO.save(path)
    graphs = predictor(np.array(paths), [BOXES] * 2, [LABELS] * 2)
    assert [graph.to_records(1)[0]["image"] for graph in graphs] == paths


@pytest.mark.parametrize(
    ("better", "weaker", "is_left_out"),
    [
        ("behind", "in front of", True),
        ("in the front of", "behind", True),
        ("to_the_left_of", "on the right of", True),
        ("isAbove", "Below", True),
        ("next to", "next to", True),
        ("füttert", "wird gefüttert von", True),
        ("behind", "behind", False),
        ("looking at", "looking at", False),
        ("riding", "under", False),
    ],
)
def test_a_relation_that_is_said_from_both_ends_takes_one_place(better, weaker, is_left_out):
    boxes = np.array([RIDER["person"], RIDER["horse"], RIDER["hat"], np.add(RIDER["horse"], 2)])
    objects = boxes, np.array([*LABELS, "horse"]), np.ones(4)
    restatements = Restatements([("füttert", "wird gefüttert von")], ["füttert", "wird gefüttert von"])
    for horse in (1, 3):
        pairs, names = np.array([(0, 1), (2, 0), (horse, 0)]), np.array([better, weaker, weaker])
        graph = SceneGraph.of(objects, (pairs, names, np.array([0.3, 0.2, 0.1])))
        assert restatements.left_out_of(graph) == graph.relations[: 2 if is_left_out else 3]


def test_converses_can_be_declared(predictor):
    said = {(one["subject"], one["object"]): one["predicate"] for one in predictor(PHOTO, BOXES, LABELS).relations}
    graph = api.Predictor(converses=[(said[0, 2], said[2, 0])])(PHOTO, BOXES, LABELS)
    assert len(graph.relations) == len(said) - 1
    with pytest.raises(UserError, match="'ridng' is none"):
        api.Predictor(converses=[("ridng", "under")])
