"""The export of clean_labels, its log, and decisions on it."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from cleaning_helpers import (
    clean,
    damaged_decisions,
    decision,
    decisions_file,
    document,
    log_of,
    misfit_decisions,
    random_proposals,
    relations_by_id,
    triplets,
)
from helpers import ROOT, copy_of, editing, load_dataset, make_split, read, run_tiny, train
from test_benchmark_files import write_gqa, write_rel_json, write_vg

from nice.changes import Changes, apply_changes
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
    expected = triplets(apply_changes(data.train, random_proposals(data.train)))
    assert set(triplets(exported.train)) == set(expected)
    repeats = Counter(triplets(exported.train)) - Counter(set(expected))
    assert repeats <= Counter(triplets(data.train)) - Counter(set(triplets(data.train)))  # none but the input's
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


@pytest.fixture(scope="module")
def proposed(own, tmp_path_factory):
    """The log's lines by kind and fate."""
    output = tmp_path_factory.mktemp("proposed") / "out"
    clean(own, output).succeeded()
    log = log_of(output / "cleaned")
    return {
        key: [one for one in log if (one["change"], one["exported"]) == key and "proposed" not in one]
        for key in sorted({(one["change"], one["exported"]) for one in log})
    }


def drop_all(train):
    return Changes.of_labels(train, np.arange(len(train.relations)), 0, "", exported=True)


@pytest.mark.parametrize("proposes_the_same", [True, False])
def test_decisions_hold_whatever_is_proposed(own, proposed, tmp_path, proposes_the_same):
    names = {predicate["id"]: predicate["name"] for predicate in document(own)["rel_categories"]}
    cases = []
    labels = Counter((one["subject_id"], one["object_id"]) for one in relations_by_id(own).values())
    for group in proposed.values():
        first, second, third = [one for one in group if labels[one["subject"]["id"], one["object"]["id"]] < 2][:3]
        other = next(name for name in names.values() if name not in (third["old"], third["new"]))
        cases += [(first, decision(first, "accept"), first["new"]), (second, decision(second, "reject"), second["old"])]
        cases += [(third, decision(third, "relabel", predicate=other), other)]
    file = decisions_file(tmp_path / "d.json", *(entry for _, entry, _ in cases))

    propose = random_proposals if proposes_the_same else no_proposals
    clean(own, tmp_path / "out", propose, decisions=[file]).succeeded()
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

    clean(folder, tmp_path / "again", drop_all).succeeded()
    upheld = {line["relation"] for line, entry, _ in cases if line["old"] and entry["decision"] == "reject"}
    reviewed = {key: one for key, one in after.items() if "reviewed" in one or key in upheld}
    assert upheld and relations_by_id(tmp_path / "again/cleaned") == reviewed


def test_a_rejected_addition_does_not_come_back(own, proposed, tmp_path):
    line = proposed["mined", True][0]
    clean(own, tmp_path / "out", decisions=[decisions_file(tmp_path / "d.json", decision(line, "reject"))]).succeeded()

    def add_it(train):
        boxes = [box["id"] for box in read_documents(load_dataset(own), {"train": document(own)})["train"].boxes]
        pair = [boxes.index(line[end]["id"]) for end in ("subject", "object")]
        return Changes.additions([pair], [train.vocabulary.predicates.index(line["new"])], "", exported=True)

    for data, is_exported in ((own, True), (tmp_path / "out/cleaned", False)):
        clean(data, tmp_path / "again", add_it).succeeded()
        assert [one["exported"] for one in log_of(tmp_path / "again/cleaned")] == [is_exported]


def test_a_relabelled_addition_is_not_added_twice(own, proposed, tmp_path):
    line = proposed["mined", True][0]
    other = next(one["name"] for one in document(own)["rel_categories"] if one["name"] != line["new"])
    twice = [decision(line, "accept"), decision(line | {"new": other}, "relabel", predicate=line["new"])]
    clean(own, tmp_path / "out", decisions=[decisions_file(tmp_path / "d.json", *twice)]).succeeded()
    assert_holds_the_changes(tmp_path / "out/cleaned", load_dataset(own))


def no_proposals(train):
    return Changes.additions([], [], "")


def on_label(data, record, predicate):
    """The decision that a label of the training file is to have this predicate, or none."""
    old = next(one["name"] for one in document(data)["rel_categories"] if one["id"] == record["predicate_id"])
    about = {key: record[key] for key in ("image_id", "subject_id", "object_id")} | {"relation": record["id"]}
    return about | {"old": old, "proposed": None, "decision": "relabel", "predicate": predicate}


def test_a_relabelling_to_a_predicate_of_the_pair_leaves_it_once(own, tmp_path):
    before, folder = relations_by_id(own), tmp_path / "out/cleaned"
    first, second = next(
        pair
        for pair in combinations(before.values(), 2)
        if len({(one["subject_id"], one["object_id"]) for one in pair}) == 1
    )
    file = decisions_file(tmp_path / "d.json", on_label(own, first, on_label(own, second, None)["old"]))
    clean(own, tmp_path / "out", no_proposals, decisions=[file]).succeeded()
    assert relations_by_id(folder) == {key: record for key, record in before.items() if record is not first}
    assert [(one["change"], one["decision"], one["exported"]) for one in log_of(folder)] == [
        ("dropped", "relabel", True)
    ]
    assert read(folder / "changes_summary.json")["labels_after"] == len(before) - 1
    assert triplets(load_labels(folder / "labels.safetensors", load_dataset(own).train)) == triplets(
        load_dataset(folder).train
    )

    clean(folder, tmp_path / "again", drop_all).succeeded()
    assert list(relations_by_id(tmp_path / "again/cleaned")) == [second["id"]]


@pytest.mark.parametrize("seed", range(3))
def test_any_decisions_leave_the_counts_true_and_bring_no_repeat(own, proposed, tmp_path, seed):
    rng, names = np.random.default_rng(seed), [None, *load_dataset(own).vocabulary.predicates[1:]]
    lines = [line for group in proposed.values() for line in group if rng.random() < 0.6]
    entries = [
        decision(line, rng.choice(["accept", "reject", "relabel"]), predicate=rng.choice(names)) for line in lines
    ]
    run = clean(own, tmp_path / "out", decisions=[decisions_file(tmp_path / "d.json", *entries)]).succeeded()
    folder = tmp_path / "out/cleaned"
    log, summary, exported = log_of(folder), read(folder / "changes_summary.json"), triplets(load_dataset(folder).train)
    assert len(exported) == len(set(exported)) == summary["labels_after"]
    for line in log:
        assert line["state"] == ("exported" if line["exported"] else "rejected" if "decision" in line else "held_back")
    counts = Counter((line["change"], line["state"]) for line in log)
    assert all(summary["changes"][kind][state] == count for (kind, state), count in counts.items())
    assert f"; {sum(line['state'] == 'held_back' for line in log)} proposals are held back" in run.err


def test_damaged_and_foreign_decisions_are_refused_before_any_work(own, scenes, proposed, tmp_path):
    good, path = decision(proposed["corrected", True][0], "accept"), tmp_path / "d.json"
    for text, words in [*damaged_decisions(good), ('{"format": 1, "decis', "line 1")]:
        path.write_text(text)
        run_tiny("clean_labels", own, tmp_path, flags=["--decisions", path]).refused(path, words)
    decisions_file(path, good)
    run_tiny("clean_labels", scenes, tmp_path, flags=["--decisions", path]).refused(path, "other data", "no box")
    assert not (tmp_path / "cleaned").exists()


def test_each_decision_is_checked_by_itself(own, proposed, tmp_path):
    data, (line, *others) = copy_of(own, tmp_path), proposed["corrected", False]
    with editing(data, "train") as file:
        file["annotations"][0]["bbox"][0] += 1
    misfits = misfit_decisions(line, next(one for one in others if one["image_id"] != line["image_id"]))
    good = decision(line, "accept") | {"relation": f"{line['relation']}.0", "image_id": float(line["image_id"])}
    path = tmp_path / "d.json"
    path.write_text(json.dumps({"format": 1, "data": "5d41402a", "decisions": [*(one for one, _ in misfits), good]}))
    run = clean(data, tmp_path / "out", no_proposals, decisions=[path]).succeeded()
    named = [f"{path}: decision number {number}: {cause}" for number, (_, cause) in enumerate(misfits, 1)]
    assert read(tmp_path / "out/cleaned/changes_summary.json")["not_applied"] == named
    assert all(f"not applied: {one}" in run.err for one in named)
    assert [(one["relation"], one["new"]) for one in log_of(tmp_path / "out/cleaned")] == [
        (line["relation"], line["new"])
    ]


def test_a_decision_follows_its_label_when_relations_are_numbered_anew(scenes, tmp_path):
    data, records = copy_of(scenes, tmp_path), document(scenes)["rel_annotations"]
    with editing(data, "train") as file:
        del file["rel_annotations"][0]
        for relation in file["rel_annotations"]:
            del relation["id"]
    one_of_two = on_label(scenes, records[7], None) | {"repeated": True}  # its copy may be the one that is left
    file = decisions_file(tmp_path / "d.json", on_label(scenes, records[5], None), one_of_two)
    run = clean(data, tmp_path / "out", no_proposals, decisions=[file]).succeeded()
    kept = [record | {"id": None} for record in document(tmp_path / "out/cleaned")["rel_annotations"]]
    assert kept == [record | {"id": None} for record in records[1:5] + records[6:]]
    assert "decision number 2: no training relation" in run.err


def test_several_files_apply_and_a_conflict_changes_nothing(own, proposed, tmp_path):
    disputed, agreed, mine, yours = proposed["corrected", True][:4]
    first = decisions_file(tmp_path / "a.json", *(decision(line, "reject") for line in (disputed, agreed, mine)))
    also = decision(agreed | {"new": None}, "reject")  # made where something else was proposed
    second = decisions_file(tmp_path / "b.json", decision(disputed, "accept"), also, decision(yours, "reject"))
    run = clean(own, tmp_path / "out", decisions=[first, second]).succeeded()
    before, after = relations_by_id(own), relations_by_id(tmp_path / "out/cleaned")
    ids = [line["relation"] for line in (disputed, agreed, mine, yours)]
    states = {line["relation"]: line["state"] for line in log_of(tmp_path / "out/cleaned")}
    assert [after[key] for key in ids] == [before[key] for key in ids]
    assert [states[key] for key in ids] == ["held_back", "rejected", "rejected", "rejected"]
    (conflict,) = read(tmp_path / "out/cleaned/changes_summary.json")["not_applied"]
    assert conflict in run.err and f"conflict over relation {ids[0]}," in conflict
    for file, chosen in ((first, disputed["old"]), (second, disputed["new"])):
        assert f'{file}: decision number 1 chose "{chosen}"' in conflict


def test_half_a_swap_does_not_lose_the_label_unsaid(scenes, tmp_path):
    def swap(exported):
        def propose(train):
            turned = Changes.additions(
                train.relations.pairs[0, ::-1], train.relations.predicates[0], "", exported=exported
            )
            return turned + Changes.of_labels(train, [0], 0, "", exported=exported)

        return propose

    clean(scenes, tmp_path / "out", swap(True)).succeeded()
    drop, addition = log_of(tmp_path / "out/cleaned")
    for half in (drop, addition):
        file = decisions_file(tmp_path / "d.json", decision(half, "reject"))
        clean(scenes, tmp_path / "out", swap(True), decisions=[file]).succeeded()
        assert relations_by_id(tmp_path / "out/cleaned") == relations_by_id(scenes)
    file = decisions_file(tmp_path / "d.json", decision(drop, "accept"))
    run = clean(scenes, tmp_path / "out", swap(False), decisions=[file]).succeeded()
    assert f"the other half of the swap is undecided: relation {drop['relation']}" in run.err


def test_a_rerun_loses_no_reviewed_export_and_no_file_of_the_user(own, proposed, tmp_path):
    def contents(folder):
        files = [folder / "report.html", *(folder / "cleaned").rglob("*")]
        return {file.relative_to(folder): file.read_bytes() for file in files if file.is_file()}

    output, report = tmp_path / "out", {"REPORT": True}
    output.mkdir()
    (output / "report.html").write_text("my own notes")
    file = decisions_file(tmp_path / "d.json", decision(proposed["corrected", True][0], "reject"))
    for _ in range(2):
        clean(own, output, settings=report, decisions=[file]).succeeded()
    assert [path.name for path in (output / "earlier").iterdir()] == ["1"]
    assert (output / "earlier/1/report.html").read_text() == "my own notes"

    reviewed = contents(output)
    run = clean(own, output).succeeded()
    assert contents(output / "earlier/2") == reviewed and not (output / "report.html").exists()
    assert f"It is kept as {output / 'earlier/2/cleaned'}" in run.err


def test_no_chance_is_rounded_to_certainty(scenes, tmp_path):
    def propose(train):
        other = train.relations.predicates[0] % 5 + 1
        return Changes.of_labels(train, [0], other, "", chances=0.99999, old_chances=0, exported=True)

    clean(scenes, tmp_path / "out", propose).succeeded()
    (line,) = log_of(tmp_path / "out/cleaned")
    assert (line["chance"], line["old_chance"]) == (0.9999, 0.0001)
    assert relations_by_id(tmp_path / "out/cleaned")[line["relation"]]["chance"] == 0.9999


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
