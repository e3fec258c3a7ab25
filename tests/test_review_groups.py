"""Deciding in groups: from a random sample in a real browser, and from a file, to the export."""

import json
from dataclasses import replace

import numpy as np
import pytest
from browser import opened, reload
from cleaning_helpers import clean, decision, decisions_file, document, group, log_of, relations_by_id
from helpers import load_dataset, read, run_tiny
from review_helpers import card_of, download, focused, load, press, shown_decisions, shown_relations
from scipy.stats import binomtest

from nice.changes import Changes
from nice.judge.findings import Findings
from nice.judge.habits import NO_HABIT, Habit
from nice.triplets import group_sizes

REPORT = {"REPORT": True}


def many_additions(train):
    """150 sure ones of the first predicate, and 90 unsure ones of the second."""
    pairs = train.grid.distinct_pairs
    pairs = pairs[~np.isin(train.grid.cells(pairs), train.grid.cells(train.relations.pairs))][:240]
    return Changes.additions(pairs, np.repeat([1, 2], [150, 90]), "likely", chances=np.linspace(0.95, 0.3, 240))


def swaps(train):
    labels, cells = train.relations, train.grid.cells
    _, rows = np.unique(cells(labels.pairs), return_index=True)
    rows = rows[~np.isin(cells(labels.pairs[rows, ::-1]), cells(labels.pairs))][:30]
    turned = Changes.additions(labels.pairs[rows, ::-1], labels.predicates[rows], "turned", chances=0.8)
    return turned + Changes.of_labels(train, rows, 0, "swapped", chances=0.8, old_chances=0.2)


@pytest.fixture(scope="module")
def output(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups") / "out"
    clean(scenes, folder, many_additions, REPORT).succeeded()
    return folder


@pytest.fixture(scope="module")
def log(output):
    return log_of(output / "cleaned")


def added(folder):
    return {key: one for key, one in relations_by_id(folder / "cleaned").items() if one.get("origin") == "mined"}


def test_from_a_sample_to_the_export_by_keyboard(chromium, scenes, output, log, tmp_path):
    sure, name = [line["relation"] for line in log[:150]], f"additions of “{log[0]['new']}”"
    with opened(chromium, output / "report.html") as page:
        press(page, "j", "a", "g")  # a card that the reviewer picked is no part of the sample
        drawn = shown_relations(page)
        assert len(drawn) == 20 and set(drawn) < set(sure[1:]) and 40 < np.mean([*map(sure.index, drawn)]) < 110
        press(page, "Shift+A", "r", *"a" * 9)
        reload(page)
        assert shown_relations(page) == drawn and page.is_disabled("[name=acceptRest]")
        press(page, *"a" * 10)
        interval = binomtest(19, 20).proportion_ci(method="wilson")
        words = f"{int(100 * interval.low)}% to {int(100 * interval.high) + 1}%"
        assert f"19 of 20 right, so probably {words}" in page.inner_text("#advice") and focused(page) == "more"

        press(page, "Enter", *"a" * 10)
        assert focused(page) == "acceptRest"
        press(page, "Enter")
        assert page.inner_text("[name=decided]") == "31 decided, and 119 with their groups"
        press(page, "u")
        assert page.inner_text("[name=decided]") == "31 decided"
        press(page, "Shift+A", "Escape")
        page.select_option("[name=state]", "decided with a group")
        press(page, "j")
        overruled = focused(page)
        press(page, "r")
        file = download(page, tmp_path / "d.json")

    run = clean(scenes, tmp_path / "out", many_additions, REPORT, [file]).succeeded()
    records = added(tmp_path / "out")
    assert set(records) == set(sure) - {drawn[0], overruled} and "118 proposals are accepted" in run.err
    unseen = {key for key, one in records.items() if one.get("accepted_with_group") == name and "chance" in one}
    assert len(unseen) == 118 and {key for key, one in records.items() if "reviewed" in one} == set(records) - unseen
    lines = log_of(tmp_path / "out/cleaned")
    assert {one["relation"] for one in lines if one.get("decision") == "accept_with_group"} == unseen
    assert read(tmp_path / "out/cleaned/changes_summary.json")["groups"] == [
        {"name": name, "size": 150, "checked": 30, "right": 29, "accepted_unseen": 118, "rejected_unseen": 0}
    ]

    # In another browser, the next page knows all that, and the group can still be undone.
    with opened(chromium, tmp_path / "out/report.html") as page:
        press(page, "j")
        assert focused(page) == log[150]["relation"]  # the first that is undecided
        trust = page.inner_text("#trust")
        assert all(part in trust for part in ("29 of 30", "118 accepted unseen, applied", "1 of 2 additions"))
        again = read(download(page, tmp_path / "again.json"))
        assert sorted(again["decisions"], key=str) == sorted(read(file)["decisions"], key=str)
        assert sum(len(alike["ids"]) for alike in again["groups"][0]["members"]) == 118
        page.click("#trust button")
        reload(page)
        assert "groups" not in read(download(page, tmp_path / "undone.json"))
    with opened(chromium, output / "report.html") as page:
        assert load(page, tmp_path / "again.json") == "Loaded 32 decisions and 1 group from again.json."


def test_a_run_of_keys_passes_over_decided_cards(chromium, output, log):
    relations = [line["relation"] for line in log]
    with opened(chromium, output / "report.html") as page:
        press(page, "j", "j", "r", "r", "k", "k", "k", "a", "a")
        assert shown_decisions(page)[:5] == ["accept", "reject", "reject", "accept", None]
        press(page, "k", "k", "k", "a")  # unless a decision is being changed
        assert focused(page) == relations[2]

        press(page, "g", *"a" * 20, "Enter", "Escape")
        page.select_option("[name=predicate]", log[0]["new"])
        card_of(page, log[0]).locator("[name=undo]").click()
        press(page, "a")  # the only open card of several pages
        assert page.evaluate("document.activeElement.id") == "end"


def test_filters_make_a_group_and_a_poor_sample_is_not_advised(chromium, output, log, tmp_path):
    subject, object_ = (log[0][end]["label"] for end in ("subject", "object"))
    of_subject = [line for line in log if line["subject"]["label"] == subject]
    with opened(chromium, output / "report.html") as page:
        assert not page.is_visible("#trust")
        page.select_option("[name=subject]", subject)
        page.select_option("[name=object]", object_)
        assert shown_relations(page) == [one["relation"] for one in of_subject if one["object"]["label"] == object_]
        page.select_option("[name=object]", "")
        page.click("[name=check]")
        press(page, *"ar" * 10)
        assert focused(page) == "nextGroup" and "Too many may be wrong" in page.inner_text("#advice")
        press(page, "Shift+R")
        file = read(download(page, tmp_path / "d.json"))
        (rest,) = file["groups"]
        pairs = [ids[1:] for alike in rest["members"] for ids in alike["ids"]]
        pairs += [[one["subject_id"], one["object_id"]] for one in file["decisions"]]
        assert sorted(pairs) == sorted([str(one["subject"]["id"]), str(one["object"]["id"])] for one in of_subject)
        assert rest["decision"] == "reject"

        press(page, "g")  # its cards were drawn from another group, and do not count here
        assert "probably" not in page.inner_text("#advice") and len(shown_relations(page)) == 20


def test_a_swap_is_one_member_of_its_group(chromium, scenes, tmp_path):
    clean(scenes, tmp_path / "out", swaps, REPORT).succeeded()
    log = log_of(tmp_path / "out/cleaned")
    with opened(chromium, tmp_path / "out/report.html") as page:
        press(page, "g")
        drawn = shown_relations(page)
        assert "turn it round" in page.locator(".card").first.inner_text()
        press(page, "a", "u", "r", *"a" * 19, "Shift+A")
        assert "The other 10 are" in page.inner_text("#advice") and "10 accepted unseen" in page.inner_text("#trust")
        press(page, "Escape")
        drop, addition = next(
            pair for pair in zip(log[::2], log[1::2], strict=True) if pair[0]["relation"] not in drawn
        )
        card_of(page, addition).locator("[name=reject]").click()
        file = download(page, tmp_path / "d.json")
    clean(scenes, tmp_path / "out", swaps, decisions=[file]).succeeded()
    before, after = relations_by_id(scenes), relations_by_id(tmp_path / "out/cleaned")
    assert len(after) == len(before) and len(added(tmp_path / "out")) == 28
    assert drawn[0] in after and drop["relation"] in after


def test_groups_that_disagree_decide_nothing_and_a_card_wins(scenes, log, tmp_path):
    stray = log[9] | {"subject": {"id": 98765}}
    files = [
        decisions_file(tmp_path / "a.json", groups=[group([*log[:5], stray], "accept")]),
        decisions_file(tmp_path / "b.json", decision(log[4], "accept"), groups=[group(log[2:7], "reject", "others")]),
    ]
    run = clean(scenes, tmp_path / "out", many_additions, decisions=files).succeeded()
    states = [line["state"] for line in log_of(tmp_path / "out/cleaned")[:8]]
    assert states == ["exported"] * 2 + ["held_back"] * 2 + ["exported"] + ["rejected"] * 2 + ["held_back"]
    assert "disagree on 2 members" in run.err and "1 of its 6 members" in run.err
    assert [one["with_group"] for one in document(tmp_path / "out/cleaned")["rel_reviews"]] == ["others"] * 2


def test_a_group_keeps_its_members_whatever_is_proposed_and_is_no_persons_word(scenes, log, tmp_path):
    file = decisions_file(tmp_path / "d.json", groups=[group(log[:5], "accept")])
    clean(
        scenes, tmp_path / "out", lambda train: many_additions(train)[np.arange(3, 240)], decisions=[file]
    ).succeeded()
    assert {(one["subject_id"], one["object_id"]) for one in added(tmp_path / "out").values()} == {
        (line["subject"]["id"], line["object"]["id"]) for line in log[:5]
    }

    def drop_all(train):
        return Changes.of_labels(train, np.arange(len(train.relations)), 0, "", exported=True)

    clean(tmp_path / "out/cleaned", tmp_path / "again", drop_all).succeeded()
    assert not relations_by_id(tmp_path / "again/cleaned")


@pytest.fixture(scope="module")
def judged(scenes, tmp_path_factory):
    """The export of a real judge."""
    folder = tmp_path_factory.mktemp("judged")
    run_tiny("clean_labels", scenes, folder, config="configs/boxes/judge.yaml").succeeded()
    return folder / "cleaned"


def test_the_judge_learns_from_cards_and_not_from_groups(scenes, judged, tmp_path):
    def chances_after(*entries, **more):
        flags = ["--decisions", decisions_file(tmp_path / "d.json", *entries, **more)]
        settings = {"NICE.LABELS": judged / "labels.safetensors"}
        run_tiny("clean_labels", scenes, tmp_path / "out", settings, flags=flags).succeeded()
        return chances_in(tmp_path / "out/cleaned")

    def chances_in(folder):
        lines = map(json.loads, (folder / "label_chances.jsonl").read_text().splitlines())
        return {line["relation"]: line["chance"] for line in lines}

    before, lines = chances_in(judged), [line for line in log_of(judged) if line["old"]][:10]
    assert lines and chances_after(groups=[group(lines, "reject")]) == before
    after = chances_after(*(decision(line, "reject") for line in lines))
    assert all(after.pop(line["relation"]) > 0.95 for line in lines)
    assert np.mean([after[key] - before[key] for key in after]) > 0
    undecided = [line for line in log_of(tmp_path / "out/cleaned") if line["old"] and "decision" not in line]
    assert [line["old_chance"] for line in undecided] == sorted(after[line["relation"]] for line in undecided)


def test_a_habit_has_a_notice_and_is_a_group(chromium, scenes, judged, tmp_path):
    train, given = load_dataset(scenes).train, tmp_path / "out-given"
    habit = Habit(
        ("<b>on</b>", "under"), False, "<i>ann</i>", "1", "9", images=9, labels=25, against=0.9, against_elsewhere=0.1
    )
    findings = Findings.load(judged / "findings.npz", train)
    given.mkdir()
    replace(findings, habits=(habit,), habit_of=np.where(np.arange(len(train.relations)) < 25, 0, NO_HABIT)).save(
        given / "findings.npz"
    )

    def propose(train):
        return Changes.of_labels(train, np.arange(40), 0, "", chances=0.7, old_chances=0.3)

    run = clean(scenes, tmp_path / "out", propose, REPORT).succeeded()
    assert (
        habit.sentence in run.err and read(tmp_path / "out/cleaned/changes_summary.json")["habits"][0]["labels"] == 25
    )
    with opened(chromium, tmp_path / "out/report.html") as page:
        assert habit.sentence in page.inner_text(".habit") and "under habit 1" in page.inner_text("#leads tbody tr")
        page.click(".habit button")
        press(page, *"a" * 20, "Enter")
        file = download(page, tmp_path / "d.json")
    first = [line["relation"] for line in log_of(tmp_path / "out/cleaned")[:25]]
    clean(scenes, tmp_path / "out", propose, decisions=[file]).succeeded()
    assert set(relations_by_id(scenes)) - set(relations_by_id(tmp_path / "out/cleaned")) == set(first)


def corrections(step):
    """Of 60 labels, each to the predicate that lies `step` further on. Every other one is exported."""

    def propose(train):
        alone = np.flatnonzero(group_sizes(*train.relations.pairs.T) == 1)[:60]
        new = 1 + (train.relations.predicates[alone] - 1 + step) % (len(train.vocabulary.predicates) - 1)
        return Changes.of_labels(train, alone, new, "unlikely", chances=0.8, exported=np.arange(60) % 2)

    return propose


def test_a_group_and_its_sample_outlast_other_proposals(chromium, scenes, tmp_path):
    out = tmp_path / "out"
    clean(scenes, out, corrections(1), REPORT).succeeded()
    with opened(chromium, out / "report.html") as page:
        page.select_option("[name=change]", "corrected")
        page.click("[name=check]")
        press(page, *"a" * 20, "Enter")
        file = download(page, tmp_path / "d.json")
    wanted = {line["relation"]: line["new"] for line in log_of(out / "cleaned")}

    for name in ("second", "third"):
        clean(scenes, out, corrections(2), REPORT, [file]).succeeded()
        assert {line["relation"]: line["new"] for line in log_of(out / "cleaned") if line["exported"]} == wanted
        assert read(out / "cleaned/changes_summary.json")["groups"] == [
            {"name": "corrections", "size": 60, "checked": 20, "right": 20, "accepted_unseen": 40, "rejected_unseen": 0}
        ]
        with opened(chromium, out / "report.html") as page:
            file = download(page, tmp_path / f"{name}.json")


def test_no_group_overrules_the_review_of_an_earlier_cleaning(chromium, scenes, log, tmp_path):
    first = decisions_file(tmp_path / "first.json", *(decision(line, "reject") for line in log[:3]))
    clean(scenes, tmp_path / "first", many_additions, decisions=[first]).succeeded()
    data, out = tmp_path / "first/cleaned", tmp_path / "out"
    clean(data, out, many_additions, REPORT).succeeded()
    with opened(chromium, out / "report.html") as page:
        press(page, "g", *"a" * 20, "Enter")
        assert page.inner_text("[name=decided]") == "20 decided, and 127 with their groups"

    file = decisions_file(tmp_path / "d.json", decision(log[0], "accept"), groups=[group(log[:5], "accept")])
    run = clean(data, out, many_additions, decisions=[file]).succeeded()
    assert [line["exported"] for line in log_of(out / "cleaned")[:6]] == [True, False, False, True, True, False]
    assert "2 members of groups" in run.err


def test_a_group_of_exported_changes_is_the_same_in_the_next_round(chromium, scenes, tmp_path):
    out = tmp_path / "out"
    clean(scenes, out, corrections(1), REPORT).succeeded()
    with opened(chromium, out / "report.html") as page:
        press(page, "g", *"r" * 20, "Enter", "g", *"a" * 20, "Enter")
        file = download(page, tmp_path / "d.json")
    clean(scenes, out, corrections(1), REPORT, [file]).succeeded()
    lines = {line["group"]: line for line in log_of(out / "cleaned") if "group" in line}
    rejected, accepted = lines.pop("exported changes"), *lines.values()

    with opened(chromium, out / "report.html") as page:
        for _ in range(2):
            page.click("#trust button:text('Undo')")
        for line, state, fate in [(rejected, "rejected", "Exported"), (accepted, "exported", "Held back")]:
            page.select_option("[name=state]", state)
            assert card_of(page, line).locator(".fate").inner_text().startswith(f"{fate}, unless")
        page.click("[name=check]")
        assert "0 of 20 right" in page.inner_text("#advice") and "other 10" in page.inner_text("[name=rejectRest]")
