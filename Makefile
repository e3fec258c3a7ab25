PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test faults lint

install: .venv/installed

.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/python tools/train_net.py --config-file configs/demo.yaml

test: install
	$(BIN)/python -m pytest

faults: install
	$(BIN)/python -m pytest -m faults

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
