#!/bin/sh
# The search behind the light recipes. Takes --data DIR, --mode, --seeds and the rest of run_table.py.
here=$(dirname "$0")
exec "${PYTHON:-python}" "$here/../run_table.py" --table "$here/search.yaml" "$@"
