"""The manual's commands and examples run, and the demo runs from a wheel."""

import json
import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, as_arguments, make_split, nicest, read, row_of_boxes
from test_starter import PHOTO, Sees

from nicest import public
from nicest.api import manual as api_page
from nicest.config import manual as settings_page
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.predictions import Predictions
from sgg.pretrained import object_finder
from sgg.tasks import Task

SHORT = {"SOLVER.MAX_ITER": 20, "FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}  # keeps the widths
QUICK = SHORT | TINY
DEMO = ["train_net", "--config-file", "configs/demo.yaml"]
README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """Each fenced block, as its language and its text."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(text):
    lines = [line.removeprefix("$ ") for line in text.replace("\\\n", "").splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("nicest ")]


def save_if_named(text):
    """A block that starts with a comment such as `# mine.yaml` is a file for the reader to save."""
    if name := re.match(r"# (\w+\.(?:py|yaml))\n", text):
        Path(name[1]).write_text(text, encoding="utf-8")
    return bool(name)


def without_figures(text):
    """Another CPU gives slightly other figures, and so other widths of a table's columns."""
    return " ".join(re.sub(r"[-+]?\d[\d.,]*|-+", "#", text).split())


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The once empty folder in which an unpacked wheel has run the demo offline, and what that printed."""
    source, site, folder = (tmp_path_factory.mktemp(name) for name in ("source", "site", "empty"))
    for name in ("sgg", "nice", "nist", "nicest", "configs", "pyproject.toml", "setup.py", "README.md", "LICENSE"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--wheel-dir",
        source,
        source,
    ]
    subprocess.run(build, check=True)
    zipfile.ZipFile(next(source.glob("*.whl"))).extractall(site)
    offline = "import socket, sys; socket.getaddrinfo = None; "
    program = f"{offline}from nicest import cli; assert cli.__file__.startswith({str(site)!r}); sys.exit(cli.main())"
    command = [sys.executable, "-c", program, *DEMO]
    environment = os.environ | {"PYTHONPATH": str(site)}
    return folder, subprocess.check_output(command, cwd=folder, env=environment, text=True)


def test_the_demo(demo):
    folder, printed = demo
    results = read(folder / "output/demo/results.json")
    assert results["nist"]["mR@100"] > results["baseline"]["mR@100"]
    for kind, least_share in {"missing": 0.3, "coarse": 0.7, "wrong": 0.75}.items():
        put_in, found, put_right = map(int, re.search(rf"{kind} +(\d+) +(\d+) +(\d+)", printed).groups())
        assert put_right > least_share * put_in and put_right > 0.85 * found
    harmed, good, invented = map(int, re.search(r"harmed (\d+) of (\d+) .* labelled (\d+)", printed).groups())
    assert harmed < 0.02 * good and invented < 10
    page = (folder / "output/demo/report.html").read_text(encoding="utf-8")
    assert "Label review" in page and "went on from the baseline" not in page


def test_the_demos_review_counts_what_was_trained_on_and_claims_no_export(demo):
    output = demo[0] / "output/demo"
    log = list(map(json.loads, (output / "nice/changes.jsonl").read_text(encoding="utf-8").splitlines()))
    assert {line["chance"] for line in log} == {None}
    page = (output / "report.html").read_text(encoding="utf-8")
    review = page[page.index('<section id="label-review"') :].partition("</section>")[0]
    for kind in ("corrected", "mined"):
        trained = [line["trained"] for line in log if line["change"] == kind]
        cells = re.search(rf"{kind} <small>.*?</td><td>(\d+)</td><td>(\d+)</td>", review).groups()
        assert cells == (str(len(trained)), str(sum(trained))) and any(trained)
    assert "did not ask the judge" in review and not re.search("exported|held back|on disk", review)


def test_the_tutorial_prints_what_it_shows(demo, monkeypatch, capsys):
    monkeypatch.chdir(demo[0])
    printed, checked = "", 0
    for language, text in blocks(TUTORIAL):
        if language == "text":
            assert without_figures(text) in without_figures(printed)
            checked += 1
        elif language == "python":
            exec(text, {})
            printed = capsys.readouterr().out
        elif not save_if_named(text):
            for command in commands(text):
                printed = demo[1] if command == DEMO else "\n".join(astuple(nicest(*command).succeeded())[1:])
    assert checked >= 8 and len(list(Path().glob("output/demo/graphs/*.png"))) == 8
    for path in re.findall(r"`(output/\S+)`", TUTORIAL.read_text(encoding="utf-8")):
        assert Path(path).exists(), path
    assert read("output/first/results.json")["baseline"]["mR@100"] > 85


def test_predicting_with_the_demos_model(demo, monkeypatch, capsys):
    monkeypatch.chdir(demo[0])
    (example,) = [text for kind, text in blocks(ROOT / "docs/predicting.md") if kind == "python" and "/demo/" in text]
    exec(example, {})
    assert capsys.readouterr().out.startswith("[('person', ")


def follow(page, data):
    """Give the page's commands as they are printed, but with small models."""
    for language, text in blocks(page):
        if not save_if_named(text) and language in ("sh", "console"):
            for command in commands(text):
                settings = SHORT if "configs/finetune.yaml" in command else QUICK
                small = as_arguments(settings) * ("--config-file" in command)
                nicest(*(part.replace("$DIR", str(data)) for part in command), *small).succeeded()


def reads_ones_own_data(page):
    return page != README and any("$DIR" in text for language, text in blocks(page) if language == "sh")


@pytest.mark.parametrize("page", list(filter(reads_ones_own_data, PAGES)), ids=lambda page: page.stem)
def test_the_commands_on_ones_own_data(page, scenes, tmp_path, monkeypatch, downloads, encoded):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    follow(page, scenes)


def test_the_readme(demo, scenes, tmp_path, monkeypatch, capsys, encoded):
    """Stand-ins take the places of the pretrained detector and text encoder."""
    monkeypatch.setattr(object_finder, "load_detector", lambda name, classes, **options: Sees(classes))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo[0] / "output/demo", "output/demo", ignore=shutil.ignore_patterns("cache"))
    Path("photos").mkdir()
    for file in ("photo.jpg", "photos/first.jpg"):
        PHOTO.save(file)
    follow(README, scenes)
    assert len(read("labelling/tasks.json")) == 1 and len(list(Path("output/mine/graphs").rglob("*.graph.png"))) == 12
    for language, text in blocks(README):
        if language == "python":
            exec(text, {})
    assert "('person', 'riding', 'horse')" in capsys.readouterr().out


def test_the_worked_example_of_the_metrics():
    cup, table, person, horse, on, near, riding = 1, 2, 3, 4, 1, 2, 3
    crowded = (row_of_boxes(9), [cup, table, person, horse] + [cup] * 5, [(0, 1, on), (2, 1, near), (2, 3, riding)])
    test = make_split([crowded, (row_of_boxes(2), [cup, table], [(0, 1, on)])], 4)
    train = make_split([(*crowded[:2], crowded[2][:2])], 4)
    others = [(subject, target) for subject in range(4, 9) for target in range(9) if subject != target][:22]
    pairs = np.array([(0, 1), (2, 3), *others, (2, 1), (0, 1)])
    scores = np.array([[0, 0.9, 0, 0], [0, 0.5, 0, 0.4], *[[0, 0.3, 0, 0]] * 22, [0, 0, 0.2, 0], [0, 0.9, 0, 0]])
    evaluator = Evaluator(Task.PREDCLS, train, np.zeros(4, int))
    evaluator.add(
        test, Predictions(test.object_counts, np.array([25, 1]), test.boxes, test.labels, np.ones(11), pairs, scores)
    )
    printed = re.findall(
        r"^\| `(\S+)` \|.*\| ([\d.]+) \|$", (ROOT / "docs/metrics.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert len(printed) == 11 and [(name, f"{evaluator.metrics()[name]:.1f}") for name, _ in printed] == printed


@pytest.mark.parametrize(("name", "page"), [("settings", settings_page), ("api", api_page)], ids=["settings", "api"])
def test_the_generated_pages_are_current(name, page):
    written = (ROOT / f"docs/{name}.md").read_text(encoding="utf-8")
    assert written == page.manual(), f"run python -m {page.__name__} > docs/{name}.md"


def test_the_api_page_has_every_public_name():
    names = {f"`nicest.{name}`" for name in vars(public) if not name.startswith("_")}
    assert not names - set(re.findall(r"`nicest\.\w+`", api_page.manual()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], heading


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_dotted_names_and_source_paths_exist(page):
    text = page.read_text(encoding="utf-8")
    for name in re.findall(r"(?<![\w/.])(?:sgg|nice|nist|nicest)(?:\.\w+)+", text):
        if not name.endswith((".yaml", ".py")):
            pkgutil.resolve_name(name)
    for path in re.findall(r"`((?:sgg|nicest|tests|benchmarks|examples|configs)/[\w/.]*)`", text):
        assert (ROOT / path).exists(), path
    for path in re.findall(r"`(?!tools/)([\w/]+/\w+\.py)`", text):  # some pages name the reference's tools
        assert any((ROOT / package / path).exists() for package in ("", "nicest", "sgg")), path
