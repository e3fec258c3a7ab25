#!/bin/sh
# CAME, Table 6: gamma of the predicate weighting, over VCTree. Takes --data DIR, --mode, --seeds and the rest of run_table.py.
here=$(dirname "$0")
exec "${PYTHON:-python}" "$here/../run_table.py" --table "$here/came_6.yaml" "$@"
