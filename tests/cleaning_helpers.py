"""Runs clean_labels on proposals that a test makes, so that nothing is trained and every count is known."""

import json

import numpy as np
from helpers import load_dataset, read, run_tiny

from nice.changes import Changes, apply_changes
from nice.record import save_labels, save_proposals
from sgg.data.annotations import Origin


def random_proposals(train, seed=0):
    """Of every kind, about half of them exported."""
    rng, predicates = np.random.default_rng(seed), len(train.vocabulary.predicates)
    rows = rng.permutation(len(train.relations))[: max(len(train.relations) // 3, 1)]
    old = train.relations.predicates[rows]
    other = 1 + (old + rng.integers(0, max(predicates - 2, 1), len(rows))) % (predicates - 1)
    new = np.choose(np.arange(len(rows)) % 4, [other, other, 0, old])
    pairs = train.grid.distinct_pairs
    pairs = rng.permutation(pairs[~np.isin(train.grid.cells(pairs), train.grid.cells(train.relations.pairs))])[:30]

    def verdict(count):
        chances = rng.random(count)
        return {"chances": chances, "exported": (chances > 0.5) | (np.arange(count) == 0)}

    voters = np.column_stack([train.relations.pairs, train.relations.predicates])[rows[::-1], None]
    labels = Changes.of_labels(
        train, rows, new, "outvoted", old_chances=rng.random(len(rows)) / 2, voters=voters, **verdict(len(rows))
    )
    added = rng.integers(1, predicates, len(pairs))
    return labels + Changes.additions(pairs, added, "likely", evidence={"confidence": 0.75}, **verdict(len(pairs)))


def clean(data, output, propose=random_proposals, settings=None, decisions=(), train=None, flags=(), label_chances=0.5):
    train, given = train or load_dataset(data).train, output.with_name(f"{output.name}-given")
    changes = propose(train)
    save_labels(given / "labels.safetensors", apply_changes(train, changes), train)
    save_proposals(given / "proposals.npz", changes, np.resize(label_chances, len(train.relations)), train)
    flags = [*flags, *(word for file in decisions for word in ("--decisions", file))]
    return run_tiny(
        "clean_labels", data, output, {"NICE.LABELS": given / "labels.safetensors", **(settings or {})}, flags=flags
    )


def decision(line, word, **more):
    """An entry of a file of decisions, about a line of the log."""
    about = {key: line[key] for key in ("relation", "image_id", "old")} | {"proposed": line["new"]}
    return about | {f"{end}_id": line[end]["id"] for end in ("subject", "object")} | {"decision": word} | more


def group(lines, word, name="some"):
    """A group in a file of decisions, whose members are lines of the log."""
    members = [
        {
            "old": one["old"],
            "proposed": one["new"],
            "ids": [[one["image_id"], one["subject"]["id"], one["object"]["id"], one["relation"]]],
        }
        for one in lines
    ]
    return {"name": name, "size": len(lines), "decision": word, "members": members}


def decisions_file(path, *entries, **more):
    path.write_text(json.dumps({"format": 1, "decisions": entries, **more}))
    return path


def damaged_decisions(good):
    """Texts of files that neither the page nor the command takes, each with words of the cause."""
    files = [
        ([good], "not a file of decisions"),
        ({"format": 1, "decisions": {"0": good}}, "not a file of decisions"),
        ({"decisions": [good]}, "'format' is missing"),
        ({"format": 2, "decisions": []}, "format version 2 is newer"),
        *(({"format": odd, "decisions": [good]}, "'format' must be a number") for odd in ("1", None, True, [1])),
    ]
    for entry, words in [
        (None, "it must be an object, not null"),
        (good | {"decision": "maybe"}, "'decision' must be accept, reject or relabel, not \"maybe\""),
        (good | {"decision": ["accept"]}, "'decision' must be accept, reject or relabel"),
        (good | {"decision": "relabel"}, "'predicate' is missing"),
        (good | {"decision": "relabel", "predicate": 3}, "'predicate' must be a predicate's name or null, not 3"),
        (good | {"old": ["on"]}, "'old' must be a predicate's name or null"),
        (good | {"proposed": False}, "'proposed' must be a predicate's name or null, not false"),
        (good | {"old": None, "proposed": None}, "'old' and 'proposed' cannot both be null"),
        (good | {"subject_id": True}, "'subject_id' must be a number or text, not true"),
        (good | {"relation": None}, "'relation' must be a number or text, not null"),
        (good | {"image_id": {}}, "'image_id' must be a number or text"),
        (good | {"drawn_from": "all"}, "'drawn_from' must be a group's name and size"),
        (good | {"drawn_from": {"name": "all"}}, "'size' is missing"),
    ]:
        files.append(({"format": 1, "decisions": [good, entry]}, f"decision number 2: {words}"))
    files.append(({"format": 1, "decisions": [good], "groups": None}, "'groups' must be a list, not null"))
    empty = {"name": "some", "size": 1, "decision": "accept", "members": []}
    for record, words in [
        ([], "it must be an object, not []"),
        (empty | {"name": 1}, "'name' must be text"),
        (empty | {"size": 1.5}, "'size' must be a whole number"),
        (empty | {"decision": "relabel"}, "'decision' must be accept or reject"),
        (empty | {"members": {}}, "'members' must be a list"),
        (empty | {"members": [good]}, "'ids' is missing"),
        (empty | {"members": [good | {"ids": [1]}]}, "'ids' must be a list of lists"),
        (empty | {"members": [{"old": None, "proposed": "on", "ids": [[1, 2]]}]}, "'object_id' is missing"),
    ]:
        files.append(({"format": 1, "decisions": [good], "groups": [empty, record]}, f"group number 2: {words}"))
    return [(json.dumps(contents), words) for contents, words in files]


def misfit_decisions(line, elsewhere):
    """Entries that the data does not bear out, each with the cause. `elsewhere` is a line about another image."""
    good, box, other = decision(line, "accept"), line["subject"]["id"], elsewhere["object"]["id"]
    return [
        (good | {"subject_id": 98765}, "the training split has no box 98765"),
        (good | {"image_id": elsewhere["image_id"]}, f"box {box} is not in image {elsewhere['image_id']}"),
        (good | {"image_id": None, "object_id": other}, "its boxes are in two images"),
        (good | {"subject_class": "yeti"}, f'box {box} is not of the class "yeti"'),
        (good | {"decision": "relabel", "predicate": "zzz"}, '"zzz" is no predicate of the data set'),
        (good | {"relation": 98765}, f"no training relation 98765 says {json.dumps(line['old'])} of those boxes"),
    ]


def document(folder, split="train"):
    return read(folder / split / "_annotations.coco.json")


def relations_by_id(folder, split="train"):
    return {record["id"]: record for record in document(folder, split)["rel_annotations"]}


def log_of(folder):
    return [json.loads(line) for line in (folder / "changes.jsonl").read_bytes().splitlines()]


def triplets(*splits):
    """Every label with its image's file, its boxes and its names, in an order that ids do not affect."""
    return sorted(
        (split.path(image).name, *split.boxes[pair].round(2).ravel().tolist(), *split.labels[pair].tolist(), predicate)
        for split in splits
        for image, pair, predicate, origin in zip(
            split.relation_images,
            split.relations.pairs,
            split.relations.predicates,
            split.relations.origins,
            strict=True,
        )
        if origin != Origin.DROPPED
    )
