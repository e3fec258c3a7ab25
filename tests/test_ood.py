"""The out-of-distribution split."""

import json
import shutil
from math import log

import pytest
from helpers import copy_of, editing, load_dataset, make_split, nicest, read, row_of_boxes, train, with_detector

from nicest.build.data import pooled
from sgg.data.ood import divergences, is_test_image, listed_relations


def with_predicates(*images, labels=(1, 2)):
    return [(row_of_boxes(2), labels, [(0, 1, predicate) for predicate in predicates]) for predicates in images]


def test_the_rarest_fifth_of_each_class_pair_is_listed():
    # 1, 2 and 7 of ten: the second predicate crosses 20%. Another class pair has only the commonest one.
    split = make_split(with_predicates([3, 2, 2] + [1] * 7) + with_predicates([1], labels=(2, 1)))
    assert listed_relations(split).tolist() == [True] * 3 + [False] * 7 + [True]
    assert listed_relations(split, crossing=False).tolist() == [True] + [False] * 10


def test_an_image_is_tested_on_from_seventy_percent():
    split = make_split(with_predicates([2] * 7 + [1] * 3, [2] * 2 + [1], [1] * 20, []))
    assert is_test_image(split).tolist() == [True, False, False, False]


def test_divergences():
    train_split = make_split(with_predicates([1, 2]) + with_predicates([1, 1], labels=(3, 3)))
    test_split = make_split(with_predicates([1, 2, 2, 2]))
    expected = (0.75 * log(3) + 0.25 * log(1 / 3), 0.5 * log(2) + 0.5 * log(2 / 3))
    assert divergences(train_split, test_split) == pytest.approx(expected, abs=1e-4)


def test_a_split_is_made_drawn_and_trained_on(scenes, tmp_path):
    data = copy_of(scenes, tmp_path / "before")
    run = nicest("make_ood_split", data, "--output", tmp_path / "before/ood", "--pair", "person", "horse").succeeded()
    folder = (tmp_path / "before").rename(tmp_path / "moved") / "ood"
    assert sorted(file.name for file in folder.iterdir()) == [
        "predicate_shares.pdf",
        "predicate_shares.png",
        "split.json",
    ]
    made = load_dataset(folder)
    assert sorted(pooled(made).image_ids.astype(int)) == list(range(80)) and made.test.path(0).exists()
    original, ood = (float(line.split()[-1]) for line in run.out.splitlines() if " train " in line)
    assert ood > original
    train(folder, tmp_path / "out").succeeded()
    assert read(tmp_path / "out/results.json")["baseline"]["protocol"]["images"] == len(made.test)


def test_ones_own_lists(scenes, tmp_path):
    def write(**lists):
        (tmp_path / "split.json").write_text(json.dumps({"source": str(scenes), **lists}))

    write(train=[70, 71, "72"], test=[0, 1])
    data = load_dataset(tmp_path)
    assert [data[split].image_ids.tolist() for split in ("train", "val", "test")] == [["71", "72"], ["70"], ["0", "1"]]
    write(train=[70, 71], test=[71])
    train(tmp_path, tmp_path / "out").refused("image 71 is listed twice")
    write(train=[70, 71], test=[999])
    train(tmp_path, tmp_path / "out").refused("split.json", "999")


def test_splits_that_share_ids_are_told_apart(scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    with editing(data, "val") as document:
        for records, key in (("images", "id"), ("annotations", "image_id"), ("rel_annotations", "image_id")):
            for record in document[records]:
                record[key] -= 60
    assert {"train-0", "val-0"} <= set(pooled(load_dataset(data)).image_ids)


def test_a_detector_of_the_ordinary_split_serves_and_its_overlap_is_recorded(drawn, detector, tmp_path):
    lists = {"source": str(drawn), "train": list(range(10, 20)), "val": [20], "test": [0, 1, 2, 230]}
    (tmp_path / "split.json").write_text(json.dumps(lists))
    settings = {"MODEL.PRETRAINED_DETECTOR_CKPT": detector, "SOLVER.MAX_ITER": 2}
    for command, file in (("train_net", "baseline/metrics.json"), ("test_net", "metrics.json")):
        run = with_detector(command, tmp_path, tmp_path / "out", settings).succeeded()
        protocol = read(tmp_path / "out" / file)["protocol"]
        assert (protocol["images_trained_on"], protocol["images_detector_trained_on"]) == (0, 3)
        assert "The detector was also trained on 3 of the test images" in run.out

    # The relation model's own images still count, and so do the detector's when it is what is scored.
    alone = {"MODEL.RELATION_ON": False, "MODEL.WEIGHT": detector}
    with_detector("test_net", tmp_path, tmp_path / "other", alone).refused("3 of the 4")
    (tmp_path / "split.json").write_text(json.dumps(lists | {"train": [0, 1], "test": [10, 11, 230]}))
    with_detector("test_net", tmp_path, tmp_path / "out", settings).refused("2 of the 3")


def test_a_detector_may_not_have_seen_an_ordinary_test_split(drawn, detector, tmp_path):
    for split, source in (("train", "test"), ("test", "train")):
        shutil.copytree(drawn / source, tmp_path / "data" / split)
    run = with_detector("train_net", tmp_path / "data", tmp_path, {"MODEL.PRETRAINED_DETECTOR_CKPT": detector})
    run.refused("the detector in", "DATASETS.MAX_LEAKED_SHARE")
