"""The `nicest` program. Commands are imported only when they run, so that --help is quick."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from nicest.logs import logging_to_terminal
from sgg.errors import UserError
from sgg.tasks import Task

logger = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    options.pop("local_rank", None)
    with logging_to_terminal():
        if os.environ.get("WORLD_SIZE", "1") != "1" and os.environ.get("RANK", "0") != "0":
            logger.info("rank %s exits: rank 0 does all the work, on the whole batch", os.environ["RANK"])
            return 0
        try:
            import_module(f"nicest.commands.{options.pop('command')}").run(**options)
        except (UserError, OSError) as error:
            logger.debug("the command failed", exc_info=True)
            logger.error("error: %s", " ".join(str(error).split()))
            return 1
        except KeyboardInterrupt:
            logger.error("interrupted; the same command goes on from the last checkpoint")
            return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nicest", description="Train and score scene graph generation models.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    train = command("train_net", "Train the stages that a config lists, and compare them on the test split.")
    test = command("test_net", "Score the checkpoint MODEL.WEIGHT on the test split.")
    train.add_argument("--skip-test", action="store_true", help="train only")
    test.add_argument("--skip-test", action="store_true", help=argparse.SUPPRESS)
    for configured in (train, test):
        configured.add_argument("--local-rank", "--local_rank", help="passed by torch.distributed.launch")
        configured.add_argument("--config-file", type=Path, metavar="FILE", help="a YAML file, or a built-in recipe")
        configured.add_argument("settings", nargs="*", metavar="KEY VALUE", help="settings that override the file's")

    evaluate = command("evaluate", "Score a predictions file, made by any model.")
    evaluate.add_argument("--dataset", type=Path, required=True, metavar="DIR")
    evaluate.add_argument("--predictions", type=Path, required=True, metavar="FILE.npz")
    evaluate.add_argument("--task", type=str.lower, choices=[task.value for task in Task], required=True)
    evaluate.add_argument("--output", type=Path, metavar="FILE.json", help="where to write every metric")
    evaluate.add_argument("--split", choices=("val", "test"), default="test")
    evaluate.add_argument("--val-images", type=int, default=-1, metavar="N", help="as DATASETS.NUM_VAL_IMAGES")

    ood = command("make_ood_split", "Split a data set anew, so that its test triplets are rare in training.")
    ood.add_argument("dataset", type=Path, metavar="DIR")
    ood.add_argument("--output", type=Path, required=True, metavar="OUT", help="the folder to give as DATASETS.DIR")
    ood.add_argument("--pair", nargs=2, metavar=("SUBJECT", "OBJECT"), help="the classes to draw; default: commonest")
    ood.add_argument("--under-share", action="store_true", help="do not list the predicate that crosses 20%%")
    ood.add_argument("--val-images", type=int, default=-1, metavar="N", help="as DATASETS.NUM_VAL_IMAGES")
    ood.add_argument("--seed", type=_whole_number, default=0, help="for drawing the validation images")

    table = command("run_table", "Run the rows of a table, and write it as Markdown, CSV and LaTeX.")
    table.add_argument("--table", type=Path, required=True, metavar="FILE.yaml")
    table.add_argument("--data", type=Path, required=True, metavar="DIR")
    table.add_argument("--mode", choices=("none", "cached", "online"), default="none")
    table.add_argument("--seeds", type=_seeds, default=[0], metavar="0,1,2")
    table.add_argument("--output", type=Path, default=Path("output/tables"), metavar="OUT")
    table.add_argument("--ood-data", type=Path, metavar="DIR", help="an OOD split to use instead of a generated one")
    table.add_argument("--row", type=int, metavar="N", help="run only this row, counted from 1, and write no table")
    table.add_argument("settings", nargs="*", metavar="KEY VALUE", help="settings for every row")
    return parser


def _whole_number(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0")
    return int(text)


def _seeds(text: str) -> list[int]:
    return list(dict.fromkeys(map(_whole_number, text.replace(",", " ").split() or [text])))


if __name__ == "__main__":
    sys.exit(main())
