#!/bin/sh
# CAME, Table 1: three contexts and three tasks. Takes --data DIR, --mode, --seeds and the rest of run_table.py.
here=$(dirname "$0")
exec "${PYTHON:-python}" "$here/../run_table.py" --table "$here/came_1.yaml" "$@"
