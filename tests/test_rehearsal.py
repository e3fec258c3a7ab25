"""The short form of `make rehearsal`: its data, detector and settings on two ranks, for a few of the papers' rows."""

import re
from collections import Counter

import yaml
from children import start_ranks
from helpers import ROOT, nicest, read

from benchmarks.rehearsal import RANKS, TABLES, detector_arguments, draw_data, faults_of, table_arguments

ROWS = {
    "nicest_03": "Motifs + NICEST",
    "nicest_10": "VCTree taught with TDE, OOD",
    "came_1": "Transformer + CAME",
}


def on_ranks(folder, *arguments):
    return [rank.result().succeeded() for rank in start_ranks(RANKS, arguments, folder)]


def test_from_training_the_detector_to_the_latex(tmp_path):
    assert len(TABLES) == 17
    papers = {name: yaml.safe_load((ROOT / f"tools/tables/{name}.yaml").read_bytes())["rows"] for name in ROWS}
    rows = [row for name in ROWS for row in papers[name] if row["name"] == ROWS[name]]
    table, output = tmp_path / "short.yaml", tmp_path / "tables"
    table.write_text(yaml.safe_dump({"title": "T", "paper_data": "vg", "tasks": ["sgdet"], "rows": rows}))
    draw_data(tmp_path)
    run_table = ["run_table", "--table", table, *table_arguments(tmp_path)]

    before_the_detector = nicest(*run_table, "--dry-run")
    before_the_detector.refused("needs a trained detector", "model.safetensors does not exist")
    assert not output.exists() and faults_of(table, output)

    on_ranks(tmp_path, "train_net", *detector_arguments(tmp_path))
    main, _ = on_ranks(tmp_path, *run_table)
    assert "ranks: 2" in main.err and re.search(r"pairs, [1-9]\d* mined; of all these, [1-9]\d* corrected", main.err)
    assert not faults_of(table, output)
    assert r"Motifs + NICEST (quoted) &" in (output / "short.tex").read_text()

    listed = re.findall(r": (\S+) +to do", before_the_detector.out)
    assert Counter(listed) == Counter(read(record)["name"] for record in output.glob("cache/*/stage.json"))
    assert "To do: 0 of them" in nicest(*run_table, "--dry-run").succeeded().out
