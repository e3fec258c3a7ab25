from pathlib import Path

from nicest.build.unused import all_of_them_read
from nicest.config import load_config
from nicest.config.loader import WITHOUT_TORCH
from nicest.display.canvas import save_for_paper
from nicest.display.figures import class_pair, predicate_shares
from nicest.display.terminal import format_table
from nicest.run.ood import STATISTICS, make_ood_split, split_statistics
from nicest.run.output_folder import OutputFolder


def run(dataset: Path, output: Path, pair: list[str] | None, under_share: bool, seed: int, settings: list[str]) -> None:
    cfg = load_config(None, settings, parts=WITHOUT_TORCH)
    with OutputFolder(output).publishing() as new, all_of_them_read(settings, "make_ood_split"):
        datasets = make_ood_split(cfg, dataset, output, crossing=not under_share, seed=seed, into=new)
        shares = predicate_shares(datasets, class_pair(datasets["original"].train, pair))
        save_for_paper(shares, new / "predicate_shares.png")
    print(format_table(STATISTICS, split_statistics(datasets)))
