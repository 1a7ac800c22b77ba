# The interpreter from which .venv is made: 3.15 or newer.
PYTHON ?= python3
BIN := .venv/bin
# Each stamp says that an installation finished, and is stale once one of these files changes.
REQUIREMENTS := setup.cfg constraints.txt

# The GPU targets install nothing: without a .venv they use PYTHON, with its own torch.
DEVICE ?= cuda
KIT := $(CURDIR)/gpu-kit
GPU_PYTHON := NMTKIT_DATA=$${NMTKIT_DATA:-$(KIT)/data} \
	$(if $(wildcard .venv/installed-dev),$(BIN)/python,PYTHONPATH=$(CURDIR):$(KIT)/packages $(PYTHON))
# What nmtkit needs there, beyond the packages that are usual beside torch.
KIT_PYTHON ?= 3.12
KIT_PACKAGES := babel backports-zstd click cloudpickle filelock isal langcodes loky py3langid rich \
	sacremoses sentencex unicode-rbnf webencodings xopen zlib-ng

.PHONY: install demo test lint bench test-gpu bench-gpu gpu-kit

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

# Over an hour on two cores. docs/results.md says what it needs, and how to run parts.
bench: .venv/installed-dev
	$(BIN)/python benchmarks/preparation.py
	$(BIN)/python benchmarks/translation.py
	$(BIN)/python benchmarks/sizes.py

# docs/gpu.md describes these three. DEVICE=cpu rehearses the first two.
test-gpu:
	NMTKIT_TEST_DEVICE=$(DEVICE) OMP_NUM_THREADS=1 $(GPU_PYTHON) -m pytest tests/gpu \
		--numprocesses=auto --maxprocesses=4 --tb=short

bench-gpu:
	$(GPU_PYTHON) benchmarks/gpu.py --device $(DEVICE)

gpu-kit:
	rm -rf $(KIT)
	mkdir -p $(KIT)/data/multi30k
	cp -RL "$${NMTKIT_DATA:?Set it to the folder of real corpora}/europarl" $(KIT)/data
	cp -RL "$$NMTKIT_DATA/multi30k/tok" $(KIT)/data/multi30k
	chmod -R u+w $(KIT)
	$(PYTHON) -m pip install --quiet --target $(KIT)/packages --constraint constraints.txt \
		--no-deps --no-compile --only-binary=:all: --python-version $(KIT_PYTHON) \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 $(KIT_PACKAGES)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit( \
		"nmtkit needs Python 3.15 or newer. Name one, as in: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/installed: $(BIN)/pip $(REQUIREMENTS)
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: $(BIN)/pip $(REQUIREMENTS)
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/installed
