"""The export of clean_labels, its log, and decisions on it."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from cleaning_helpers import clean, document, log_of, random_proposals, relations_by_id, triplets
from helpers import ROOT, copy_of, editing, load_dataset, make_split, read, run_tiny, train
from test_benchmark_files import write_gqa, write_rel_json, write_vg

from nice.changes import Changes, apply_changes
from nice.ledger import data_fingerprint
from nice.record import load_labels, save_labels
from nice.triplets import SeenTriplets
from nicest.build.data import pooled, read_source
from nicest.config import load_config
from sgg.data.annotations import BACKGROUND, Origin, Vocabulary
from sgg.data.documents import read_documents

SPLITS = ("train", "val", "test")


@pytest.fixture(scope="module")
def own(scenes, tmp_path_factory):
    """Scenes as a user's tools might leave them: sparse ids, keys of their own, any order, several labels a pair."""
    data, rng = copy_of(scenes, tmp_path_factory.mktemp("own")), np.random.default_rng(0)
    for split in SPLITS:
        with editing(data, split) as file:
            file["info"] = {"year": float("inf"), "by": "Zoë \ud83d"}
            relations = file["rel_annotations"]
            relations += [one | {"predicate_id": one["predicate_id"] % 5 + 1} for one in relations[::3]]
            for predicate in file["rel_categories"]:
                predicate |= {"id": 10 * predicate["id"], "synset": "x"}
            for box in file["annotations"]:
                box |= {"id": 2**60 + 3 * box["id"], "area": 7}
            for number, relation in enumerate(relations):
                relation |= {end: 2**60 + 3 * relation[end] for end in ("subject_id", "object_id")}
                relation |= {"id": 500 + 2 * number, "predicate_id": 10 * relation["predicate_id"], "worker": number}
            for section in ("images", "annotations", "rel_annotations"):
                rng.shuffle(file[section])
    return data


def assert_holds_the_changes(folder, data):
    exported = load_dataset(folder)
    assert exported.vocabulary == data.vocabulary
    assert triplets(exported.train) == triplets(apply_changes(data.train, random_proposals(data.train)))
    assert all(triplets(exported[name]) == triplets(data[name]) for name in ("val", "test"))
    for name in SPLITS:
        assert exported[name].image_ids.size == data[name].image_ids.size
        assert {exported[name].path(n).resolve() for n in range(len(data[name]))} == {
            data[name].path(n).resolve() for n in range(len(data[name]))
        }


def test_the_log_turns_the_input_into_the_export(own, tmp_path):
    run, folder = clean(own, tmp_path / "out").succeeded(), tmp_path / "out/cleaned"
    assert_holds_the_changes(folder, load_dataset(own))
    for split in SPLITS:
        given, written = document(own, split), document(folder, split)
        for file in (given, written):
            file["images"] = [image | {"file_name": image["file_name"].rpartition("/")[2]} for image in file["images"]]
            if split == "train":
                del file["rel_annotations"]
        assert written == given

    before, after, log = relations_by_id(own), relations_by_id(folder), log_of(folder)
    ids = {predicate["name"]: predicate["id"] for predicate in document(own)["rel_categories"]}
    expected = dict(before)
    for line in (line for line in log if line["exported"]):
        relation, facts = line["relation"], {"predicate_id": ids.get(line["new"]), "chance": line["chance"]}
        if line["change"] == "mined":
            assert relation not in before
            ends = {f"{end}_id": line[end]["id"] for end in ("subject", "object")}
            expected[relation] = {"id": relation, "image_id": int(line["image_id"]), "origin": "mined"} | ends | facts
        elif line["change"] == "corrected":
            expected[relation] = before[relation] | {"origin": "corrected", "annotated_predicate_id": ids[line["old"]]}
            expected[relation] |= facts
        else:
            assert expected.pop(relation)["predicate_id"] == ids[line["old"]]
    assert list(after) == [key for key in before if key in after] + sorted(after.keys() - before.keys())
    assert after == expected

    summary, counts = read(folder / "changes_summary.json"), Counter((one["change"], one["exported"]) for one in log)
    assert len(counts) == 7 and len({line["relation"] for line in log}) == len(log)  # a doubt is never exported
    assert (summary["labels_before"], summary["labels_after"]) == (len(before), len(after))
    assert summary["unchanged"] == sum(after.get(key) == record for key, record in before.items())
    for kind, own_counts in summary["changes"].items():
        assert (own_counts["exported"], own_counts["held_back"]) == (counts[kind, True], counts[kind, False])
        chances = [line["chance"] for line in log if line["change"] == kind and line["exported"]]
        assert own_counts["expected_right"] == round(sum(chances))
    assert f"{len(before)} labels + {counts['mined', True]} mined - {counts['dropped', True]} dropped" in run.err
    assert all(voter["relation"] in before for line in log for voter in line.get("neighbours", []))
    assert len((folder / "label_chances.jsonl").read_text().splitlines()) == len(before)


def test_a_mined_relation_stays_mined_and_a_person_is_still_quoted(own, tmp_path):
    def correct_all(train):
        others = train.relations.predicates % (len(train.vocabulary.predicates) - 1) + 1
        return Changes.of_labels(train, np.arange(len(others)), others, "", shares=0.75, exported=True)

    clean(own, tmp_path / "first").succeeded()
    clean(tmp_path / "first/cleaned", tmp_path / "second", correct_all).succeeded()
    given, first, second = map(relations_by_id, (own, tmp_path / "first/cleaned", tmp_path / "second/cleaned"))
    assert second.keys() == first.keys() and second.keys() - given.keys()
    for key, record in second.items():
        assert (record["second_predicate_id"], record["second_share"]) == (first[key]["predicate_id"], 0.25)
        assert record["origin"] == ("corrected" if key in given else "mined") and "chance" not in record
        assert record.get("annotated_predicate_id") == given.get(key, {}).get("predicate_id")


def test_the_likeliest_errors_come_first_and_a_swap_stays_together(own, tmp_path):
    def propose(train):
        pair, predicate = train.relations.pairs[0], train.relations.predicates[0]
        added = Changes.additions([pair[::-1]] * 3, [predicate, predicate % 5 + 1, 9], "", chances=[0.2, 0.6, 0.9])
        return added + Changes.of_labels(train, [1, 0], 0, "", chances=[0.7, 0.8], old_chances=[0.3, 0.1])

    clean(own, tmp_path / "out", propose).succeeded()
    assert [line["chance"] for line in log_of(tmp_path / "out/cleaned")] == [0.8, 0.2, 0.7, 0.9, 0.6]


def without_validation(data):
    shutil.rmtree(data / "val")
    return data


def without_relation_ids(data):
    for split in SPLITS:
        with editing(data, split) as file:
            file["rel_categories"] = [predicate["name"] for predicate in file["rel_categories"]]
            for relation in file["rel_annotations"]:
                relation["predicate_id"] //= 10
                del relation["id"]
    return data


def with_a_plain_test_split(data):
    with editing(data, "test") as file:
        del file["rel_categories"], file["rel_annotations"]
    return data


def with_one_relation_id(data):
    with editing(data, "train") as file:
        for relation in file["rel_annotations"]:
            relation["id"] = "r"
    return data


def dealt_anew(data):
    """Its files share ids of images, boxes and relations, and number their predicates differently."""
    with editing(data, "test") as file:
        numbers = {image["id"]: number for number, image in enumerate(file["images"])}
        for section, key in (("images", "id"), ("annotations", "image_id"), ("rel_annotations", "image_id")):
            for record in file[section]:
                record[key] = numbers[record[key]]
        for section, key in (("rel_categories", "id"), ("rel_annotations", "predicate_id")):
            for record in file[section]:
                record[key] = 1000 - record[key]
    ids = np.random.default_rng(0).permutation(pooled(read_source(load_config(None, []), data)).image_ids).tolist()
    (data / "anew").mkdir()
    (data / "anew/split.json").write_text(json.dumps({"source": "..", "train": ids[20:], "test": ids[:15]}))
    return data / "anew"


@pytest.mark.parametrize(
    "layout",
    [
        without_validation,
        without_relation_ids,
        with_one_relation_id,
        with_a_plain_test_split,
        dealt_anew,
        lambda data: dealt_anew(without_validation(data)),
    ],
)
def test_other_layouts_of_the_coco_form(own, tmp_path, layout):
    data, folder = layout(copy_of(own, tmp_path)), tmp_path / "out/cleaned"
    clean(data, tmp_path / "out").succeeded()
    assert_holds_the_changes(folder, load_dataset(data))
    for split in SPLITS:
        written = document(folder, split)
        assert "info" in written and all(box["area"] == 7 for box in written["annotations"])
        assert all("worker" in one for one in written.get("rel_annotations", []) if one.get("origin") != "mined")


@pytest.mark.parametrize("write", [write_vg, write_gqa])
def test_the_benchmarks_own_files(tmp_path, write):
    data = write(tmp_path / "data")
    clean(data, tmp_path / "out").succeeded()
    assert_holds_the_changes(tmp_path / "out/cleaned", load_dataset(data))
    assert list(relations_by_id(tmp_path / "out/cleaned", "test")) == load_dataset(data).test.relations.ids.tolist()


def test_rel_json_keeps_its_boxes_and_its_predicate_0(tmp_path):
    data, folder = write_rel_json(tmp_path / "data", ("on", "near", "under")), tmp_path / "out/cleaned"
    clean(data, tmp_path / "out").succeeded()
    assert_holds_the_changes(folder, load_dataset(data))
    assert document(folder)["annotations"] == read(data / "train.json")["annotations"]
    assert document(folder)["rel_categories"][0] == {"id": 0, "name": "on"}


def test_the_data_of_a_plug_in(tmp_path):
    image = {"width": 50, "height": 50, "boxes": [[1, 2, 30, 20], [5, 5, 9, 9]], "labels": ["man", "hat"]}
    image["relations"] = [[0, "has", 1], [0, "near", 1]]
    for split, name in zip(SPLITS, ("007", "b", "c"), strict=True):
        (tmp_path / f"{split}.jsonl").write_text(json.dumps(image | {"file": f"{name}.jpg"}))
    (tmp_path / "classes.txt").write_text("man\nhat")
    (tmp_path / "predicates.txt").write_text("has\nnear\nwearing")
    split = make_split([(image["boxes"], [1, 2], [(0, 1, 1), (0, 1, 2)])])
    names = Vocabulary.of([BACKGROUND, "man", "hat"], [BACKGROUND, "has", "near", "wearing"])
    split = replace(split, vocabulary=names, image_ids=np.array(["007"]), sizes=split.sizes / 4)

    def propose(train):
        return Changes.of_labels(train, [0], 3, "", exported=True)

    flags = ["--plugin", ROOT / "examples/other_parts.py"]
    clean(tmp_path, tmp_path / "out", propose, {"DATASETS.READER": "lines"}, train=split, flags=flags).succeeded()
    pair = {"image_id": "007", "subject_id": 0, "object_id": 1}
    assert document(tmp_path / "out/cleaned")["rel_annotations"] == [
        pair | {"id": 0, "predicate_id": 3, "origin": "corrected", "annotated_predicate_id": 1},
        pair | {"id": 1, "predicate_id": 2},
    ]
    assert load_dataset(tmp_path / "out/cleaned").train.path(0).resolve() == tmp_path / "007.jpg"


def test_an_export_does_not_write_over_its_source(own, tmp_path):
    shutil.copytree(own, tmp_path / "out/cleaned")
    ids = pooled(load_dataset(own)).image_ids.tolist()
    (tmp_path / "split.json").write_text(json.dumps({"source": "out/cleaned", "train": ids[9:], "test": ids[:9]}))
    clean(tmp_path, tmp_path / "out").refused("overwrite")


def test_the_labels_and_log_of_the_first_release(tmp_path):
    old = ROOT / "tests/formats/1/cleaning"
    labels = {"NICE.LABELS": old / "labels.safetensors", "REPORT": True}
    run_tiny("clean_labels", old, tmp_path, labels).succeeded()
    lines, log = log_of(old), {line["relation"]: line for line in log_of(tmp_path / "cleaned")}
    mined = {line["relation"] for line in lines if line["change"] == "mined"}
    assert log.keys() == {line["relation"] for line in lines} and len(log) < len(lines)
    exported = relations_by_id(tmp_path / "cleaned")
    assert {key for key, record in exported.items() if record.get("origin") == "mined"} == mined
    for line in lines:
        assert line["reason"] in log[line["relation"]]["reason"]
        if line["relation"] not in mined:
            same = line.keys() - {"subject", "object", "share"}
            assert {key: log[line["relation"]][key] for key in same} == {key: line[key] for key in same}


def decision(line, word, **more):
    about = {key: line[key] for key in ("relation", "image_id", "old")} | {"proposed": line["new"]}
    return about | {f"{end}_id": line[end]["id"] for end in ("subject", "object")} | {"decision": word} | more


@pytest.fixture(scope="module")
def proposed(own, tmp_path_factory):
    """The log's lines by kind and fate, and the head of a file of decisions on them."""
    output = tmp_path_factory.mktemp("proposed") / "out"
    clean(own, output).succeeded()
    log = log_of(output / "cleaned")
    lines = {
        key: [one for one in log if (one["change"], one["exported"]) == key]
        for key in {(one["change"], one["exported"]) for one in log}
    }
    return lines, {
        "format": 1,
        "data": data_fingerprint(read_documents(load_dataset(own), {"train": document(own)})["train"]),
    }


@pytest.mark.parametrize("proposes_the_same", [True, False])
def test_decisions_hold_whatever_is_proposed(own, proposed, tmp_path, proposes_the_same):
    lines, head = proposed
    names = {predicate["id"]: predicate["name"] for predicate in document(own)["rel_categories"]}
    cases = []
    for group in lines.values():
        first, second, third = group[:3]
        other = next(name for name in names.values() if name not in (third["old"], third["new"]))
        cases += [(first, decision(first, "accept"), first["new"]), (second, decision(second, "reject"), second["old"])]
        cases += [(third, decision(third, "relabel", predicate=other), other)]
    (tmp_path / "d.json").write_text(json.dumps(head | {"decisions": [entry for _, entry, _ in cases]}))

    propose = random_proposals if proposes_the_same else lambda train: Changes.additions([], [], "")
    clean(own, tmp_path / "out", propose, decisions=tmp_path / "d.json").succeeded()
    folder, before = tmp_path / "out/cleaned", relations_by_id(own)
    after = relations_by_id(folder)
    mined = {(one["subject_id"], one["object_id"]): one for one in after.values() if one.get("origin") == "mined"}
    for line, entry, predicate in cases:
        record = after.get(line["relation"]) if line["old"] else mined.get((entry["subject_id"], entry["object_id"]))
        assert (record and names[record["predicate_id"]]) == predicate
        if entry["decision"] == "reject":
            assert record == before.get(line["relation"])
        elif record:
            assert record["reviewed"] is True
    summary = read(folder / "changes_summary.json")
    assert summary["decisions"] == {"accept": 7, "reject": 7, "relabel": 7} and summary["labels_after"] == len(after)
    labels = load_labels(folder / "labels.safetensors", load_dataset(own).train)
    assert triplets(labels) == triplets(load_dataset(folder).train)

    def drop_all(train):
        return Changes.of_labels(train, np.arange(len(train.relations)), 0, "", exported=True)

    clean(folder, tmp_path / "again", drop_all).succeeded()
    upheld = {line["relation"] for line, entry, _ in cases if line["old"] and entry["decision"] == "reject"}
    reviewed = {key: one for key, one in after.items() if "reviewed" in one or key in upheld}
    assert upheld and relations_by_id(tmp_path / "again/cleaned") == reviewed


def test_a_rejected_addition_does_not_come_back(own, proposed, tmp_path):
    lines, head = proposed
    line = lines["mined", True][0]
    (tmp_path / "d.json").write_text(json.dumps(head | {"decisions": [decision(line, "reject")]}))
    clean(own, tmp_path / "out", decisions=tmp_path / "d.json").succeeded()

    def add_it(train):
        boxes = [box["id"] for box in read_documents(load_dataset(own), {"train": document(own)})["train"].boxes]
        pair = [boxes.index(line[end]["id"]) for end in ("subject", "object")]
        return Changes.additions([pair], [train.vocabulary.predicates.index(line["new"])], "", exported=True)

    for data, is_exported in ((own, True), (tmp_path / "out/cleaned", False)):
        clean(data, tmp_path / "again", add_it).succeeded()
        assert [one["exported"] for one in log_of(tmp_path / "again/cleaned")] == [is_exported]


def test_a_relabelled_addition_is_not_added_twice(own, proposed, tmp_path):
    lines, head = proposed
    line = lines["mined", True][0]
    other = next(one["name"] for one in document(own)["rel_categories"] if one["name"] != line["new"])
    twice = [decision(line, "accept"), decision(line | {"new": other}, "relabel", predicate=line["new"])]
    (tmp_path / "d.json").write_text(json.dumps(head | {"decisions": twice}))
    clean(own, tmp_path / "out", decisions=tmp_path / "d.json").succeeded()
    assert_holds_the_changes(tmp_path / "out/cleaned", load_dataset(own))


def test_foreign_and_damaged_decisions_are_refused_before_any_work(own, scenes, proposed, tmp_path):
    lines, head = proposed
    line, path = lines["corrected", True][0], tmp_path / "d.json"
    good = decision(line, "accept")
    for contents, words in [
        (json.dumps(head | {"decisions": [good]})[:-9], "line 1"),
        ([good], "not a file of decisions"),
        (head | {"format": 2, "decisions": []}, "newer"),
        (head | {"decisions": [good, decision(line, "reject")]}, "number 2: an earlier decision says otherwise"),
        (head | {"decisions": [decision(line, "maybe")]}, "'maybe' is neither"),
        (head | {"decisions": [decision(line, "relabel")]}, "'predicate' is missing"),
        (head | {"decisions": [decision(line, "relabel", predicate="zzz")]}, "'zzz' is no predicate"),
        (head | {"decisions": [good | {"relation": 3}]}, "no training relation 3"),
        (head | {"decisions": [good | {"subject_id": 3}]}, "no box 3"),
        (head | {"decisions": [None]}, "number 1"),
    ]:
        path.write_text(contents if isinstance(contents, str) else json.dumps(contents))
        run_tiny("clean_labels", own, tmp_path, flags=["--decisions", path]).refused(path, words)
    path.write_text(json.dumps(head | {"decisions": [good]}))
    run_tiny("clean_labels", scenes, tmp_path, flags=["--decisions", path]).refused(path, "other data")
    assert not (tmp_path / "cleaned").exists()


def test_a_training_run_logs_the_same_ids(own, tmp_path):
    clean(own, tmp_path / "out").succeeded()
    settings = {"PIPELINE.STAGES": "nice", "NICE.LABELS": tmp_path / "out/cleaned/labels.safetensors"}
    train(own, tmp_path / "trained", settings, flags=["--skip-test"]).succeeded()
    assert log_of(tmp_path / "trained/nice") == log_of(tmp_path / "out/cleaned")


def test_cleaning_an_export_again_takes_no_mined_label_for_a_persons(scenes, tmp_path):
    clean(scenes, tmp_path / "first").succeeded()
    train = load_dataset(export := tmp_path / "first/cleaned").train
    mined, given = (train.relations[(train.relations.origins == Origin.MINED) == wanted] for wanted in (True, False))
    assert len(mined) == sum(one.get("origin") == "mined" for one in relations_by_id(export).values()) > 0
    seen, by_people = SeenTriplets(train), SeenTriplets(train.with_relations(given))
    assert np.array_equal(seen.counts(mined.pairs), by_people.counts(mined.pairs))
    assert np.array_equal(seen.has_classes(mined.pairs), by_people.has_classes(mined.pairs))

    # There is room for exactly the additions that the export has already, so NICE mines no more.
    settings = {"NICE.NEG_NSD.GROUPS": "head,body,tail", "NICE.NEG_NSD.MAX_MINED_SHARE": len(mined) / len(given)}
    run_tiny("clean_labels", export, tmp_path / "second", settings).succeeded()
    assert "mined" not in {line["change"] for line in log_of(tmp_path / "second/cleaned")}
    labels = load_labels(tmp_path / "second/cleaned/labels.safetensors", train).relations
    assert set(labels.ids[labels.origins == Origin.MINED]) <= set(mined.ids)

    as_once_read = replace(train, relations=replace(train.relations, origins=0 * train.relations.origins))
    save_labels(tmp_path / "old.safetensors", as_once_read, as_once_read)
    assert len(load_labels(tmp_path / "old.safetensors", train).relations) == len(train.relations)
