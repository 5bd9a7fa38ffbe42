# Each target sets up what it needs in .venv. Choose another Python with, for example, `make test PYTHON=python3.13`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-long lint site dist

demo: $(VENV)/installed
	$(BIN)/fractile train CartPole-v1 --out runs/demo
	$(BIN)/fractile eval runs/demo

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder --durations 10 --quiet -m "not long"

test-long: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder --durations 10 --quiet -m long

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

site: $(VENV)/installed-site
	$(BIN)/python docs/site_pages.py
	PATH="$(abspath $(BIN)):$$PATH" zensical build --clean --strict

dist: $(VENV)/installed-dist
	$(BIN)/uv build --quiet --clear --no-create-gitignore
	$(BIN)/twine check --strict dist/*

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[dev]"
	touch $@

$(VENV)/installed-site $(VENV)/installed-dist: $(VENV)/installed-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --group $*
	touch $@
