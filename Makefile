# Every target sets up what it needs, in .venv. It takes Python 3.11 to 3.13.
SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python -c '$(SUPPORTED)' 2>/dev/null && echo $$python && break; done)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all lint format bench

demo: $(VENV)/installed
	@$(BIN)/python examples/crash_demo.py

test: $(VENV)/installed-dev
	$(BIN)/pytest -q

# Also the programs on Cadence's Go and Java clients. Missing tools come from conda-forge.
test-all: export PATH := $(CURDIR)/.tools/clients/bin:$(PATH)
test-all: test
	@{ go version | grep -qE 'go1\.(2[6-9]|[3-9][0-9])' && javac -version && mvn -version; } >/dev/null 2>&1 \
		|| micromamba create -y -q -p $(CURDIR)/.tools/clients -c conda-forge 'go-nocgo>=1.26' 'openjdk>=17' maven \
		|| { echo "These tests need Go 1.26, a JDK and Maven, or micromamba to install them."; exit 1; }
	$(BIN)/pytest -q -m clients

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
	$(BIN)/python benchmarks/search.py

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
