#!/bin/sh
# CAME, Table 2: other remedies for the long tail. Takes --data DIR, --mode, --seeds and the rest of run_table.py.
here=$(dirname "$0")
exec "${PYTHON:-python}" "$here/../run_table.py" --table "$here/came_2.yaml" "$@"
