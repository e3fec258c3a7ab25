"""The same as the `nicest` program."""

import sys

from nicest.cli import program

sys.exit(program())
