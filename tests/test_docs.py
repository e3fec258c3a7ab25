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

import numpy as np
import pytest
from helpers import ROOT, TINY, as_arguments, make_split, nicest, read, row_of_boxes

from nicest.config.manual import manual
from sgg.evaluation.evaluator import Evaluator
from sgg.evaluation.predictions import Predictions
from sgg.tasks import Task

QUICK = TINY | {"FEATURES.BACKBONE": "test_resnet", "FEATURES.IMAGE_SIZE": 64}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(page, having):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("nicest ") and having in line]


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
    command = [sys.executable, "-c", program, "train_net", "--config-file", "configs/demo.yaml"]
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


def test_the_examples_on_the_demo(demo, monkeypatch, capsys):
    monkeypatch.chdir(demo[0])
    (command,) = commands(ROOT / "README.md", "output/demo")
    nicest(*command).succeeded()
    assert len(list(demo[0].glob("output/demo/graphs/*.png"))) == 8
    (example,) = [block for block in blocks(ROOT / "docs/predicting.md", "python") if "output/demo" in block]
    exec(example, {})
    assert capsys.readouterr().out.startswith("[('person', ")


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page, "$DIR")], ids=lambda page: page.stem)
def test_the_commands_on_ones_own_data(page, scenes, tmp_path, monkeypatch, downloads):
    """As they are printed, but with small models."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for command in commands(page, ""):
        if "output/demo/graphs" not in command:
            small = as_arguments(QUICK) * ("--config-file" in command)
            nicest(*(part.replace("$DIR", str(scenes)) for part in command), *small).succeeded()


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


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text(encoding="utf-8") == manual()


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
