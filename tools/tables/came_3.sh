#!/bin/sh
# CAME, Table 3: the number of experts. Takes --data DIR, --mode, --seeds and the rest of run_table.py.
here=$(dirname "$0")
exec "${PYTHON:-python}" "$here/../run_table.py" --table "$here/came_3.yaml" "$@"
