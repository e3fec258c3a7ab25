"""The table runner, and every table that ships."""

import csv
import gc
import os
import re
import shutil
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from helpers import HEAD, ROOT, TASKS, TINY, as_arguments, nicest, read, train, write_detections

from nicest.config import load_config, settings_under
from nicest.config.settings import DETECTOR
from nicest.demo.scenes import write_dataset
from nicest.display import figures
from nicest.display.sheets import Sheet
from nicest.model.checkpoints import own_config
from nicest.tables.cells import metrics_sheet
from nicest.tables.runner import Runner
from nicest.tables.spec import Row, Table, read_table
from sgg.files import write_json
from sgg.tasks import Task

TABLES = sorted((ROOT / "tools/tables").glob("*.yaml"))
ONE_STEP = TINY | {"SOLVER.MAX_ITER": 1, "SOLVER.TO_VAL": False, "DATALOADER.NUM_WORKERS": 0}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    write_dataset(folder, [40, 2, 4], 3, coarse=0.3)
    return folder


def run_table(table, data, output, *options, settings=ONE_STEP):
    return nicest("run_table", "--table", table, "--data", data, "--output", output, *options, *as_arguments(settings))


@pytest.mark.parametrize("path", [path for path in TABLES if path.stem != "search"], ids=lambda path: path.stem)
def test_every_row_takes_a_step(small, output, path):
    """The search has the overview's models."""
    run_table(path, small, output).succeeded()
    table = read_table(path)
    if table.kind == "tsne":
        assert (output / f"{path.stem}.png").read_bytes().startswith(b"\x89PNG")
        return
    lines = (output / f"{path.stem}.csv").read_text().splitlines()
    assert len(lines) - 1 == (sum(bool(row.model) for row in table.rows) or 4)
    assert "quoted" not in (output / f"{path.stem}.md").read_text()
    assert (output / f"{path.stem}.tex").exists()


@pytest.mark.parametrize("path", TABLES, ids=lambda path: path.stem)
def test_every_row_has_a_config_in_every_mode(small, output, path):
    table = read_table(path)
    rows = [one for row in table.rows if row.model not in (None, "best") for one in row.candidates()]
    for mode, row, task in product(("cached", "online"), rows, map(Task, table.tasks)):
        assert Runner(small, mode, output).serves(row, task) == (mode == "online" or task is not Task.SGDET)


@pytest.mark.parametrize("mode", ["none", "online"])
def test_a_rows_model_is_that_of_the_papers_recipe(small, output, mode):
    cfg = Runner(small, mode, output).config(Row("a", "vctree_tde"), Task.SGCLS, 0)
    head = cfg.MODEL.ROI_RELATION_HEAD
    assert (head.PREDICTOR, head.CAUSAL.CONTEXT_LAYER) == ("CausalAnalysisPredictor", "vctree")
    assert (head.CAUSAL.EFFECT_TYPE, head.USE_GT_OBJECT_LABEL) == ("TDE", False)
    rate = Runner(small, mode, output).config(Row("a", "transformer"), Task.PREDCLS, 0).SOLVER.BASE_LR
    assert rate == {"none": load_config(ROOT / "configs/boxes/transformer.yaml").SOLVER.BASE_LR, "online": 0.001}[mode]


@pytest.mark.parametrize("mode", ["none", "cached", "online"])
def test_tde_is_the_published_method_unless_its_row_says_damped(small, output, mode):
    rows = [row for path in TABLES for row in read_table(path).rows if not row.grid]
    rows += [Row(row.name, row.tail_teacher) for row in rows if row.tail_teacher]
    configs = [
        (row.name, Runner(small, mode, output).config(row, Task.PREDCLS, 0))
        for row in rows
        if row.model in ("motifs_tde", "vctree_tde")
    ]
    strengths = {("damped" in name, cfg.MODEL.ROI_RELATION_HEAD.CAUSAL.EFFECT_STRENGTH) for name, cfg in configs}
    assert strengths == {(False, 1), (True, 0.5)}


def test_a_rows_model_has_its_light_recipe_whole_and_in_other_modes_without_its_solver(small, output):
    recipe = load_config(ROOT / "configs/boxes/bi_level.yaml")
    for mode, epochs in {"none": recipe.SOLVER.MAX_EPOCHS, "cached": 16, "online": 0}.items():
        cfg = Runner(small, mode, output).config(Row("a", "bi_level"), Task.PREDCLS, 0)
        assert (mode, "bi_level", epochs) == (cfg.FEATURES.MODE, cfg.DATALOADER.SAMPLER, cfg.SOLVER.MAX_EPOCHS)
    configs = [Runner(small, mode, output).config(Row("a", "penet"), Task.PREDCLS, 0) for mode in ("cached", "online")]
    assert [cfg.PENET.WIDTH for cfg in configs] == [load_config(ROOT / "configs/boxes/penet.yaml").PENET.WIDTH, 2048]


def test_three_tasks_on_a_detector(small, detector, tmp_path):
    (tmp_path / "t.yaml").write_text("title: T\ntasks: [predcls, sgcls, sgdet]\nrows: [{name: FREQ, model: freq}]")
    narrow = settings_under(own_config(detector), *DETECTOR)
    narrow |= {"MODEL.PRETRAINED_DETECTOR_CKPT": detector, "DATALOADER.NUM_WORKERS": 0}
    run = run_table(tmp_path / "t.yaml", small, tmp_path, "--mode", "online", settings=narrow).succeeded()
    figures = run.out.splitlines()[4].strip("| ").split(" | ")[1:]
    assert len(figures) == 15 and all(float(figure) > 0 for figure in figures)


@pytest.mark.parametrize("path", TABLES, ids=lambda path: path.stem)
def test_each_script_hands_its_table_and_its_arguments_to_run_table(path):
    command = [path.with_suffix(".sh"), "--row", "2"]
    tool, flag, table, *rest = subprocess.check_output(command, env={**os.environ, "PYTHON": "echo"}, text=True).split()
    assert Path(tool).resolve() == ROOT / "tools/run_table.py"
    assert (flag, Path(table), rest) == ("--table", path, ["--row", "2"])


def test_rows_run_as_jobs_and_are_then_gathered(small, tmp_path):
    run_table(ROOT / "tools/tables/came_3.yaml", small, tmp_path, "--seeds", "0,1", "--row", 2).succeeded()
    assert not (tmp_path / "came_3.md").exists()
    run = run_table(ROOT / "tools/tables/came_3.yaml", small, tmp_path, "--seeds", "0,1").succeeded()
    assert run.err.count("baseline: training for") == 4 and " ± " in run.out


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
@pytest.mark.parametrize(("row", "cause"), [(1, "it is only quoted"), (2, "--mode none cannot run it")])
def test_a_row_without_work_says_why(small, tmp_path, row, cause, flags):
    rows = "[{name: a, quoted: {sgdet: [1]}}, {name: b, model: motifs}]"
    (tmp_path / "t.yaml").write_text(f"title: T\ntasks: [sgdet]\ncolumns: [R@20]\nrows: {rows}")
    run = run_table(tmp_path / "t.yaml", small, tmp_path, "--row", row, *flags).succeeded()
    assert f"has no work: {cause}" in run.err


def test_a_row_is_what_train_net_gives(small, tmp_path):
    (tmp_path / "t.yaml").write_text("title: T\ncolumns: [R@20]\nrows: [{name: a, model: vctree, stage: nice}]")
    run = run_table(tmp_path / "t.yaml", small, tmp_path, settings=TINY).succeeded()
    settings = {f"{HEAD}.PREDICTOR": "VCTreePredictor", "PIPELINE.STAGES": "nice"} | TASKS["predcls"]
    train(small, tmp_path / "alone", settings).succeeded()
    assert f"| a | {read(tmp_path / 'alone/results.json')['nice']['R@20']:.1f} |" in run.out


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("modle: motifs", ["modle"]),
        ("model: gps", ["'gps'"]),
        ("model: motifs, grid: {SOLVER.BASE_LR: 0.1}", ["list"]),
        ("model: motifs, grid: {SOLVER.GAMMA: [0.1, fast]}", ["fast"]),
        ("model: motifs, grid: {SEED: [1, 2]}", ["SEED"]),
        ("model: motifs, grid: {GROUPS.HEAD_SHARE: [0.1, 0.2]}", ["GROUPS.HEAD_SHARE"]),
        ("model: motifs, settings: {DATASETS.TO_TEST: val}", ["val and others on test"]),
        ("model: motifs, stage: detector", ["needs a config"]),
        ("config: configs/vg/detector.yaml, stage: baseline", ["MODEL.RELATION_ON False contradicts"]),
        ("config: gone.yaml", ["gone.yaml"]),
        ("settings: {SEED: 1}", ["no model"]),
        ("model: motifs, tail_teacher: vctree", ["nist"]),
        ("model: motifs, latex: {a}", ["latex", "quotes"]),
        ("model: motifs, settings: null", ["settings"]),
        ("model: motifs, settings: {SEDE: 1}", ["SEDE"]),
    ],
)
def test_a_wrong_row_stops_the_table_before_any_training(small, tmp_path, row, words):
    (tmp_path / "t.yaml").write_text(f"title: T\nrows: [{{name: a, model: motifs}}, {{name: b, {row}}}]")
    run_table(tmp_path / "t.yaml", small, tmp_path).refused(*words)


def test_a_grid_picks_on_validation_and_tests_the_winner_alone(scenes, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"_BASE_: {ROOT}/configs/boxes/baseline.yaml\nSOLVER: {{BASE_LR: 0.02}}")
    (tmp_path / "t.yaml").write_text("""
        title: T
        columns: [R@20]
        pick: R@20
        curve: ours
        rows:
          - {name: FREQ, model: freq}
          - {name: ours, config: mine.yaml, grid: {SOLVER.BASE_LR: [0, 0.02], TEST.TRADE_OFF: [1, 0]}}
    """)
    settings = {key: value for key, value in TINY.items() if key != "SOLVER.BASE_LR"}
    run = run_table(tmp_path / "t.yaml", scenes, tmp_path, settings=settings).succeeded()
    assert run.err.count("baseline: training for") == 3  # FREQ, and one for each rate

    tried = {name: float(score) for name, score in list(csv.reader((tmp_path / "t_validation.csv").open()))[1:]}
    assert len(tried) == 4 and len(set(tried.values())) > 1
    winner = max(tried, key=tried.get).removeprefix("ours: ")
    assert "On the test split" in (caption := (tmp_path / "t.tex").read_text())
    assert winner.replace("_", r"\_") in caption and "On the val split" in (tmp_path / "t_validation.md").read_text()
    splits = [read(file)["protocol"]["split"] for file in tmp_path.glob("cache/*/metrics.json")]
    assert sorted(splits) == ["test"] * 2 + ["val"] * 4
    assert (tmp_path / "t.pdf").read_bytes().startswith(b"%PDF")

    assert len(list(tmp_path.glob("runs/ours-*/tensorboard/baseline-*/*.results"))) == 5
    assert len(list(tmp_path.glob("runs/ours-predcls-seed0-*/baseline/model.safetensors"))) == 1  # the winner's
    shutil.rmtree(tmp_path / "cache")

    score = f"{read(tmp_path / 't/predcls-seed0/2/metrics.json')['R@20']:.1f}"
    assert f"| ours | {score} |" in (tmp_path / "t.md").read_text()
    compare = ["compare_runs", tmp_path / "t", "--output", tmp_path]
    assert all(f"| {name} |" in nicest(*compare).succeeded().out for name in ("FREQ", "ours"))
    assert "| Our model |" in nicest(*compare, "--names", "Prior", "Our model").succeeded().out
    nicest(*compare, "--names", "Prior").refused("2 different names", "FREQ, ours")


def test_a_grid_over_a_detector_beside_a_relation_model(scenes, tmp_path):
    found = write_detections(scenes, tmp_path / "found.json")
    table = f"""
        title: T
        columns: [mAP, R@100]
        curve: FREQ
        rows:
          - {{name: FREQ, model: freq, settings: {{DATASETS.DETECTIONS: {found}}}}}
          - {{name: R-CNN, config: {ROOT}/tests/drawn_detector.yaml, stage: detector,
             grid: {{MODEL.ROI_HEADS.NMS: [0.3, 0.6]}}}}
    """
    (tmp_path / "t.yaml").write_text(table)
    run = run_table(tmp_path / "t.yaml", scenes, tmp_path, settings={"SOLVER.MAX_ITER": 1}).succeeded()
    assert run.err.count("detector: training for") == 1
    (model,) = tmp_path.glob("runs/*/detector/model.safetensors")
    tested = read(model.with_name("metrics.json"))
    assert tested["protocol"]["split"] == "test" and f"| R-CNN | {tested['mAP']:.1f} | - |" in run.out
    assert (tmp_path / "t_validation.md").read_text().count("R-CNN: MODEL.ROI") == 2
    alone = nicest("compare_runs", tmp_path / "t", "--output", tmp_path).succeeded().out
    assert "| FREQ |" in alone and "Scored on 12 images" in alone and "brackets" not in alone

    (tmp_path / "t.yaml").write_text(table.replace("curve: FREQ", "pick: R@100"))
    run_table(tmp_path / "t.yaml", scenes, tmp_path).refused("only mAP can pick")


def test_pruning_spares_what_a_running_grid_has_finished(small, tmp_path, monkeypatch):
    run_row, listings = Runner.run, []

    def prune_first(*arguments, **options):
        gc.collect()
        listings.append(nicest("cache", tmp_path / "cache", "--prune", "--yes").out)
        return run_row(*arguments, **options)

    monkeypatch.setattr(Runner, "run", prune_first)
    (tmp_path / "t.yaml").write_text("title: T\nrows: [{name: a, model: motifs, grid: {SOLVER.BASE_LR: [0.1, 0.2]}}]")
    run_table(tmp_path / "t.yaml", small, tmp_path).succeeded()
    assert "4 entries stay" in listings[-1] and not any("Deleted" in listing for listing in listings)


def test_rows_of_one_name_stay_apart_and_a_second_table_leaves_nothing_stale(small, tmp_path, monkeypatch):
    legends, draw = [], figures.recall_trade_off
    monkeypatch.setattr(figures, "recall_trade_off", lambda *given: legends.append(list(given[0])) or draw(*given))
    rows = "{name: a, model: freq}, {name: a, model: freq, grid: {TEST.TRADE_OFF: [1]}}"
    (tmp_path / "t.yaml").write_text(f"title: T\ncurve: a\nrows: [{rows}]")
    run_table(tmp_path / "t.yaml", small, tmp_path, "--seeds", "0,1").succeeded()
    assert legends == [["a (row 1)", "a (row 2)"]] and (tmp_path / "t_validation.md").exists()

    (tmp_path / "t/predcls-seed0/notes.txt").write_text("mine")
    (tmp_path / "t.yaml").write_text("title: T\nrows: [{name: a, model: freq}]")
    run_table(tmp_path / "t.yaml", small, tmp_path).succeeded()
    assert {path.name for path in tmp_path.glob("t/*/*")} == {"1", "rows.json", "notes.txt"}
    assert not (tmp_path / "t/predcls-seed1").exists() and not list(tmp_path.glob("t_validation.*"))


def test_a_table_on_other_data_keeps_the_earlier_one(small, scenes, tmp_path):
    def files(folder):
        paths = [*folder.glob("t.*"), *folder.glob("t/**/*.*")]
        return {path.relative_to(folder): path.read_bytes() for path in paths}

    table, output = tmp_path / "t.yaml", tmp_path / "out"
    table.write_text("title: T\ncurve: a\nrows: [{name: a, model: freq}]")
    for _ in range(2):
        run_table(table, small, output).succeeded()
    first = files(output)
    assert len(first) == 8 and not (output / "earlier").exists()
    run_table(table, scenes, output).succeeded()
    assert files(output / "earlier/1") == first != files(output)
    assert "| a |" in nicest("compare_runs", output / "earlier/1/t", "--output", tmp_path).succeeded().out


@pytest.fixture(scope="module")
def compared(scenes, tmp_path_factory):
    """Over three seeds: a model that learns nothing, FREQ twice, and FREQ on other images."""
    output = tmp_path_factory.mktemp("compared")
    (output / "my table.yaml").write_text(rf"""
        title: T
        columns: [R@20, ng-R@20, parameters, seconds]
        rows:
          - {{name: still, model: motifs, settings: {{SOLVER.BASE_LR: 0, {HEAD}.PREDICT_USE_BIAS: false}}}}
          - {{name: $a_b$, model: freq}}
          - {{name: beta, model: freq, latex: '[1] $\beta_2^*$'}}
          - {{name: OOD, model: freq, ood: true}}
    """)
    run_table(output / "my table.yaml", scenes, output, "--seeds", "0,1,2").succeeded()
    return output


def lines_of(sheet):
    return list(csv.DictReader(sheet.open()))


def test_a_table_has_intervals_over_seeds_and_images_for_the_rows_that_can_be_paired(compared):
    first, second = lines_of(compared / "my table_intervals.csv")
    assert first | {"method": "beta"} == second and list(first) == ["method", "minus", "R@20"]
    gain, low, high = map(float, re.findall(r"[-+][\d.]+", first["R@20"]))
    still, freq = ([read(one)["R@20"] for one in compared.glob(f"my table/*/{row}/metrics.json")] for row in (1, 2))
    assert gain == pytest.approx(np.mean(freq) - np.mean(still), abs=0.05) and first["minus"] == "still"
    assert 0 < low < gain < high and "over the 3 seeds" in (compared / "my table_intervals.md").read_text()


def test_compare_runs_sets_real_leads_in_bold(compared, tmp_path):
    rows = [compared / f"my table/predcls-seed0/{row}" for row in (1, 2, 3)]
    for folder, of_rows, bold in ((tmp_path / "unequal", rows[:2], 6), (tmp_path / "equal", rows[1:], 0)):
        nicest("compare_runs", *of_rows, "--output", folder).succeeded()
        assert (folder / "comparison.tex").read_text().count("textbf") == bold


def test_latex_has_a_label_real_leads_in_bold_and_mathematics_only_where_it_is_asked_for(compared):
    latex = (compared / "my table.tex").read_text()
    assert r"\label{tab:my-table}" in latex and r"\begin{table}" in latex
    assert re.findall(r"^(.*) & \\textbf", latex, re.MULTILINE) == [r"\$a\_b\$", r"{[1] $\beta_2^*$}"]
    assert latex.count("textbf") == 2 and "| beta |" in (compared / "my table.md").read_text()
    assert r"\begin{table*}" in Sheet("T", ["a"] * 7, [["1.0 (+0.1 to +0.2)"] * 7], "").latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_the_latex_compiles(compared, tmp_path):
    tables = "".join((compared / f"my table{ending}.tex").read_text() for ending in ("", "_intervals"))
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{tables}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    assert r"\newlabel{tab:my-table_intervals}{{2}" in (tmp_path / "paper.aux").read_text()


def test_steps_get_a_column_when_they_differ_and_other_costs_when_asked_for(compared):
    still, freq, *_ = lines_of(compared / "my table.csv")
    assert (still["steps"], freq["steps"], freq["parameters"]) == ("1", "0", "0")
    runs = [read(file) for file in compared.glob("my table/*/1/metrics.json")]
    assert int(still["parameters"]) == runs[0]["parameters"] > 0 and "seconds" not in runs[0]
    seconds = [read(compared / "cache" / run["protocol"]["training"]["key"] / "stage.json")["seconds"] for run in runs]
    assert float(still["seconds"].split()[0]) == pytest.approx(np.mean(seconds), abs=0.051)


def test_a_rows_seconds_include_the_work_that_it_needs(small, tmp_path):
    (tmp_path / "t.yaml").write_text("title: T\ncolumns: [seconds]\nrows: [{name: a, model: motifs, stage: nice}]")
    run_table(tmp_path / "t.yaml", small, tmp_path).succeeded()
    seconds = {"nice": 1, "nice-labels": 2, "neg-nsd": 4, "pos-nsd": 8, "nice-test": 16}
    for record in tmp_path.glob("cache/*/stage.json"):
        write_json(record, read(record) | {"seconds": seconds[read(record)["name"]]})
    assert "| a | 15.0 |" in run_table(tmp_path / "t.yaml", small, tmp_path).succeeded().out

    (tmp_path / "t.yaml").write_text("title: T\npick: seconds\nrows: [{name: a, model: motifs}]")
    run_table(tmp_path / "t.yaml", small, tmp_path).refused("pick")


def test_quoted_figures_are_marked_and_shown_on_the_papers_data_alone():
    rows = [Row("ours", "motifs", quoted={"predcls": [7.5]}), Row("theirs", quoted={"predcls": [9.0]})]
    table, results = (
        Table("t", "T", columns=["Mean"], rows=rows),
        {(0, "predcls"): [{"Mean": 1}, {"Mean": 2}, {"Mean": 3}]},
    )
    assert metrics_sheet(table, results, "", quote=False).lines == [["ours", "2.0 ± 1.0"]]
    assert metrics_sheet(table, results, "", quote=True).lines[1:] == [
        ["ours (quoted)", "7.5"],
        ["theirs (quoted)", "9.0"],
    ]


def test_names_stay_text():
    sheet = Sheet("T", ["a"], [["=1+1"], ["<b>|$a_b$"]], "")
    assert r"$\beta$ \\" in Sheet("T", ["a"], [["β"]], "").latex()
    assert sheet.csv() == "a\n'=1+1\n<b>|$a_b$\n"
    assert r"| \<b\>\|\$a\_b\$ |" in sheet.markdown()
    assert r"\textless{}b\textgreater{}\textbar{}\$a\_b\$ \\" in sheet.latex()
