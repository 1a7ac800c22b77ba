# The interpreter from which .venv is made: 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin
# Each stamp says that an installation finished, and is stale once one of these files changes.
REQUIREMENTS := setup.cfg constraints.txt

.PHONY: install demo test lint bench

install: .venv/installed

demo: install
	$(MAKE) -C examples/demo

# A worker a core, each on one thread.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# About an hour on two cores. docs/speed.md says what it needs, and how to run parts.
bench: .venv/installed-dev
	$(BIN)/python benchmarks/preparation.py
	$(BIN)/python benchmarks/translation.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"nmtkit needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: $(BIN)/pip $(REQUIREMENTS)
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: $(BIN)/pip $(REQUIREMENTS)
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/installed
