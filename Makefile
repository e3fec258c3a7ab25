PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

.PHONY: install demo test faults rehearsal gpu lint

install: .venv/installed

.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/python tools/train_net.py --config-file configs/demo.yaml

test: install
	$(PYTEST)

faults: install
	$(PYTEST) -m faults

rehearsal: install
	$(BIN)/python -m benchmarks.rehearsal

gpu: install
	@$(BIN)/python -W ignore -c 'import sys; from nicest.build.runtime import choose_device; sys.tracebacklimit = 0; choose_device("cuda")'
	GPU_CHECK=cuda OMP_NUM_THREADS=1 $(BIN)/python -m pytest tests/test_devices.py --numprocesses 2; \
	checked=$$?; $(BIN)/python -m benchmarks.throughput && exit $$checked

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
