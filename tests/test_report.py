"""The report, in a real browser, on data whose names are markup and formulas."""

import json
import re
import shutil
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pytest
import tiny_detectors
from browser import ODD, opened, with_odd_names
from cleaning_helpers import log_of
from helpers import EVERYTHING, HEAD, TASKS, copy_of, editing, nicest, read, train, with_detector, write_detections
from PIL import Image

from nicest.display.canvas import fitted
from nicest.display.report import album
from sgg.evaluation.misses import Misses, Outcome
from sgg.evaluation.recalls import Hits
from sgg.files import write_json

MINES = {"NICE.NEG_NSD.GROUPS": "head,body,tail", "REPORT": True}


@pytest.fixture(scope="module")
def output(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    data = with_odd_names(scenes, folder)
    train(data, folder, EVERYTHING | MINES).succeeded()
    return folder


@pytest.fixture(scope="module")
def page(chromium, output):
    with opened(chromium, output / "report.html") as page:
        yield page


@pytest.fixture(scope="module")
def detector_run(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    with_detector("train_net", scenes, folder, {"MODEL.RELATION_ON": 0, "SOLVER.MAX_ITER": 1, "REPORT": 1}).succeeded()
    return folder


def cells(page, rows):
    return page.locator(rows).evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.innerText))")


def predicate_column(page, title):
    header, *rows = cells(page, "#predicates tr")
    return [row[header.index(title)] for row in rows]


def fits_the_window(page):
    return page.evaluate("""[document.documentElement, ...document.querySelectorAll(".scroll, .panel, [open]")]
        .every(part => part.scrollWidth <= part.clientWidth)""")


def test_it_shows_the_stages_their_plots_and_their_costs(page, output):
    results = read(output / "results.json")
    rows = [row.split("\t") for row in page.locator("table").first.locator("tr").all_inner_texts()[1:]]
    assert [(row[0], row[2]) for row in rows] == [(stage, f"{one['R@100']:.1f}") for stage, one in results.items()]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
    assert page.locator(".panel h4").all_inner_texts()[:4] == ["ground truth", "baseline", "nice", "nist"]
    work = {name for row in cells(page, "#costs ~ table tr")[1:] for name in row[0].split(", ")}
    assert {"cleaning the labels", "training the nist model", "scoring the nice model"} <= work
    assert not [name for name in work if "-" in name]


def test_it_has_the_review_of_the_nice_stage(page, output):
    log = log_of(output / "nice")
    assert page.inner_text("[name=shown]").endswith(f" of {len(log)}")
    assert page.locator(".card").first.get_attribute("data-relation") == str(log[0]["relation"])


def test_names_stay_text(page):
    assert all(name in page.locator("body").text_content() for name in ODD)
    assert page.locator("script").count() == 1 and not page.locator("b", has_text=re.compile("^x$")).count()
    plot = b64decode(page.locator("img").nth(1).get_attribute("src").partition(",")[2])
    assert {"<b>x</b>", "$a_b$", "=1+1"} <= set(ElementTree.fromstring(plot).itertext())


def test_only_a_real_lead_is_in_bold_and_gains_sort(chromium, scenes, tmp_path):
    """The baseline has hardly begun to learn, and the nice stage goes on from it."""
    settings = {"PIPELINE.STAGES": "baseline,nice", "PIPELINE.WARM_START": 1, "SOLVER.MAX_ITER": 8, "REPORT": True}
    settings |= {f"{HEAD}.PREDICT_USE_BIAS": False, "NICE.NEG_NSD.ENABLED": False, "NICE.POS_NSD.ENABLED": False}
    settings |= {"NICE.LOSS": "class_balanced", "SOLVER.WARMUP_ITERS": 0, "SOLVER.BASE_LR": 0.01}
    train(scenes, tmp_path, settings).succeeded()
    baseline, nice = read(tmp_path / "results.json").values()
    compared = nicest("compare_runs", tmp_path, "--output", tmp_path / "both").succeeded().out
    with opened(chromium, tmp_path / "report.html") as page:
        assert [row[-1] for row in cells(page, "#main tr")] == ["steps", "8", "16"]
        assert page.is_visible("#unequal-steps") and page.is_visible("#reweighted")
        titles, row = cells(page, "#differences tr")
        assert row[titles.index("Mean")].startswith(f"{nice['Mean'] - baseline['Mean']:+.1f}")
        assert re.findall(r"\(.+? to .+?\)", compared) == [cell.split("\n")[1] for cell in row[1:7]]
        leads = [float(re.search(r"\((\S+)", cell)[1]) > 0 for cell in row[1:]]
        in_bold = page.locator("#main tr:last-child td").evaluate_all(
            "cells => cells.map(one => !!one.matches('.best'))"
        )
        assert in_bold == [False, *leads, False] and any(leads) and not all(leads)

        page.get_by_role("button", name="nice: gain").click()
        recalls = [[one["R@100"] for one in metrics["per_predicate"].values()] for metrics in (baseline, nice)]
        gains = sorted(
            (after - before for before, after in zip(*recalls, strict=True) if after is not None), reverse=True
        )
        shown = [row[6] for row in cells(page, "#predicates tr")[1:]]
        assert list(map(float, shown[: len(gains)])) == pytest.approx(gains, abs=0.051) and gains[0] > gains[-1]
        assert fits_the_window(page)


def test_the_terms_are_explained(page):
    assert not page.locator("#unequal-steps, #reweighted").count() and "steps" not in cells(page, "#main tr")[0]
    terms = {"predcls", "baseline", "nice", "nist", "R@K", "mR@K", "F@K", "Mean", "head", "body", "tail"}
    assert terms <= set(page.locator("#terms dt").all_inner_texts())
    assert fits_the_window(page) and not page.locator("#no-images").count()


def test_work_that_stages_share_counts_once(page):
    *rows, total = cells(page, "#costs ~ table tr")[1:]
    assert len({row[1] for row in rows}) == len(rows) and any(", " in row[0] for row in rows)
    assert float(total[2]) == pytest.approx(sum(float(row[2]) for row in rows))


def test_misses_name_their_stage_and_follow_the_recall_that_sorts_them(chromium, output):
    with opened(chromium, output / "report.html") as page:
        for stage in ("nist", "baseline", "nice"):
            if stage != "nist":
                page.get_by_role("button", name=f"{stage} R@100").click()
            wrong = (Misses.load(output / stage / "hits.npz").outcomes == Outcome.WRONG_PREDICATE).sum()
            assert sum(map(int, predicate_column(page, f"{stage}: wrong predicate"))) == wrong
            assert cells(page, "#predicates tr")[0][-1] == f"{stage}: confused with"


def test_from_a_predicate_to_examples_of_its_confusion_by_keyboard(page, output):
    page.select_option("#stage", "nist")
    hits, misses = Hits.load(output / "nist/hits.npz"), Misses.load(output / "nist/hits.npz")
    wrong = np.bincount(hits.predicates[misses.outcomes == Outcome.WRONG_PREDICATE], minlength=hits.predicate_count + 1)
    page.get_by_role("button", name="wrong predicate").press("Enter")
    assert list(map(int, predicate_column(page, "nist: wrong predicate"))) == sorted(wrong[1:], reverse=True)

    names = [None, *read(output / "nist/metrics.json")["per_predicate"]]
    name = predicate_column(page, "predicate")[0]
    said = np.bincount(misses.said[hits.predicates == names.index(name)])
    for key in ("Tab", "Tab", "Tab"):  # past the last heading and the predicate, to its first confusion
        page.keyboard.press(key)
    link = page.locator(":focus").inner_text()
    assert link == f"{names[1 + said[1:].argmax()]} ({said[1:].max()})"
    page.keyboard.press("Enter")
    captions = page.locator("#viewer figcaption").all_inner_texts()
    assert captions and all(f" {name} " in caption for caption in captions)
    assert page.locator("#viewer image").count() == len(captions) and fits_the_window(page)
    page.keyboard.press("j")  # the review's keys rest meanwhile
    page.keyboard.press("Escape")
    assert page.locator(":focus").inner_text() == link

    page.get_by_role("button", name="wrong predicate").press("Enter")
    assert list(map(int, predicate_column(page, "nist: wrong predicate"))) == sorted(wrong[1:])


def test_a_triplet_shows_its_boxes_alone_and_enlarged(page):
    panel = page.locator(".panel").first
    triplet, tags = panel.locator("td button").first, panel.locator(".drawing text:visible")
    assert tags.count() > 2
    triplet.focus()
    assert tags.count() == 2 and all(name in triplet.inner_text() for name in tags.all_text_contents())
    triplet.press("Enter")
    assert page.locator("#viewer .view:has(image)").count() == 3
    page.keyboard.press("Escape")


def test_each_panel_draws_its_triplets_as_nodes_and_arrows(page):
    for panel in page.locator(".panels").first.locator(".panel").all():
        predicates = panel.locator("td b").all_text_contents()
        assert panel.locator(".nodes [data-triplet]").all_text_contents() == list(map(fitted, predicates))
        assert panel.locator(".nodes polygon").count() == len(predicates) > 0
        names = [panel.locator(f"{part} g[data-thing]").all_text_contents() for part in (".nodes", ".drawing")]
        assert names[0] == names[1]


def test_the_filters_agree_with_the_cards_after_back(page):
    kind = page.locator("[name=change] option").last.inner_text()
    page.select_option("[name=change]", kind)
    page.goto("about:blank")
    page.go_back()
    chosen, shown = page.input_value("[name=change]"), page.inner_text("[name=shown]")
    page.select_option("[name=change]", kind if not chosen else "")
    assert page.inner_text("[name=shown]") != shown
    page.select_option("[name=change]", chosen)
    assert page.inner_text("[name=shown]") == shown


@pytest.mark.parametrize("task", ["sgcls", "sgdet"])
def test_misses_are_split_and_the_whole_truth_is_marked(chromium, scenes, tmp_path, monkeypatch, detector_run, task):
    data = copy_of(scenes, tmp_path)
    with editing(data, "test") as document:  # many relations in each image, of only four predicates
        pairs, predicates = document["rel_annotations"], document["rel_categories"][:4]
        ends = [one | {"predicate_id": predicate["id"]} for one in pairs for predicate in predicates]
        document["rel_annotations"] = [one | {"id": number} for number, one in enumerate(ends, start=1)]
    monkeypatch.setattr(album, "MOST_BYTES", 60_000)
    settings = TASKS[task] | {"REPORT": True, "SOLVER.MAX_ITER": 2}
    if task == "sgcls":
        settings["MODEL.PRETRAINED_DETECTOR_CKPT"] = detector_run / "detector/model.safetensors"
        with_detector("train_net", data, tmp_path, settings).succeeded()
    else:
        found = write_detections(data, tmp_path / "found.json")
        found.write_text(json.dumps([box for number, box in enumerate(read(found)) if number % 5]))
        train(data, tmp_path, settings | {"DATASETS.DETECTIONS": found}).succeeded()

    hits, misses = Hits.load(tmp_path / "baseline/hits.npz"), Misses.load(tmp_path / "baseline/hits.npz")
    assert ((misses.outcomes == Outcome.FOUND) == (hits.ranks < 100)).all()
    assert Outcome.OBJECT_NOT_FOUND in misses.outcomes
    with opened(chromium, tmp_path / "report.html") as page:
        header, (_, *counts) = cells(page, "#outcomes tr")
        assert header[1:] == ["found", "object not found", "pair ranked too low", "wrong predicate"]
        assert [int(count.split()[0]) for count in counts] == np.bincount(misses.outcomes, minlength=4).tolist()
        assert f"lacks {hits.predicate_count - 4} of {hits.predicate_count} predicates" in page.inner_text("#remarks")

        ids, sizes = sorted({one["image_id"] for one in pairs}), []
        for place, image in enumerate(read(tmp_path / "baseline/samples.json")):
            marks = [row[1] for row in cells(page, f".panels >> nth={place} >> .panel >> nth=0 >> tbody tr")]
            ranks = hits.ranks[hits.images == ids.index(int(image))].tolist()
            expected = [f"✓ found, rank {rank + 1}" if rank < 100 else "✗" for rank in ranks]
            assert [re.sub("✗.+", "✗", mark) for mark in marks] == expected
            sizes.append(len(marks))
        assert max(sizes) > 15 and fits_the_window(page)
    pictures = re.findall('data:image/webp[^"]+', (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert 0 < sum(map(len, pictures)) <= 60_000


@pytest.fixture(scope="module")
def sgdet_page(chromium, tmp_path_factory):
    """One test photo. The detections lack a tiny cup and the left building, and take the dog for a cup."""
    folder = tmp_path_factory.mktemp("sgdet")
    classes = {"building": 1, "dog": 2, "cup": 3}
    true = [("building", 0, 0, 90, 90), ("building", 200, 0, 90, 90), ("dog", 300, 200, 90, 90), ("cup", 20, 280, 6, 6)]
    found = [("building", 202, 1, 90, 90), ("building", 310, 100, 60, 60), ("cup", 300, 200, 90, 90)]
    for image, split in enumerate(("train", "val", "test")):
        (folder / split).mkdir()
        Image.effect_noise((400, 300), 60).save(folder / split / f"{image}.png")
        document = {
            "images": [{"id": image, "file_name": f"{image}.png", "width": 400, "height": 300}],
            "categories": [{"id": number, "name": name} for name, number in classes.items()],
            "rel_categories": [{"id": number, "name": name} for number, name in enumerate(("by", "near", "under"), 1)],
            "annotations": [
                {"id": number, "image_id": image, "category_id": classes[name], "bbox": box}
                for number, (name, *box) in enumerate(true)
            ],
            "rel_annotations": [
                {"id": predicate, "image_id": image, "subject_id": subject, "object_id": 1, "predicate_id": predicate}
                for predicate, subject in enumerate((0, 2, 3), 1)
            ],
        }
        write_json(folder / split / "_annotations.coco.json", document)
    detections = [
        {"image_id": image, "category_id": classes[name], "bbox": box, "score": 0.9}
        for image in range(3)
        for name, *box in found
    ]
    write_json(folder / "found.json", detections)
    settings = TASKS["sgdet"] | {"DATASETS.DETECTIONS": folder / "found.json", "REPORT": True}
    train(folder, folder / "out", settings).succeeded()
    with opened(chromium, folder / "out/report.html") as page:
        yield page


def test_sgdet_is_explained_as_it_ran_and_has_its_map(sgdet_page):
    assert "come from a file of detections" in sgdet_page.inner_text("#terms dd")
    header, row = cells(sgdet_page, "#main tr")
    assert row[header.index("mAP")] == f"{100 * 51 / 101 / 3:.1f}"  # half of one class of three, at 101 recalls


@pytest.mark.parametrize(
    ("predicate", "name", "why"), [("by", "building", "no box found"), ("near", "dog", "wrong class, taken for cup")]
)
def test_an_example_shows_which_end_was_missed_and_why(sgdet_page, predicate, name, why):
    assert f"✗ subject: {why}" in [row[1] for row in cells(sgdet_page, ".panel >> nth=0 >> tbody tr")]
    sgdet_page.locator("#predicates").get_by_role("button", name=predicate, exact=True).click()
    caption = sgdet_page.inner_text("#viewer figcaption").splitlines()
    dashed = sgdet_page.locator("#viewer .lost").evaluate_all("boxes => boxes.map(box => box.classList[0])")
    sgdet_page.keyboard.press("Escape")
    assert caption[1:3] == [f"subject {name}: ✗ {why}", "object building: ✓ found"] and dashed == ["subject"]


def test_a_tiny_objects_example_is_enlarged(sgdet_page):
    def widest():
        return max(box.bounding_box()["width"] for box in sgdet_page.locator("#viewer rect.subject").all())

    sgdet_page.locator("#predicates").get_by_role("button", name="under", exact=True).click()
    widths = [widest()]
    for _ in range(2):
        sgdet_page.locator("#viewer button.picture").click()
        widths.append(widest())
    sgdet_page.keyboard.press("Escape")
    assert widths[2] == widths[0] < 15 and widths[1] > 50


def test_matched_objects_share_a_name_and_a_colour(sgdet_page):
    truth, predicted = (
        dict(
            panel.locator(".drawing g[data-thing]").evaluate_all(
                "tags => tags.map(tag => [tag.textContent, tag.firstChild.style.fill])"
            )
        )
        for panel in sgdet_page.locator(".panel").all()
    )
    assert truth.keys() == {"building 1", "building 2", "dog", "cup 1"} and len(set(truth.values())) == 4
    grey = "rgb(173, 181, 189)"
    assert predicted == {"building 2": truth["building 2"], "building 3": grey, "cup 2": grey}


def test_sgdet_says_who_predicts_the_classes(chromium, scenes, tmp_path, detector_run):
    settings = TASKS["sgdet"] | {"REPORT": True, "SOLVER.MAX_ITER": 1, "SOLVER.TO_VAL": False}
    owl = {"DETECTOR.NAME": tiny_detectors.save("owlvit", tmp_path / "owl"), "DETECTOR.IMAGE_SIZE": 48}
    train(scenes, tmp_path / "a", settings | owl, "configs/sgdet/baseline.yaml").succeeded()
    own = {"MODEL.PRETRAINED_DETECTOR_CKPT": detector_run / "detector/model.safetensors"}
    with_detector("train_net", scenes, tmp_path / "b", settings | own).succeeded()
    for folder, words in {"a": "pretrained detector finds the objects and their classes", "b": "may revise"}.items():
        with opened(chromium, tmp_path / folder / "report.html") as page:
            assert words in page.inner_text("#terms dd")


def test_runs_without_images_a_test_pass_or_relations_leave_one_too(chromium, scenes, tmp_path, detector_run):
    data = shutil.copytree(scenes, tmp_path / "data", ignore=shutil.ignore_patterns("*.jpg"))
    train(data, tmp_path / "a", {"REPORT": True, "SOLVER.KEEP_BEST": "Mean"}).succeeded()
    train(data, tmp_path / "b", {"REPORT": True}, flags=["--skip-test"]).succeeded()
    for folder, words in {
        tmp_path / "a": ["ground truth", "has no image files", "baseline is the model of step 6"],
        tmp_path / "b": ["Time and size"],
        detector_run: ["Box mAP"],
    }.items():
        with opened(chromium, folder / "report.html") as page:
            assert all(word in page.inner_text("body") for word in words) and fits_the_window(page)
