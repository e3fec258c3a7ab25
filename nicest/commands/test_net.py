from pathlib import Path

from nicest.api.testing import choose_checkpoint, run_test
from nicest.build.unused import name_unread
from nicest.config.loader import TESTING_WORK, load_config, source_of
from nicest.display.announcement import start_log
from nicest.display.terminal import metrics_table
from sgg.config.node import keys_used


def run(config_file: Path | None, settings: list[str], skip_test: bool) -> None:
    """`skip_test` is accepted so that a training command line can be reused, and changes nothing."""
    cfg, checkpoint = choose_checkpoint(load_config(config_file, settings, work=TESTING_WORK))
    start_log(Path(cfg.OUTPUT_DIR), cfg, source_of(cfg).file or checkpoint)
    with keys_used() as used:
        metrics = run_test(cfg, checkpoint)
    name_unread(source_of(cfg).keys, {*used, "MODEL.WEIGHT"})
    print(metrics_table(metrics))
