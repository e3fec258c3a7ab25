#!/bin/sh
# NICEST, Table VII: recall of each predicate group. Takes --data DIR, --mode, --seeds and the rest of run_table.py.
here=$(dirname "$0")
exec "${PYTHON:-python}" "$here/../run_table.py" --table "$here/nicest_07.yaml" "$@"
