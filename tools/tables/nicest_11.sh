#!/bin/sh
# NICEST, Table XI: weighting of the teachers. Takes --data DIR, --mode, --seeds and the rest of run_table.py.
here=$(dirname "$0")
exec "${PYTHON:-python}" "$here/../run_table.py" --table "$here/nicest_11.yaml" "$@"
