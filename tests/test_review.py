"""The label review in a real browser, from a click to the changed export."""

import io
import shutil
from base64 import b64decode

import numpy as np
import pytest
from browser import ODD, opened, with_odd_names
from cleaning_helpers import clean, document, log_of, random_proposals, relations_by_id
from helpers import editing, load_dataset, read
from PIL import Image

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


def shown_relations(page):
    """On every page of cards."""
    relations = []
    while True:
        relations += page.locator(".card").evaluate_all("cards => cards.map(card => +card.dataset.relation)")
        if page.is_disabled("[name=next]"):
            return relations
        page.click("[name=next]")


def download(page, path):
    with page.expect_download() as started:
        page.click("text=Download decisions")
    started.value.save_as(path)
    return path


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

        page.reload()
        page.select_option("[name=state]", "decided")
        assert page.locator(".card[data-decision]").count() == page.locator(".card").count() == 6
        assert card(relabelled).locator(".fate").inner_text() == f"Relabelled: it becomes {typed}"
        decisions = download(page, tmp_path / "decisions.json")

    clean(data, tmp_path / "out", settings=REPORT, decisions=decisions).succeeded()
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
        (tmp_path / "foreign.json").write_text('{"format": 1, "data": "0", "decisions": []}')
        for file, words in {tmp_path / "foreign.json": "other data", decisions: "Loaded 6 decisions"}.items():
            page.set_input_files("[name=file]", file)
            page.get_by_text(words).wait_for()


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
        for row in page.locator("#totals tr").all_inner_texts()[1:]:
            kind, *cells = (cell.partition(" ")[0] for cell in row.split("\t"))
            own = [line for line in log if line["change"] == kind]
            chances = [line["chance"] for line in own if line["exported"]]
            counts = (
                len(own),
                len(own) - len(chances),
                len(chances),
                round(sum(chances)),
                sum(one in unseen for one in own),
            )
            assert tuple(int(cell or 0) for cell in cells) == counts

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
    for more in (0, 14_000):  # than a page without any card
        monkeypatch.setattr(report_page, "MOST_BYTES", sum(sizes) + more)
        clean(data, tmp_path / "out", settings=REPORT).succeeded()
        sizes.append((tmp_path / "out/report.html").stat().st_size)
    assert sizes[0] + 9_000 < sizes[1] <= sizes[0] + 14_000
    proposals = len(random_proposals(load_dataset(data).train))
    with opened(chromium, tmp_path / "out/report.html", may_read=".jpg") as page:
        shown = shown_relations(page)
        assert f"a sample of {len(shown)} of the {proposals} proposals" in page.inner_text("#sample")
        assert len(set(page.locator(".card").evaluate_all("cards => cards.map(card => card.dataset.change)"))) == 4
        assert 0 < page.locator(".card > .drawn").count() < len(shown)
        with page.expect_event("requestfinished"):
            page.get_by_text("from disk").first.click()
        assert not page.locator(".card > .drawn").count()
