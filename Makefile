# Every target sets up what it needs, in .venv. It takes Python 3.11 to 3.13.
SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python -c '$(SUPPORTED)' 2>/dev/null && echo $$python && break; done)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint format bench

demo: $(VENV)/installed
	@$(BIN)/python examples/crash_demo.py

test: $(VENV)/installed-dev
	$(BIN)/pytest -q

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/installed-dev
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

bench: $(VENV)/installed-bench .tools/node_modules
	$(BIN)/python benchmarks/compare.py

$(BIN)/python:
	@test -n "$(PYTHON)" || { echo "Tenuto needs Python 3.11 to 3.13. Try: make PYTHON=/path/to/it"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	@touch $@

.tools/node_modules:
	npm install --prefix .tools --ignore-scripts --no-audit --no-fund @restatedev/restate-server@1.8.1
