"""The same as `nicest compare_runs`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from nicest.cli import program

if __name__ == "__main__":
    sys.exit(program(["compare_runs", *sys.argv[1:]]))
