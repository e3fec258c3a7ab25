"""The label review in a real browser, from a click to the changed export."""

import io
import json
import shutil
from base64 import b64decode

import numpy as np
import pytest
from browser import ODD, opened, reload, with_odd_names
from cleaning_helpers import (
    clean,
    damaged_decisions,
    decision,
    decisions_file,
    document,
    log_of,
    misfit_decisions,
    relations_by_id,
)
from helpers import copy_of, editing, load_dataset, read
from PIL import Image
from review_helpers import card_of, download, focused, load, press, shown_decisions, shown_relations, words_of

from nice.changes import Changes
from nicest.display.report import page as report_page
from sgg.evaluation.graphs import SceneGraph

REPORT = {"REPORT": True}


@pytest.fixture(scope="module")
def data(scenes, tmp_path_factory):
    return with_odd_names(scenes, tmp_path_factory.mktemp("review"))


@pytest.fixture(scope="module")
def output(data):
    clean(data, data.with_name("out"), settings=REPORT).succeeded()
    return data.with_name("out")


@pytest.fixture(scope="module")
def corrections(output):
    return [line for line in log_of(output / "cleaned") if line["change"] == "corrected"]


def test_from_a_click_to_the_changed_export(chromium, data, output, tmp_path):
    log, names = log_of(output / "cleaned"), {one["id"]: one["name"] for one in document(data)["rel_categories"]}
    corrections = [line for line in log if line["change"] == "corrected"]
    held = next(line for line in corrections if not line["exported"])
    made, relabelled = [line for line in corrections if line["exported"]][:2]
    typed = next(name for name in ODD if name not in (relabelled["old"], relabelled["new"]))
    additions = [line for line in log if line["change"] == "mined"]
    assert additions[0]["exported"] and not additions[-1]["exported"]

    with opened(chromium, output / "report.html") as page:

        def card(line):
            return page.locator(f".card[data-relation='{line['relation']}']")

        page.select_option("[name=change]", "corrected")
        card(held).get_by_role("button", name="Accept").click()
        card(made).get_by_role("button", name="Reject").click()
        card(relabelled).get_by_role("button", name="Relabel").click()
        page.locator("#relabel").get_by_role("button", name=typed, exact=True).click()

        page.select_option("[name=change]", "mined")
        for key in ["a", "r", "l", *"hold", "Enter", "r", "k", "u", "Control+a"]:  # the first only finds the first card
            page.keyboard.press(key)
        card(additions[-1]).locator("h4").click()
        page.keyboard.press("a")

        reload(page)
        page.select_option("[name=change]", "")
        page.select_option("[name=state]", "decided")
        assert page.locator(".card[data-decision]").count() == page.locator(".card").count() == 6
        assert card(relabelled).locator(".fate").inner_text() == f"Relabelled: it becomes {typed}"
        decisions = download(page, tmp_path / "decisions.json")

    clean(data, tmp_path / "out", settings=REPORT, decisions=[decisions]).succeeded()
    before, after = (
        {key: names[record["predicate_id"]] for key, record in relations_by_id(folder / "cleaned").items()}
        for folder in (output, tmp_path / "out")
    )
    assert {key: after.get(key) for key in before | after if before.get(key) != after.get(key)} == {
        held["relation"]: held["new"],
        made["relation"]: made["old"],
        relabelled["relation"]: typed,
        additions[0]["relation"]: None,
        additions[1]["relation"]: "holding",
        additions[-1]["relation"]: additions[-1]["new"],
    }

    # In another browser the new page knows them, and the old one can load them.
    with opened(chromium, tmp_path / "out/report.html") as page:
        again = read(download(page, tmp_path / "again.json"))["decisions"]
        assert sorted(again, key=str) == sorted(read(decisions)["decisions"], key=str)
    with opened(chromium, output / "report.html") as page:
        assert load(page, decisions) == "Loaded 6 decisions from decisions.json."


def totals(page):
    """The first number of each cell, by kind and column."""
    (_, *columns), *rows = (row.split("\t") for row in page.locator("#totals tr").all_inner_texts())
    numbers = {row[0].split()[0]: [int(cell.partition(" ")[0].rstrip("%") or 0) for cell in row[1:]] for row in rows}
    return {kind: dict(zip(columns, cells, strict=True)) for kind, cells in numbers.items()}


def test_the_counts_the_order_and_the_filters(chromium, data, output):
    log = log_of(output / "cleaned")
    seen = {one for image in load_dataset(data).train.chunks(1) for one in SceneGraph.annotated(image).triplets()}
    unseen = [
        one for one in log if one["new"] and (one["subject"]["label"], one["new"], one["object"]["label"]) not in seen
    ]
    assert {line["change"] for line in unseen} == {"mined", "corrected"}

    def ids(lines):
        return [line["relation"] for line in lines]

    with opened(chromium, output / "report.html") as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 1024
        assert page.locator("#balance b").all_inner_texts() == [
            str(len(relations_by_id(one))) for one in (data, output / "cleaned")
        ]
        for kind, cells in totals(page).items():
            own = [line for line in log if line["change"] == kind]
            chances = [line["chance"] for line in own if line["exported"]]
            assert cells == {
                "proposed": len(own),
                "held back": len(own) - len(chances),
                "exported": len(chances),
                "of these, expect right": round(100 * np.mean(chances)) if chances else 0,
                "never in training": sum(one in unseen for one in own),
            }

        first = min((line for line in log if line["old"]), key=lambda line: line["old_chance"])
        text = page.locator(".card").first.inner_text()
        assert all(part in text for part in (f"relation {first['relation']} ", first["old"], first["reason"], "voted"))
        assert page.locator(".card").count() < len(log) and shown_relations(page) == ids(log)

        page.select_option("[name=predicate]", ODD[0])
        involved = [line for line in log if ODD[0] in (line["old"], line["new"])]
        assert shown_relations(page) == ids(involved) and 0 < len(involved) < len(log)
        page.click("text=From old to new predicate")
        assert sum(map(int, page.locator("#moves tr:visible td:nth-child(4)").all_inner_texts())) == len(involved)
        page.select_option("[name=predicate]", "")

        page.check("[name=unseen]")
        assert page.locator(".card mark").count() == page.locator(".card").count()
        assert shown_relations(page) == ids(unseen)
        page.uncheck("[name=unseen]")

        page.select_option("[name=order]", "unsure")
        page.select_option("[name=state]", "exported")
        assert shown_relations(page) == ids(
            sorted((one for one in log if one["exported"]), key=lambda one: one["chance"])
        )
        assert page.locator("script").count() == 1 and not page.locator(".card b b").count()


def test_after_decisions_the_filters_agree_with_the_table_and_the_log(chromium, data, output, tmp_path):
    rng, lines = np.random.default_rng(0), log_of(output / "cleaned")[::2]
    words = rng.choice(["accept", "reject", "relabel"], len(lines))
    entries = [
        decision(line, word, predicate=rng.choice([None, *ODD])) for line, word in zip(lines, words, strict=True)
    ]
    clean(
        data, tmp_path / "out", settings=REPORT, decisions=[decisions_file(tmp_path / "d.json", *entries)]
    ).succeeded()
    log = log_of(tmp_path / "out/cleaned")
    with opened(chromium, tmp_path / "out/report.html") as page:
        for kind, cells in totals(page).items():
            page.select_option("[name=change]", kind)
            for state in ("exported", "held back", "rejected"):
                page.select_option("[name=state]", state)
                own = [
                    one["relation"] for one in log if (one["change"], one["state"]) == (kind, state.replace(" ", "_"))
                ]
                assert shown_relations(page) == own and cells[state] == len(own)
        page.select_option("[name=change]", "")
        page.select_option("[name=state]", "")
        for name in ODD[:2]:
            page.select_option("[name=predicate]", name)
            involved = [line["relation"] for line in log if name in (line["old"], line["new"])]
            assert shown_relations(page) == involved
            assert page.inner_text("[name=predicate] :checked").endswith(f"({len(involved)})")


def test_expect_right_is_the_mean_chance_of_what_nobody_decided(chromium, scenes, tmp_path):
    def propose(train):
        others = train.relations.predicates[:3] % 5 + 1
        corrected = Changes.of_labels(train, [0, 1, 2], others, "", chances=[0.94, 0.86, 0.6], exported=True)
        return corrected + Changes.of_labels(train, [3], 0, "", chances=1, old_chances=0, exported=True)

    clean(scenes, tmp_path / "out", propose).succeeded()
    least_sure = min(log_of(tmp_path / "out/cleaned"), key=lambda line: line["chance"])
    file = decisions_file(tmp_path / "d.json", decision(least_sure, "accept"))
    clean(scenes, tmp_path / "out", propose, REPORT, [file]).succeeded()
    with opened(chromium, tmp_path / "out/report.html") as page:
        corrected, dropped = (row.split("\t")[4:7] for row in page.locator("#totals tr").all_inner_texts()[1:3])
        assert (corrected, dropped) == (["3", "1", "90%"], ["1", "0", "over 99%"])
        assert page.locator(".card").first.locator(".chance").all_inner_texts() == [
            "(under 1% likely)",
            "(over 99% likely)",
        ]


def test_the_filter_bar_works_by_keyboard(chromium, output, corrections):
    with opened(chromium, output / "report.html") as page:
        page.focus("[name=order]")
        press(page, "Tab", "ArrowDown", "ArrowDown")
        assert focused(page) == "change" and shown_relations(page) == [line["relation"] for line in corrections]
        press(page, *["Tab"] * 7, "Space", "Enter")
        assert page.is_checked("[name=unseen]") and page.url.endswith(".html")
        press(page, "Space", "j")
        assert focused(page) == corrections[0]["relation"]


def test_undo_takes_back_the_last_decision(chromium, output, corrections):
    with opened(chromium, output / "report.html") as page:
        page.select_option("[name=change]", "corrected")
        press(page, "j", "a", "a", "a", "k", "k", "k", "r", "u")
        assert shown_decisions(page)[:4] == ["accept", "accept", "accept", None]
        assert focused(page) == corrections[0]["relation"]
        press(page, "u")
        assert shown_decisions(page)[:4] == ["accept", "accept", None, None]
        press(page, "k", "k", "u")  # on a card that the reviewer went to, it is that card's
        assert shown_decisions(page)[:4] == [None, "accept", None, None]
        reload(page)
        press(page, "r", "u", "u")
        assert shown_decisions(page)[:4] == [None, "accept", None, None]


def test_the_place_survives_a_reload_a_tall_card_and_the_last_card(chromium, output, corrections):
    def room_above_the_card():
        bar, card = (page.locator(one).bounding_box() for one in ("#filters", ".card:focus"))
        return round(card["y"] - bar["y"] - bar["height"])

    with opened(chromium, output / "report.html") as page:
        page.set_viewport_size({"width": 500, "height": 480})
        page.select_option("[name=change]", "corrected")
        for key in "jjjjk":
            press(page, key)
            assert 0 <= room_above_the_card() <= 12
        reload(page)
        assert page.input_value("[name=change]") == "corrected" and focused(page) == corrections[2]["relation"]
        assert 0 <= room_above_the_card() <= 12

        press(page, *"j" * len(corrections), "a", "r", "r")
        reload(page)
        press(page, "r", "r")
        assert shown_decisions(page) == [None] * (len(corrections) - 1) + ["accept"]
        press(page, "k")
        assert focused(page) == corrections[-1]["relation"]

        page.select_option("[name=change]", "")
        page.click("[name=next]")
        on_the_second_page = focused(page)
        reload(page)
        assert focused(page) == on_the_second_page and page.inner_text("[name=shown]").startswith("49 to")


def test_a_colleagues_file_replaces_no_decision(chromium, data, output, corrections, tmp_path):
    first, second, third = (line["relation"] for line in corrections[:3])
    theirs = decisions_file(tmp_path / "theirs.json", *(decision(line, "reject") for line in corrections[:3]))
    with opened(chromium, output / "report.html") as page:
        page.select_option("[name=change]", "corrected")
        press(page, "j", "a", "a")
        assert load(page, theirs) == "Loaded 1 decision from theirs.json, and 2 in conflict."
        reload(page)
        both = download(page, tmp_path / "both.json")
        assert words_of(both) == {first: "accept", second: "accept", third: "reject"}
        assert words_of(both, "conflicts") == {first: "reject", second: "reject"}
    run = clean(data, tmp_path / "out", decisions=[both]).succeeded()
    assert "3 decisions are applied" in run.err and "conflicts that were left open" in run.err

    with opened(chromium, output / "report.html") as page:
        load(page, both)
        page.click("text=Show the conflicts")
        assert shown_relations(page) == [first, second]
        assert f"chose {corrections[0]['old']}" in card_of(page, corrections[0]).locator(".warning").inner_text()
        card_of(page, corrections[0]).get_by_text("Take that").click()
        card_of(page, corrections[1]).get_by_text("Keep this").click()
        assert not page.is_visible("#conflicts")
        settled = download(page, tmp_path / "settled.json")
        assert words_of(settled) == {first: "reject", second: "accept", third: "reject"} and "conflicts" not in read(
            settled
        )


def test_a_conflict_without_a_card_can_be_settled(chromium, output, tmp_path):
    line = log_of(output / "cleaned")[0]
    addition = decision(line | {"old": None, "new": line["old"]}, "accept")
    with opened(chromium, output / "report.html") as page:
        load(page, decisions_file(tmp_path / "mine.json", addition))
        load(page, decisions_file(tmp_path / "theirs.json", addition | {"decision": "reject"}))
        for button, word in {"Take the others": "reject", "Keep these": "accept"}.items():
            page.get_by_role("button", name=button).click()
            settled = read(download(page, tmp_path / "d.json"))
            assert [entry["decision"] for entry in settled["decisions"]] == [word] and "conflicts" not in settled
            press(page, "u")


def test_applied_and_new_decisions_are_told_apart(chromium, data, corrections, tmp_path):
    first, second, third = (line["relation"] for line in corrections[:3])
    clean(data, tmp_path / "out", settings=REPORT).succeeded()
    with opened(chromium, tmp_path / "out/report.html") as page:
        page.select_option("[name=change]", "corrected")
        press(page, "j", "a", "j", "a")
        file = decisions_file(tmp_path / "d.json", *(decision(line, "reject") for line in corrections[:2]))
        clean(data, tmp_path / "out", settings=REPORT, decisions=[file]).succeeded()
        reload(page)
        assert page.inner_text("[name=decided]") == "3 decided: 2 applied, 1 new"
        assert "Conflict: this browser chose" in card_of(page, corrections[0]).inner_text()
        assert words_of(download(page, file)) == {first: "reject", second: "reject", third: "accept"}

        card_of(page, corrections[1]).get_by_role("button", name="Accept").click()
        reload(page)
        page.select_option("[name=state]", "not applied yet")
        assert shown_relations(page) == [second, third]
        assert words_of(download(page, file)) == {first: "reject", second: "accept", third: "accept"}

        page.evaluate("confirm = () => true")
        page.click("[name=clear]")
        reload(page)
        assert words_of(download(page, file)) == {first: "reject", second: "reject"}


def test_the_browsers_decisions_outlive_an_edit_of_the_data(chromium, scenes, tmp_path):
    data = copy_of(scenes, tmp_path)
    clean(data, tmp_path / "out", settings=REPORT).succeeded()
    with opened(chromium, tmp_path / "out/report.html") as page:
        press(page, "j", "a", "r")
        with editing(data, "train") as file:
            file["annotations"][0]["bbox"][0] += 1
        clean(data, tmp_path / "out", settings=REPORT).succeeded()
        reload(page)
        assert "holds 2 decisions" in page.inner_text("#strays")
        page.click("#strays button")
        assert shown_decisions(page)[:3] == ["accept", "reject", None] and not page.is_visible("#strays")


def test_the_page_checks_a_file_as_the_command_does(chromium, output, corrections, tmp_path):
    (line, *others), path = corrections, tmp_path / "d.json"
    misfits = misfit_decisions(line, next(one for one in others if one["image_id"] != line["image_id"]))
    with opened(chromium, output / "report.html") as page:
        foreign = json.dumps({"format": 1, "decisions": [misfits[0][0]]}), "no decision fits"
        for text, words in [*damaged_decisions(decision(line, "accept")), foreign]:
            path.write_text(text)
            said = load(page, path)
            assert said.startswith("d.json was not loaded") and words in said
        assert page.inner_text("[name=decided]") == "0 decided"

        renumbered = decision(line, "reject") | {"relation": others[0]["relation"], "image_id": float(line["image_id"])}
        said = load(page, decisions_file(path, *(entry for entry, _ in misfits), renumbered)).splitlines()
        assert said[2:] == [f"decision number {number}: {cause}" for number, (_, cause) in enumerate(misfits, 1)]
        assert words_of(download(page, path)) == {line["relation"]: "reject"}


def test_a_card_warns_of_half_a_swap(chromium, scenes, tmp_path):
    def propose(train):
        turned = Changes.additions(train.relations.pairs[0, ::-1], train.relations.predicates[0], "")
        return turned + Changes.of_labels(train, [0], 0, "")

    clean(scenes, tmp_path / "out", propose, REPORT).succeeded()
    with opened(chromium, tmp_path / "out/report.html") as page:
        press(page, "j", "a")
        assert page.inner_text(".card .warning").endswith("the label is dropped and not turned round.")
        press(page, "a")
        assert not page.locator(".card .warning").count()


def test_a_box_of_three_pixels_in_a_large_photo_keeps_its_pixels(chromium, scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    pixels = np.full((1500, 2000, 3), 128, np.uint8)
    pixels[700:703, 900:903] = speck = np.random.default_rng(0).integers(0, 256, (3, 3, 3))
    Image.fromarray(pixels).save(data / "train/large.png")
    with editing(data, "train") as file:
        file["images"].append({"id": 999, "file_name": "large.png", "width": 2000, "height": 1500})
        for box_id, bbox in {9998: [900, 700, 3, 3], 9999: [100, 100, 1800, 1300]}.items():
            file["annotations"].append({"id": box_id, "image_id": 999, "category_id": 1, "bbox": bbox})

    def propose(train):
        return Changes.additions([[len(train.labels) - 2, len(train.labels) - 1]], 1, "")

    clean(data, tmp_path / "out", propose, REPORT).succeeded()
    with opened(chromium, tmp_path / "out/report.html") as page:
        assert page.locator(".close-ups rect.subject").bounding_box()["width"] > 20
        top = page.locator(".close-ups image").last
        x, y, source = (top.get_attribute(name) for name in ("x", "y", "href"))
    piece = np.asarray(Image.open(io.BytesIO(b64decode(source.partition(",")[2]))))
    assert np.array_equal(piece[700 - int(y) :, 900 - int(x) :][:3, :3], speck)


def test_without_pixels_the_boxes_are_drawn_with_their_names(chromium, data, tmp_path):
    bare = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("*.jpg"))
    clean(bare, tmp_path / "out", settings=REPORT).succeeded()
    first = log_of(tmp_path / "out/cleaned")[0]
    with opened(chromium, tmp_path / "out/report.html") as page:
        page.locator(".card > svg").first.click()
        assert [page.text_content(f"#large text.{end}") for end in ("subject", "object")] == [
            first[end]["label"] for end in ("subject", "object")
        ]
        boxes = [box for box in document(bare)["annotations"] if str(box["image_id"]) == first["image_id"]]
        assert page.locator("#large .outline").count() == len(boxes) - 2 > 0
        assert not page.locator("image").count() and not page.get_by_text("from disk").count()


def test_a_page_without_room_says_so_and_reads_photos_on_request(chromium, data, tmp_path, monkeypatch):
    sizes = []
    for more in (0, 2_500):  # than a page without any card
        monkeypatch.setattr(report_page, "MOST_BYTES", sum(sizes) + more)
        clean(data, tmp_path / "out", settings=REPORT).succeeded()
        sizes.append((tmp_path / "out/report.html").stat().st_size)
    assert sizes[0] + 1_000 < sizes[1] <= sizes[0] + 2_500
    log = {line["relation"]: line for line in log_of(tmp_path / "out/cleaned")}
    with opened(chromium, tmp_path / "out/report.html", may_read=".jpg") as page:
        shown = shown_relations(page)
        assert f"room for {len(shown)} of the {len(log)} proposals" in page.inner_text("#sample")
        assert {log[relation]["change"] for relation in shown} == {"mined", "corrected", "dropped", "doubted"}
        line = log[shown[-1]]
        card_of(page, line).locator("[name=accept]").click()
        (entry,) = read(download(page, tmp_path / "d.json"))["decisions"]
        assert {key: str(value) for key, value in decision(line, "accept").items()}.items() <= {
            key: str(value) for key, value in entry.items()
        }.items()
        said = load(page, tmp_path / "d.json")
        assert said.startswith("Loaded 1 decision") and "too large for the page to check" in said
        assert page.locator(".card > .drawn").count()
        with page.expect_event("requestfinished"):
            page.get_by_text("from disk").first.click()
        assert not page.locator(".card > .drawn").count()


def test_every_label_has_a_card_in_the_order_of_its_chance(chromium, scenes, tmp_path):
    data, chances = copy_of(scenes, tmp_path), np.random.default_rng(0).random(10_000).round(2)
    with editing(data, "train") as file:
        for record in file["rel_annotations"]:
            record["id"] = f"00{record['id']}"

    def propose(train):
        return Changes.of_labels(train, [5], 0, "", old_chances=chances[5])

    clean(data, tmp_path / "out", propose, REPORT, label_chances=chances).succeeded()
    lines = map(json.loads, (tmp_path / "out/cleaned/label_chances.jsonl").read_text().splitlines())
    ids = [line["relation"] for line in sorted(lines, key=lambda line: line["chance"])]
    with opened(chromium, tmp_path / "out/report.html") as page:
        page.select_option("[name=change]", "label")
        press(page, "j", "a", "r")
        assert page.locator(".card").first.get_attribute("data-relation") == ids[0]
        assert shown_relations(page) == list(map(int, ids))
        file = download(page, tmp_path / "d.json")
    clean(data, tmp_path / "out", propose, decisions=[file]).succeeded()
    assert set(relations_by_id(data)) - set(relations_by_id(tmp_path / "out/cleaned")) == {ids[0]}


def test_a_page_with_no_proposal_still_has_the_labels(chromium, scenes, tmp_path):
    clean(scenes, tmp_path / "out", lambda train: Changes.additions([], [], ""), REPORT).succeeded()
    with opened(chromium, tmp_path / "out/report.html") as page:
        press(page, "j", "a", "g", "u")
        assert page.inner_text("[name=shown]") == "no cards" and not page.is_visible("#leads")
        page.select_option("[name=change]", "label")
        assert page.inner_text("[name=shown]").endswith(f" of {len(relations_by_id(scenes))}")
