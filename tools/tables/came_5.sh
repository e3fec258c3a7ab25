#!/bin/sh
# CAME, Table 5: the parts of CAME over VCTree. Takes --data DIR, --mode, --seeds and the rest of run_table.py.
here=$(dirname "$0")
exec "${PYTHON:-python}" "$here/../run_table.py" --table "$here/came_5.yaml" "$@"
