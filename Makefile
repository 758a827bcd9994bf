PYTHON ?= python3
# rejax depends on dm-tree, which has no build for Python 3.15.
PEERS_BASE_PYTHON ?= python3.14
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test docs benchmark check-python

demo: .venv/installed
	$(BIN)/pg-agents compare examples/corridor.toml --out runs/demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --dist worksteal

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

benchmark: .venv/installed-dev .venv-peers/installed
	$(BIN)/python -m benchmarks

check-python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("pg-agents needs Python 3.15 or later, \
	but $(PYTHON) is %d.%d. Select one with: make PYTHON=python3.15" % sys.version_info[:2])'

# If the peers cannot be installed, the benchmark reports them as skipped.
.venv-peers/installed: benchmarks/peers/requirements.txt
	-$(PEERS_BASE_PYTHON) -m venv --clear .venv-peers && .venv-peers/bin/pip install --quiet --requirement $< && touch $@

# --clear replaces an environment that another Python version created.
.venv/installed: pyproject.toml constraints.txt | check-python
	$(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null || $(PYTHON) -m venv --clear .venv
	$(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable ".[dev]"
	touch $@
