#!/bin/sh
# NICEST, Table IX: t-SNE of one class pair, before and after NSC. Takes --data DIR, --mode, --seeds and the rest of run_table.py.
here=$(dirname "$0")
exec "${PYTHON:-python}" "$here/../run_table.py" --table "$here/nicest_09.yaml" "$@"
