PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --prefer-binary -c constraints/base.txt
# `make test-gpu GPU_PYTHON=python3` runs on a machine's own torch, with nothing installed.
GPU_PYTHON ?= $(BIN)/python

export DO_NOT_TRACK := 1
export ORT_DISABLE_TELEMETRY := 1
export VLLM_NO_USAGE_STATS := 1
# The tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run demo install test test-slow test-gpu test-engines test-browser test-clients test-deploy fuzz lint bench

run: .venv/installed
	$(BIN)/antiphon serve $(ARGS)

demo: .venv/installed
	$(BIN)/antiphon demo

install: .venv/installed-dev

# Two files at a time, on a core each. ARGS="-n 0" runs them in turn.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

test-slow: install
	$(BIN)/pytest -m slow $(ARGS)

test-gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),install)
	$(GPU_PYTHON) -m pytest -m gpu tests/gpu $(ARGS)

test-engines: install
	tests/engines/run $(ARGS)

test-browser: install
	$(BIN)/pytest -m browser tests/browser $(ARGS)

test-clients: install
	tests/outside/run $(ARGS)

test-deploy: install
	tests/docker/run $(ARGS)

fuzz: install
	$(BIN)/python -m tests.fuzz $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: install
	benchmarks/run $(ARGS)

.venv/installed: pyproject.toml constraints/base.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Antiphon needs Python 3.11 or later: make PYTHON=python3.12")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@echo "Installing the dependencies. The first time takes a few minutes."
	$(PIP_INSTALL) -e '.[voice]'
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP_INSTALL) -e '.[voice,dev]'
	touch $@
