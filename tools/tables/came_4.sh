#!/bin/sh
# CAME, Table 4: the parts of CAME over Motifs. Takes --data DIR, --mode, --seeds and the rest of run_table.py.
here=$(dirname "$0")
exec "${PYTHON:-python}" "$here/../run_table.py" --table "$here/came_4.yaml" "$@"
