"""Reading the COCO form, and what is counted and drawn from it."""

import codecs
import json
import shutil
from dataclasses import replace
from math import log

import numpy as np
import pytest
from helpers import (
    SHARED,
    copy_of,
    editing,
    image_rng,
    load_dataset,
    make_split,
    nicest,
    random_images,
    read,
    row_of_boxes,
    run_tiny,
    train,
)
from hypothesis import given
from hypothesis import strategies as st

from sgg.data.annotations import Origin
from sgg.data.batching.order import TrainingOrder
from sgg.data.batching.sampling import PairSampler
from sgg.data.readers.coco import FILE_NAME, LABELS, read_coco, write_coco
from sgg.data.statistics import Group, frequency_bias, groups_by_share, predicate_counts

seeds = st.integers(0, 10**6)


def fingerprints(folder):
    data = load_dataset(folder)
    return data.train.fingerprint, data.val.fingerprint, data.test.fingerprint


@given(seed=seeds)
def test_coco_round_trip(tmp_path_factory, seed):
    split, path = make_split(random_images(np.random.default_rng(seed), 5)), tmp_path_factory.getbasetemp() / FILE_NAME
    write_coco(path, split)
    assert read_coco(path)[0].fingerprint == split.fingerprint


@pytest.mark.parametrize("spell", [str, float, lambda number: f"{number}.0"])
def test_ids_as_text_or_floats(scenes, tmp_path, spell):
    data = copy_of(scenes, tmp_path)
    with editing(data, "train") as document:
        for record in (record for records in document.values() for record in records):
            record.update({key: spell(value) for key, value in record.items() if key.endswith("id")})
    assert fingerprints(data) == fingerprints(scenes)


def test_files_as_people_save_them(scenes, tmp_path):
    data = copy_of(scenes, tmp_path / "données 1")
    (data / "val").rename(data / "valid")
    with editing(data, "test") as document:
        document["categories"] = [
            {"id": 0, "name": "__background__"},
            *document["categories"][::-1],
            {"id": 99, "name": "unused"},
        ]
        document["rel_categories"].append({"id": 0, "name": "background"})
        document["info"] = {"year": 2027}
    path = data / "train" / FILE_NAME
    path.write_bytes(codecs.BOM_UTF8 + json.dumps(read(path), indent=2).replace("\n", "\r\n").encode())
    assert fingerprints(data) == fingerprints(scenes)


def test_classes_count_from_one_in_order_of_id(tmp_path):
    write_coco(tmp_path / "train" / FILE_NAME, make_split([(row_of_boxes(3), [1, 2, 3], [])]))
    with editing(tmp_path, "train") as document:
        for category, box, new_id in zip(document["categories"], document["annotations"], [90, 0, 7], strict=True):
            category["id"] = box["category_id"] = new_id
    split, _ = read_coco(tmp_path / "train" / FILE_NAME)
    assert split.labels.tolist() == [3, 1, 2]
    assert split.vocabulary.classes[1:] == ("class 2", "class 3", "class 1")


def test_annotations_need_not_be_grouped_by_image(scenes, tmp_path):
    def triplets(split):
        boxes = split.boxes[split.relations.pairs].reshape(-1, 8)
        return sorted(np.column_stack([split.relation_images, boxes, split.relations.predicates]).tolist())

    data = copy_of(scenes, tmp_path)
    with editing(data, "train") as document:
        for section in ("annotations", "rel_annotations"):
            np.random.default_rng(0).shuffle(document[section])
    assert triplets(load_dataset(data).train) == triplets(load_dataset(scenes).train)


def test_validation_is_carved_from_train(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    shutil.rmtree(data / "val")
    carved = load_dataset(data)
    assert (len(carved.train), len(carved.val)) == (54, 6)
    assert not set(carved.train.image_ids) & set(carved.val.image_ids)
    train(data, tmp_path / "out", {"DATASETS.NUM_VAL_IMAGES": 60}).refused("NUM_VAL_IMAGES 60")


@pytest.mark.parametrize(
    ("section", "change", "words"),
    [
        ("rel_annotations", {"predicate_id": 99}, ["predicate_id 99"]),
        ("rel_annotations", {"subject_id": 9999}, ["subject_id 9999"]),
        ("rel_annotations", {"object_id": 20}, ["box 20 of another image"]),
        ("annotations", {"category_id": 77}, ["category_id 77"]),
        ("annotations", {"image_id": "x"}, ["image_id 'x'"]),
        ("annotations", {"id": 1}, ["id 1 twice"]),
        ("annotations", {"bbox": [1, 2, 3]}, ["bbox"]),
        ("annotations", {"bbox": [1, 2, 3, None]}, ["image 68", "not a number"]),
        ("categories", {"name": "Person "}, ["'Person ' is 'person'"]),
        ("images", {"width": 0}, ["image 68", "width"]),
    ],
)
def test_bad_annotations_are_refused(scenes, tmp_path, section, change, words):
    data = copy_of(scenes, tmp_path)
    with editing(data, "test") as document:
        document[section][0].update(change)
    train(data, tmp_path / "out").refused(data / "test" / FILE_NAME, *words)


@pytest.mark.parametrize("content", [None, b"", b'{"images": [', b"[]", b"{}", b"\xff\xfe\xfd", b'{"categories": [1]}'])
def test_a_missing_or_damaged_file_is_refused(scenes, tmp_path, content):
    path = copy_of(scenes, tmp_path) / "val" / FILE_NAME
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    train(path.parents[1], tmp_path / "out").refused(path)


def without_names(document, section, key, categories, name_id):
    """As a converter writes a split in which one class or predicate does not occur."""
    other = next(record["id"] for record in document[categories] if record["id"] != name_id)
    for record in document[section]:
        record[key] = other if record[key] == name_id else record[key]
    return [record for record in document[categories] if record["id"] != name_id]


@pytest.mark.parametrize("lists", LABELS)
def test_a_name_that_train_lacks_is_read_as_if_train_listed_it(scenes, tmp_path, lists):
    data, (section, key, categories) = copy_of(scenes, tmp_path), lists
    with editing(data, "train") as document:
        fewer = without_names(document, *lists, read(data / "test" / FILE_NAME)[section][0][key])
    listed = fingerprints(data)
    with editing(data, "train") as document:
        document[categories] = fewer
    assert fingerprints(data) == listed
    assert "names that the training split lacks" in train(data, tmp_path / "run").succeeded().err

    (tmp_path / "dealt").mkdir()
    ids = load_dataset(data).test.image_ids.tolist()
    (tmp_path / "dealt/split.json").write_text(json.dumps({"source": "../data", "train": ids[5:], "test": ids[:5]}))
    for folder in (data, tmp_path / "dealt"):
        out = tmp_path / f"{folder.name}-out"
        run_tiny("clean_labels", folder, out, config="configs/boxes/judge.yaml").succeeded()
        exported, test = load_dataset(out / "cleaned").test, load_dataset(folder).test
        assert exported.vocabulary == test.vocabulary and np.array_equal(exported.labels, test.labels)
        assert np.array_equal(exported.relations.predicates, test.relations.predicates)


def test_splits_that_number_their_own_classes(tmp_path):
    for split, names in {"train": ["cup", "desk"], "val": ["lamp", "cup"], "test": ["book", "lamp"]}.items():
        write_coco(tmp_path / split / FILE_NAME, make_split([(row_of_boxes(2), [1, 2], [(0, 1, 1)])], classes=2))
        with editing(tmp_path, split) as document:
            document["categories"] = [{"id": key, "name": name} for key, name in enumerate(names, 1)]
            document["rel_categories"] = ["on" if split == "train" else "by"]
    data = load_dataset(tmp_path)
    assert (data.vocabulary.classes[1:], data.vocabulary.predicates[1:]) == (
        ("cup", "desk", "lamp", "book"),
        ("on", "by"),
    )
    assert [data[split].labels.tolist() for split in ("train", "val", "test")] == [[1, 2], [3, 1], [4, 3]]
    assert data.test.relations.predicates.tolist() == [2]


def test_files_that_leave_out_names_or_sizes(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    with editing(data, "test") as document:
        del document["categories"], document["rel_categories"]
        for image in document["images"]:
            del image["width"], image["height"]
    assert fingerprints(data) == fingerprints(scenes)
    (data / "test" / document["images"][0]["file_name"]).unlink()
    nicest("check_data", data).refused(FILE_NAME, "image 68 has no width and height")


@pytest.mark.parametrize("withheld", [["rel_annotations"], ["rel_annotations", "annotations"], []])
def test_a_test_split_whose_labels_are_withheld(scenes, tmp_path, withheld):
    data = copy_of(scenes, tmp_path)
    with editing(data, "test") as document:
        for section in withheld:
            del document[section]
    if not withheld:
        (data / "test" / FILE_NAME).unlink()
    screen = nicest("check_data", data).succeeded().out
    assert "needs --skip-test or DATASETS.TO_TEST val.\nNothing else here would stop a run" in screen
    train(data, tmp_path / "out").refused("the test split")
    train(data, tmp_path / "out", flags=["--skip-test"]).succeeded()
    train(data, tmp_path / "out", {"DATASETS.TO_TEST": "val"}).succeeded()


def test_check_data_judges_for_the_kind_of_run_that_is_asked(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    with editing(data, "train") as document:
        document["rel_annotations"] = []
    nicest("check_data", data).refused("the train split has no relation")
    assert "Nothing here would stop a run." in nicest("check_data", data, "MODEL.RELATION_ON", False).succeeded().out
    with editing(data, "train") as document:
        del document["annotations"]
    nicest("check_data", data, "MODEL.RELATION_ON", False).refused("the train split has no box")


def test_irregular_annotations_are_ordinary_input(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    for split in ("train", "val", "test"):
        with editing(data, split) as document:
            boxes = [[5, 5, 0, 0], [9, 30, 4, -8], [300, 300, 20, 20], [-9, -9, 400, 400]]
            for annotation, box in zip(document["annotations"], boxes, strict=False):
                annotation["bbox"] = box
            first = document["rel_annotations"][0]
            document["rel_annotations"] += [
                first,
                first | {"object_id": first["subject_id"]},
                first | {"predicate_id": 9},
            ]
            document["images"].append({"id": 5000, "file_name": "empty.jpg", "width": 9, "height": 9})
    train(data, tmp_path / "out", {"PIPELINE.STAGES": "baseline,nice,nist", "SOLVER.MAX_ITER": 8}).succeeded()
    kept = read(tmp_path / "out/results.json")["nist"]["protocol"]["relations"]
    assert kept == len(load_dataset(scenes).test.relations) + 3


def test_predicate_groups():
    split = make_split([(row_of_boxes(3), [1, 1, 1], [(0, 1, 1), (0, 1, 2), (1, 2, 1)])])
    assert predicate_counts(split).tolist() == [0, 1.5, 0.5, 0]
    groups = groups_by_share(np.array([0, 9649, 335, 16]))
    assert groups[1:].tolist() == [Group.HEAD, Group.BODY, Group.TAIL]


def test_groups_of_vg150(reference):
    groups = groups_by_share(np.array(read(SHARED / "data/vg150/train_predicate_counts.json")["annotated_pairs"]))
    assert np.flatnonzero(groups == Group.HEAD).tolist() == [0, 8, 20, 22, 29, 30, 31, 48]
    assert ((groups == Group.BODY).sum(), (groups == Group.TAIL).sum()) == (21, 22)


def test_frequency_bias_counts_overlapping_pairs():
    boxes = [[0, 0, 20, 20], [10, 10, 30, 30], [90, 90, 99, 99]]
    bias = frequency_bias(make_split([(boxes, [1, 2, 3], [(0, 1, 2), (0, 2, 1)])]))
    # Class 1 to 2: one label, against one overlapping pair plus one. The far box's label is not counted.
    assert bias[1, 2] == pytest.approx([log(2 / 3 + 0.001), log(0.001), log(1 / 3 + 0.001), log(0.001)], abs=1e-6)
    assert bias[1, 3] == pytest.approx([log(1.001), log(0.001), log(0.001), log(0.001)], abs=1e-6)


def test_an_epoch_visits_each_image_with_relations_once():
    split = make_split([(row_of_boxes(2), [1, 1], [(n % 2, 1 - n % 2, 1)] * (n % 5 > 0)) for n in range(50)])
    steps = [
        TrainingOrder(split, np.flatnonzero(split.relation_counts), 8, flip=True, seed=0)(step) for step in range(10)
    ]
    visits = np.concatenate([scenes.indices for scenes in steps])
    assert sorted(visits[:40]) == sorted(visits[40:]) == [n for n in range(50) if n % 5]
    assert visits[:40].tolist() != visits[40:].tolist()
    assert 25 < sum(scenes.flipped.sum() for scenes in steps) < 55


def test_batches_of_pixels_hold_images_of_one_shape():
    split = make_split([(row_of_boxes(2), [1, 1], [(0, 1, 1)])] * 101)
    split.sizes[::3] = (100, 200)
    order = TrainingOrder(split, np.arange(101), 4, flip=False, seed=0, by_shape=True)
    steps = np.array([order(step).indices for step in range(101)])
    assert (np.sort(steps.reshape(4, 101)) == np.arange(101)).all()
    assert sum(len(set(batch % 3 == 0)) > 1 for batch in steps) <= 2 * 4  # where the shapes meet, and the epochs do


@given(seed=seeds, budget=st.sampled_from([4, 16, 1024]))
def test_sampled_pairs(seed, budget):
    rng = np.random.default_rng(seed)
    split = make_split(random_images(rng, 4))
    sampled, _ = PairSampler(budget, 0.25)(split, image_rng(split, seed))
    labels = {}
    for pair, predicate in zip(split.relations.pairs.tolist(), split.relations.predicates, strict=True):
        labels.setdefault(tuple(pair), set()).add(predicate)

    assert len(np.unique(sampled.pairs, axis=0)) == len(sampled)
    for (subject, target), predicate in zip(sampled.pairs.tolist(), sampled.predicates, strict=True):
        assert predicate in labels.get((subject, target), {0} if subject != target else set())
        assert split.object_images[subject] == split.object_images[target]
    for image, count in enumerate(split.object_counts):
        here = [pair for pair in labels if split.object_images[pair[0]] == image]
        chosen = sampled.predicates[split.object_images[sampled.pairs[:, 0]] == image]
        labelled, free = min(len(here), budget // 4), count * (count - 1) - sum(s != o for s, o in here)
        assert ((chosen > 0).sum(), (chosen == 0).sum()) == (labelled, min(free, budget - labelled))


def test_each_label_of_a_pair_gets_drawn_and_a_dropped_pair_never():
    split = make_split([(row_of_boxes(2), [1, 1], [(0, 1, 1), (0, 1, 2), (1, 0, 3)])])
    split = split.with_relations(replace(split.relations, origins=np.array([0, 0, Origin.DROPPED])))
    draws = {tuple(PairSampler()(split, image_rng(split, seed))[0].predicates) for seed in range(20)}
    assert draws == {(1,), (2,)}


def test_files_that_could_give_no_result_are_refused(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    with editing(data, "test") as document:
        document["rel_annotations"] = []
    train(data, tmp_path / "out").refused("no relation to score")
    with editing(data, "train") as document:
        for box in document["annotations"]:
            box["bbox"] = [value / 256 for value in box["bbox"]]
    train(data, tmp_path / "out").refused("in pixels")
