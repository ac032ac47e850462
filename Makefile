PYTHON ?= python3
BIN := .venv/bin
PACKAGES := cli collectors demo monitor themes widgets
# The install links each file, so it is repeated when a folder gains or loses one.
# The dot keeps the folder demo apart from the target.
FOLDERS := $(addsuffix /.,$(shell find $(PACKAGES) -type d -not -name __pycache__))
INSTALL := $(BIN)/python -m pip install --quiet --config-settings editable_mode=strict --editable

.PHONY: demo test test-live test-windows golden lint accuracy bench docs picture

demo: .venv/installed
	$(BIN)/phasetop demo

test: .venv/installed-dev
	$(BIN)/pytest

test-live: .venv/installed-dev
	tests/live/install-engines.sh .engines
	$(BIN)/pytest -m live tests/live

test-windows:
	tests/windows/under-wine.sh .engines/windows

# Writes the golden files again. Read the diff before you commit it.
golden: .venv/installed-dev
	$(BIN)/pytest --update-golden tests/surface tests/widgets

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

accuracy: .venv/installed
	$(BIN)/python -m bench.accuracy
	$(BIN)/python -m bench.diagnosis_accuracy --write
	$(BIN)/python -m bench.bands

docs: .venv/installed
	$(BIN)/python -m bench.reference

picture: .venv/installed
	tests/live/install-engines.sh .engines
	$(BIN)/python -m bench.picture docs/dashboard.svg

# An environment of its own, with an ordinary install: the tools for development would change what gets imported.
bench:
	$(PYTHON) -m venv build/bench
	build/bench/bin/python -m pip install --quiet . vllmstat vllmpytop vllm-htop
	build/bench/bin/python -m bench.cost build/bench/bin --write
	build/bench/bin/python -m bench.memory --write
	build/bench/bin/python -m bench.fleet --write
	build/bench/bin/python -m bench.recording --write
	build/bench/bin/python -m bench.sockets.cost --write
	build/bench/bin/python -m bench.proxy_cost --write
	tests/live/install-engines.sh .engines
	build/bench/bin/python -m bench.server_cost --write

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml $(FOLDERS) | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml $(FOLDERS) | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed
