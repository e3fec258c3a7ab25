#!/bin/sh
# NICEST, Table V: PredCls, which the paper ran on GQA200. Takes --data DIR, --mode, --seeds and the rest of run_table.py.
here=$(dirname "$0")
exec "${PYTHON:-python}" "$here/../run_table.py" --table "$here/nicest_05.yaml" "$@"
