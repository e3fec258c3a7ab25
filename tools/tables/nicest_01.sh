#!/bin/sh
# NICEST, Table I: the data set and its OOD split. Takes --data DIR, --mode, --seeds and the rest of run_table.py.
here=$(dirname "$0")
exec "${PYTHON:-python}" "$here/../run_table.py" --table "$here/nicest_01.yaml" "$@"
