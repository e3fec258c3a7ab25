"""The `nicest` program. Commands are imported only when they run, so that --help is quick."""

import argparse
import atexit
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from nicest import __version__
from nicest.build.plugins import plugins_loaded
from nicest.dependencies import plugin_code, source_code
from nicest.display.logs import logging_to_terminal
from sgg import distributed
from sgg.errors import UserError
from sgg.process import interrupts
from sgg.tasks import Task

_ON_EVERY_RANK = ("train_net", "test_net", "clean_labels", "run_table")

logger = logging.getLogger(__name__)


def program(arguments: Sequence[str] | None = None) -> int:
    """Run a command as `main` does, in a process that is there for nothing else, and so may tune its cycle collector.

    Importing torch makes a million objects that stay to the end. Searching them for garbage would take a quarter of
    a short command's time, half of it as Python exits.
    """
    atexit.register(gc.freeze)
    return main(arguments, _import_for_good)


def _import_for_good(name: str) -> ModuleType:
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def main(arguments: Sequence[str] | None = None, import_command: Callable[[str], ModuleType] = import_module) -> int:
    options = _parse(arguments)
    command, plugins, is_main = options.pop("command"), options.pop("plugin", []), os.environ.get("RANK", "0") == "0"
    options.pop("local_rank", None)
    on_every_rank = command in _ON_EVERY_RANK and not options.get("dry_run")
    with logging_to_terminal(everything=is_main):
        try:
            source_code.snapshot()
            plugin_code.forget_plugins()
            with interrupts.raised(), plugins_loaded(plugins), ExitStack() as stack:
                if on_every_rank:
                    stack.enter_context(distributed.process_group())
                    stack.enter_context(redirect_stdout(sys.stdout if distributed.is_main() else None))
                if is_main or on_every_rank:
                    import_command(f"nicest.commands.{command}").run(**options)
            sys.stdout.flush()
        except BrokenPipeError:  # whoever read the output, such as head, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141  # as a shell reports SIGPIPE, which Windows lacks
        except (UserError, OSError, MemoryError) as error:
            logger.debug("the command failed", exc_info=True)
            logger.error("error: %s", " ".join(str(error).split()) or "out of memory")
            return 1
        except KeyboardInterrupt as interrupt:
            logger.error("interrupted%s", "; the same command goes on from here" if on_every_rank else "")
            return 128 + getattr(interrupt, "number", signal.SIGINT)
    return 0


def _parse(arguments: Sequence[str] | None) -> dict[str, Any]:
    """Settings may stand on either side of a flag."""
    parser = _parser()
    known, rest = parser.parse_known_args(arguments)
    if rest and ("settings" not in known or any(word.startswith("--") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return vars(known) | ({"settings": known.settings + rest} if rest else {})


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nicest", description="Train and score scene graph generation models.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    train = command("train_net", "Train the stages that a config lists, and compare them on the test split.")
    train.add_argument("--skip-test", action="store_true", help="train only")
    test = command("test_net", "Score the checkpoint MODEL.WEIGHT on the test split.")
    test.add_argument("--skip-test", action="store_true", help=argparse.SUPPRESS)
    clean = command("clean_labels", "Clean the training labels, and export the data set with a page to review it.")
    for configured in (train, test, clean):
        configured.add_argument("--local-rank", "--local_rank", help="passed by torch.distributed.launch")
        configured.add_argument("--config-file", type=Path, metavar="FILE", help="a YAML file, or a built-in recipe")
    clean.add_argument(
        "--decisions",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="apply a download from the review; repeat it for several",
    )
    for cached in (train, clean):
        cached.add_argument(
            "--force",
            action="append",
            default=[],
            metavar="STAGE",
            help="make it again, though finished; 'changed' makes all that only the code has changed for",
        )

    predict = command("predict", "Write a scene graph, and a picture of it, for each image.")
    predict.add_argument("--checkpoint", type=Path, help="by default, the starter model in the package")
    predict.add_argument("--boxes", type=Path, metavar="COCO.json", help="the images' boxes: annotations, or results")
    predict.add_argument("--classes", metavar="NAME,NAME", help="what the detector is to find, with commas between")
    predict.add_argument("--predicates", metavar="NAME,NAME", help="the only predicates to give, with commas between")
    predict.add_argument(
        "--converse",
        nargs=2,
        action="append",
        default=[],
        dest="converses",
        metavar="PREDICATE",
        help="two predicates that say one thing from its two ends, so that a graph needs only one",
    )
    predict.add_argument("--detector", metavar="NAME", help="a Hugging Face detector or its folder; default: OWL-ViT")
    predict.add_argument(
        "--set", nargs=2, action="append", default=[], dest="changes", metavar=("KEY", "VALUE"), help="change a setting"
    )
    predict.add_argument("--output", type=Path, required=True, metavar="OUT")
    predict.add_argument(
        "--format",
        choices=("graphs", "coco", "label-studio"),
        default="graphs",
        dest="output_format",
        help="a graph and a picture for each image, one data set, or tasks to correct in Label Studio",
    )
    predict.add_argument("--draw", type=_whole_number, metavar="N", help="relations to draw; 0 for no picture")
    predict.add_argument("--names", type=Path, metavar="DICTS.json", help="VG150's dictionary, for a .pth checkpoint")
    predict.add_argument("--device", default="", help="as MODEL.DEVICE")
    predict.add_argument(
        "images", type=Path, nargs="+", metavar="IMAGE_OR_FOLDER", help="image files, or folders with their subfolders"
    )

    starter = command("train_starter", "Train the model that predict takes when it is given no checkpoint.")
    starter.add_argument("dataset", type=Path, metavar="DIR", help="annotations, of which every split is used")
    starter.add_argument("--leave-out", type=Path, metavar="DIR", help="a data set whose images it is not to see")
    starter.add_argument("--output", type=Path, default=Path("output/starter"), metavar="OUT")

    evaluate = command("evaluate", "Score a predictions file, made by any model.")
    evaluate.add_argument("--dataset", type=Path, required=True, metavar="DIR")
    evaluate.add_argument("--predictions", type=Path, required=True, metavar="FILE.npz")
    evaluate.add_argument("--task", type=str.lower, choices=[task.value for task in Task], required=True)
    evaluate.add_argument("--output", type=Path, metavar="FILE.json", help="where to write every metric")

    check = command("check_data", "Say what a data set holds, and what is irregular in it.")
    check.add_argument("--details", type=Path, metavar="FILE", help="where to list every predicate and image id")
    check.add_argument("dataset", type=Path, metavar="DIR")

    compare = command("compare_runs", "Put runs in one table and one plot, with paired bootstrap intervals.")
    compare.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="output folders; the first row is the base")
    compare.add_argument("--names", nargs="+", default=[], metavar="NAME", help="one for each row, in order")
    compare.add_argument("--output", type=Path, default=Path("output/comparison"), metavar="OUT")

    cache = command("cache", "List a cache's entries by stage, size and age, and delete some on request.")
    cache.add_argument("cache", type=Path, metavar="CACHE_DIR")
    cache.add_argument("--stage", action="append", default=[], metavar="NAME", help="only this stage's entries")
    cache.add_argument("--older-than", type=_whole_number, default=0, metavar="DAYS", help="only entries so old")
    cache.add_argument("--prune", action="store_true", help="delete them, but for those that a run is using")
    cache.add_argument("--yes", action="store_true", help="do not ask first")

    ood = command("make_ood_split", "Split a data set anew, so that its test triplets are rare in training.")
    ood.add_argument("dataset", type=Path, metavar="DIR")
    ood.add_argument("--output", type=Path, required=True, metavar="OUT", help="the folder to give as DATASETS.DIR")
    ood.add_argument("--pair", nargs=2, metavar=("SUBJECT", "OBJECT"), help="the classes to draw; default: commonest")
    ood.add_argument("--under-share", action="store_true", help="do not list the predicate that crosses 20%%")
    ood.add_argument("--seed", type=_whole_number, default=0, help="for drawing the validation images")

    table = command("run_table", "Run the rows of a table, and write it as Markdown, CSV and LaTeX.")
    table.add_argument("--table", type=Path, required=True, metavar="FILE.yaml")
    table.add_argument("--data", type=Path, required=True, metavar="DIR")
    table.add_argument("--mode", choices=("none", "cached", "backbone", "online"), default="none")
    table.add_argument("--seeds", type=_seeds, default=[0], metavar="0,1,2")
    table.add_argument("--output", type=Path, default=Path("output/tables"), metavar="OUT")
    table.add_argument("--ood-data", type=Path, metavar="DIR", help="an OOD split to use instead of a generated one")
    table.add_argument("--row", type=int, metavar="N", help="run only this row, counted from 1, and write no table")

    table.add_argument(
        "--force", action="append", default=[], choices=["changed"], help="make all that only the code has changed for"
    )

    for long in (train, table):
        long.add_argument(
            "--dry-run", action="store_true", help="only check, and list the work with its steps and disk"
        )
    for cached in (train, clean, table):
        cached.add_argument("--reuse", action="store_true", help="go on with cached work although the code has changed")
    for configured in (train, test, clean, starter, evaluate, check, ood, table):
        configured.add_argument("settings", nargs="*", metavar="KEY VALUE", help="see docs/settings.md")
    for extended in (train, test, clean, predict, evaluate, check, ood, table):
        extended.add_argument(
            "--plugin", type=Path, action="append", default=[], metavar="FILE", help="import it first"
        )
    return parser


def _whole_number(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0")
    return int(text)


def _seeds(text: str) -> list[int]:
    return list(dict.fromkeys(map(_whole_number, text.replace(",", " ").split() or [text])))


if __name__ == "__main__":
    sys.exit(program())
